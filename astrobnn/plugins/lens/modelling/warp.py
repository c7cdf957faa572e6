"""The coordinates of the source plane, which follow the mass model.

A steeper lens needs a larger source, and other changes of the mass need a shifted or bent one: the
source-position transformation. If the blobs stayed put, their priors
would take sides, and hold the mass where it started or draw it to where the source looks simplest.
So the blobs go along with any smooth warp of the plane, and only the agreement between the images
of one point says anything of the mass.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

#: A warp's curved terms fade out over these multiples of the source's size.
ENVELOPES = 0.7, 2.0
#: A term that the arcs hold less than this share of is hardly used.
RIDGE = 1e-3


def _terms(offsets: np.ndarray) -> np.ndarray:
    """The functions of which a warp is made, at offsets in units of the source's size."""
    x, y = offsets
    inner, outer = (1 / (1 + (x * x + y * y) / np.float32(2 * size**2)) for size in ENVELOPES)
    curved = [each * outer**2 for each in (x, y, x * x, x * y, y * y)]
    return np.array([np.ones_like(x), x, y, x * inner, y * inner, *curved])


def place(landings: np.ndarray, shares: np.ndarray) -> tuple[np.ndarray, np.float32]:
    """The centre and the size of the arcs on the source plane, given each pixel's share."""
    centre = (landings @ shares)[:, None]
    return centre, np.sqrt(np.sum((landings - centre) ** 2, 0) @ shares + np.float32(1e-8))


@dataclass(frozen=True, eq=False)
class Warp:
    """The smooth map that takes one model's landings as near as it can to those at the start."""

    #: Where the pixels land among the blobs, and how many of the blobs' arcsec a true one is.
    landings: np.ndarray
    zoom: np.float32
    #: Its terms in each pixel, and what fits them to any shift of the landings, as (term, pixel).
    terms: np.ndarray
    fitter: np.ndarray

    @classmethod
    def between(cls, landings: np.ndarray, start: np.ndarray, shares: np.ndarray) -> Warp:
        """By least squares, with each pixel weighted by its share."""
        (centre, size), (first_centre, first_size) = place(landings, shares), place(start, shares)
        offsets = (landings - centre) / size
        terms, scaled = _terms(offsets), offsets * first_size + first_centre
        weighted = terms * shares
        ridge = RIDGE * np.diag(np.arange(len(terms)) > 0)
        fitter = np.linalg.inv(weighted @ terms.T + ridge).astype("f4") @ weighted
        return cls(scaled + (start - scaled) @ fitter.T @ terms, first_size / size, terms, fitter)

    def along(self, bends: np.ndarray, vectors: np.ndarray) -> np.ndarray:
        """For deflections as (row, 2, pixel): how far each moves the landings along `vectors`.

        That is what is left once the warp has followed them.
        """
        followed = (bends.reshape(-1, bends.shape[2]) @ self.fitter.T).reshape(len(bends), -1)
        vectors = vectors * self.zoom
        moves = followed @ (vectors[:, None] * self.terms).reshape(followed.shape[1], -1)
        moves -= np.einsum("kap,ap->kp", bends, vectors)
        return moves

    def total(self, bends: np.ndarray, vectors: np.ndarray) -> np.ndarray:
        """The sum of `along` over the pixels."""
        left = vectors @ self.terms.T @ self.fitter - vectors
        return bends.reshape(len(bends), -1) @ left.ravel() * self.zoom
