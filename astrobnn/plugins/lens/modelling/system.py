"""The lens as a separable model: for any mass, the source and the light are a linear fit."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from astrobnn.inference.separable import LinearFit, descend_separable
from astrobnn.plugins.lens.modelling import mass
from astrobnn.plugins.lens.modelling.noise import smoothed
from astrobnn.plugins.lens.modelling.pixels import FIRST_COMPANION, Pixels
from astrobnn.plugins.lens.modelling.rays import Rays, Traced
from astrobnn.plugins.lens.modelling.source import Blobs, footprints


@dataclass(frozen=True, eq=False)
class System:
    """A lens's model, with a source that was laid out for the start of its rays."""

    pixels: Pixels
    rays: Rays
    blobs: Blobs
    #: The pixels' images on the source plane, at the start.
    footprint: np.ndarray
    #: The prior widths of the terms that are not lensed.
    light_widths: np.ndarray

    @classmethod
    def seeded(
        cls,
        pixels: Pixels,
        point: np.ndarray,
        arcs: np.ndarray,
        most: int,
        reach: float,
        modes: np.ndarray | None = None,
        halo: np.ndarray | None = None,
    ) -> System:
        """For a noisy image of the arcs, with `most` blobs within `reach` Einstein radii."""
        frame, weights, radius = pixels.frame, pixels.weights, abs(point[mass.RADIUS])
        rays = Rays.of(frame, point, smoothed(frame, arcs * weights, 1.0), modes, halo)
        landings = rays.first_landings
        blobs = Blobs.seeded(
            frame, landings, arcs, weights, radius, point[mass.CENTRE], most, reach
        )
        return cls(pixels, rays, blobs, footprints(frame, landings), pixels.terms.widths)

    def transfer(self, point: np.ndarray) -> np.ndarray:
        """The transform of the PSF, with its errors at a point."""
        frame, errors = self.pixels.frame, point[mass.PSF_ERROR].clip(-0.5, 3).astype("f4")
        return frame.transfer * np.exp(np.tensordot(errors, frame.psf_modes, 1))

    def solve(self, point: np.ndarray) -> Solution:
        """The best source and light at a point."""
        pixels, frame, traced = self.pixels, self.pixels.frame, self.rays.trace(point)
        images = self.blobs.images(traced.warp.landings, self.footprint)
        transfer = self.transfer(point) * pixels.noise.transfer(frame)
        transforms = frame.transform(images)
        transforms *= transfer
        columns = np.empty((len(images) + len(self.light_widths), images.shape[1]), "f4")
        np.multiply(frame.restore(transforms), pixels.weights, out=columns[: len(images)])
        columns[len(images) :] = pixels.whitened[1:]
        widths = np.append(self.blobs.widths, self.light_widths)
        fit = LinearFit.of(columns, pixels.whitened[0], widths)
        return Solution(self, point, traced, images, transfer, transforms, fit)


@dataclass(frozen=True, eq=False)
class Solution:
    """A system at one point, and how its evidence changes from there."""

    system: System
    point: np.ndarray
    traced: Traced
    #: The blobs' images before the PSF; the transform of that and the noise's filter; and the
    #: images' transforms after both.
    images: np.ndarray
    transfer: np.ndarray
    transforms: np.ndarray
    #: Of the blobs, and then of the terms that are not lensed.
    fit: LinearFit

    @property
    def pixels(self) -> Pixels:
        """What was fitted."""
        return self.system.pixels

    @property
    def cost(self) -> float:
        """-2 log evidence, with the source and the light marginalised."""
        return self.fit.cost

    @property
    def true_point(self) -> np.ndarray:
        """The point with its field as it is, and not as `Rays` holds it."""
        return np.append(self.point[: mass.FIELD.start], self.point[mass.FIELD] * self.traced.scale)

    @cached_property
    def amounts(self) -> np.ndarray:
        """The brightness of each blob."""
        return self.fit.weights[: len(self.images)].astype("f4")

    @cached_property
    def arcs(self) -> np.ndarray:
        """The lensed source, as it is seen."""
        return self.pixels.frame.blur(self.amounts @ self.images, self.system.transfer(self.point))

    @cached_property
    def light(self) -> np.ndarray:
        """All that is not lensed: the galaxy, the sky and the companions."""
        amounts = self.fit.weights[len(self.images) :].astype("f4")
        return self.pixels.galaxy + amounts @ self.pixels.terms.images

    @cached_property
    def companions(self) -> np.ndarray:
        """The image of each companion."""
        images, _, groups = self.pixels.terms
        own = groups == FIRST_COMPANION + np.arange(len(self.pixels.companions))[:, None]
        return (own * self.fit.weights[len(self.images) :]).astype("f4") @ images

    @cached_property
    def residual(self) -> np.ndarray:
        """The data less the model."""
        return np.where(self.pixels.frame.bad, 0, self.pixels.frame.data - self.light - self.arcs)

    def with_priors(self, widths: np.ndarray, kept: np.ndarray) -> Solution:
        """With new prior widths for all linear terms, and only the blobs that are `kept`."""
        fit, count = self.fit, len(self.images)
        blobs = replace(self.system.blobs, widths=widths[:count]).only(kept)
        used = np.append(kept, np.ones(len(widths) - count, bool))
        return replace(
            self,
            system=replace(self.system, blobs=blobs, light_widths=widths[count:]),
            images=self.images[kept],
            transforms=self.transforms[kept],
            fit=LinearFit(fit.columns[used], fit.data, widths[used], fit.gram[np.ix_(used, used)]),
        )

    def improved(
        self, prior: tuple[np.ndarray, np.ndarray], steps: int, tolerance: float
    ) -> Solution:
        """The best point of the same system, under a Gaussian prior."""
        return descend_separable(self, self.system.solve, self.precision, prior, steps, tolerance)

    def _slope_of(self, images: np.ndarray, amounts: np.ndarray) -> np.ndarray:
        landings = self.traced.warp.landings
        return self.system.blobs.gradient(images, amounts, landings, self.system.footprint)

    @cached_property
    def gradient(self) -> np.ndarray:
        """Of the source, where each pixel lands."""
        return self._slope_of(self.images, self.amounts)

    @cached_property
    def _forces(self) -> tuple[np.ndarray, np.ndarray]:
        """The cost's pull on each pixel's landing, and on the PSF's errors.

        With weights w, their covariance C and the residual r, the pull on the columns F is
        w rᵀ - C F. The second term is the determinant's.
        """
        frame, fit, count = self.pixels.frame, self.fit, len(self.images)
        duals = -fit.covariance[:count].astype("f4") @ fit.columns
        duals += self.amounts[:, None] * fit.residual
        duals = frame.transform(np.multiply(duals, self.pixels.weights, out=duals))
        products = np.einsum("kij,kij->ij", duals.view("f4"), self.transforms.view("f4"))
        products = products[:, ::2] + products[:, 1::2]
        products[:, 1 : (frame.side + 1) // 2] *= 2  # these stand for their conjugates too
        duals *= self.transfer.conj()
        shares = frame.restore(duals)
        shares *= self.images
        on_psf = np.tensordot(frame.psf_modes, products, 2) / frame.data.size
        return self._slope_of(shares, np.ones(count)), on_psf

    def pull_on(self, bends: np.ndarray) -> np.ndarray:
        """The cost's pull on each of some deflections, which are as (row, 2, pixel)."""
        warp, force = self.traced.warp, self._forces[0]
        following = self.system.rays.growth(bends) * warp.total(self.traced.follower[None], force)
        return (warp.total(bends, force) + following).astype(float)

    def changes(self, bends: np.ndarray) -> np.ndarray:
        """How each of some small deflections changes the model, in units of the errors."""
        warp = self.traced.warp
        changes = warp.along(bends, self.gradient)
        if self.traced.follower.any():
            following = warp.along(self.traced.follower[None], self.gradient)
            changes += self.system.rays.growth(bends)[:, None] * following
        changes = self.pixels.frame.blur(changes, self.transfer)
        return np.multiply(changes, self.pixels.weights, out=changes)

    def psf_changes(self) -> np.ndarray:
        """The same for each of the PSF's errors."""
        frame, spectrum = self.pixels.frame, np.tensordot(self.amounts, self.transforms, 1)
        return frame.restore(frame.psf_modes * spectrum) * self.pixels.weights

    def response(self, bends: np.ndarray) -> np.ndarray:
        """`changes`, less what the linear terms can mimic."""
        return self.fit.unexplained(self.changes(bends))

    @cached_property
    def _bends(self) -> np.ndarray:
        return self.system.rays.slopes(self.point)

    @cached_property
    def rows(self) -> np.ndarray:
        """`response` for each parameter of the point but the field's."""
        return self.fit.unexplained(np.vstack([self.changes(self._bends), self.psf_changes()]))

    @cached_property
    def precision(self) -> np.ndarray:
        """Half the cost's Hessian in those parameters, by Gauss and Newton's approximation."""
        return (self.rows @ self.rows.T).astype(float)

    @cached_property
    def pull(self) -> np.ndarray:
        """Minus half the cost's gradient."""
        pulls = [self.pull_on(self._bends), self._forces[1]]
        if self.point[mass.FIELD].size:
            pulls.append(self.traced.scale * self.pull_on(self.system.rays.modes))
        return np.concatenate(pulls)
