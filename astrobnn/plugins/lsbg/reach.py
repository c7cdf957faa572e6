"""Which of the sources around a target reach it with their light, and so must be fitted."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from scipy import ndimage

from astrobnn.contract.parameters import Values
from astrobnn.images.psf import FWHM_PER_SIGMA
from astrobnn.plugins.lsbg.deblending import divided
from astrobnn.plugins.lsbg.detection import Smoother, grown
from astrobnn.plugins.lsbg.neighbours import Neighbour
from astrobnn.plugins.lsbg.profile import stretched

#: A source is fitted if its flux over the target's, times exp(-distance / sum of their radii), is
#: at least this. For less, its mask hides little of the target, and lets little of its wings by.
LEAST_REACH = 0.04
#: Its peak must be this significant, or there is too little to fit.
LEAST_PEAK = 6.0
#: A fit starts from a radius of at least this share of that of a star in the smoothed image.
LEAST_SEEN = 0.4
#: An object that is still this significant at the stamp's edge is cut by it, and is taken to show
#: this share of its flux.
CUT, SEEN_OF_CUT = 6.0, 0.3


class Source(NamedTuple):
    """An object in one band's image, with its peak as (row, column)."""

    label: int
    peak: tuple[int, int]
    flux: float
    start: Neighbour

    @classmethod
    def measure(
        cls,
        smooth: Smoother,
        label: int,
        brightness: np.ndarray,
        labels: np.ndarray,
        box: tuple[slice, ...],
        at_rim: bool,
    ) -> Source:
        """From a smoothed image, in which `box` holds all of the object's pixels."""
        band, own = smooth.band, np.where(labels[box] == label, brightness[box], 0)
        row, column = np.add(divmod(own.argmax(), own.shape[1]), [side.start for side in box])
        growth = np.cumsum(np.sort(own[own > 0])[::-1])
        seen2 = (np.searchsorted(growth, growth[-1] / 2) + 1) / np.pi
        blur2 = (FWHM_PER_SIGMA * smooth.width / 2) ** 2 + (
            band.psf.fwhm / 2 if band.psf else 0
        ) ** 2
        radius = np.sqrt(max(seen2 - blur2, LEAST_SEEN**2 * blur2))
        to_rim = min(row, column, *np.subtract(labels.shape, (row + 1, column + 1)))
        cut = bool(at_rim and to_rim < smooth.width + radius / 2)
        x, y = band.to_first @ (column, row, 1)
        start = Neighbour.at(x, y, radius * band.pixel_size, cut)
        return cls(label, (row, column), growth[-1] / SEEN_OF_CUT**cut, start)


class Sources(NamedTuple):
    """Objects, and which pixels are whose."""

    labels: np.ndarray
    found: list[Source]
    #: The labels of all that are significant, even if they are then left out of `found`.
    names: np.ndarray

    @classmethod
    def among(
        cls, smooth: Smoother, significance: np.ndarray, labels: np.ndarray, also: int = 0
    ) -> Sources:
        """The significant objects of an image that is divided already, and `also` one more."""
        names = np.setdiff1d([also, *np.unique(labels[significance > LEAST_PEAK])], [0])
        rim = np.pad(np.zeros(np.subtract(labels.shape, 2), bool), 1, constant_values=True)
        at_rim, boxes = labels[rim & (significance > CUT)], ndimage.find_objects(labels)
        brightness = significance * smooth.unit
        found = [
            Source.measure(smooth, label, brightness, labels, boxes[label - 1], label in at_rim)
            for label in names
        ]
        return cls(labels, found, names)

    @classmethod
    def of(cls, smooth: Smoother, significance: np.ndarray) -> Sources:
        """The significant objects of a smoothed image."""
        return cls.among(smooth, significance, divided(significance, smooth.band.mask))

    def covering(self, chosen: list[Source]) -> np.ndarray:
        """The pixels of some objects, with their wings but without other objects."""
        names = [source.label for source in chosen]
        return grown(self.labels, names) & ~np.isin(self.labels, np.setdiff1d(self.names, names))


def reaching(sources: list[Source], target: Values, flux: float, smooth: Smoother) -> list[Source]:
    """Those that matter to a target of this shape and flux, from the one that matters most."""
    blur = smooth.width * smooth.band.pixel_size

    def reach(source: Source) -> float:
        own = source.start.shape
        dx, dy = own["x_0"] - target["x_0"], own["y_0"] - target["y_0"]
        distance = np.hypot(dx, dy)
        towards = distance / (np.hypot(*stretched(target, dx, dy, np)) or np.inf)
        radii = np.hypot(towards, blur) + np.hypot(own["r_eff_pix"], blur)
        return float(source.flux * np.exp(-distance / radii))

    return sorted((s for s in sources if reach(s) > LEAST_REACH * flux), key=reach, reverse=True)
