"""How an image would change if its PSF, or its place on the sky, were slightly wrong.

The changes are small, so they are modes: linear terms with Gaussian priors.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import ndimage

from astrobnn.contract.scene import Component, Variance
from astrobnn.images.psf import CELLS, PSF
from astrobnn.scene.band import BinnedBand
from astrobnn.scene.canvas import Canvas, first_terms, project
from astrobnn.scene.rendering import on_nodes

#: A PSF's stretch along either diagonal or axis, and the share of the light in its wings, are taken
#: to be wrong by these shares of the error of its width.
STRETCH, WINGS = 1 / 3, 1 / 3
#: The wings and the halo are the PSF blurred by Gaussians of these widths, in FWHMs.
WING_SCALE, HALO_SCALE = 1.0, 3.5
#: Wings that are only a guess are wrong by these shares of the light, in the wings and in the halo.
#: That is enough for Moffat profiles with exponents from 2.2 to 5.
GUESSED_WINGS, GUESSED_HALO = 0.08, 0.02
#: A PSF that is sampled too coarsely may have its width wrong by this many times its
#: `PSF.aliasing`, and its centre by so many pixels times that. That serves a FWHM of one pixel.
ALIASED, ALIASED_CENTRE = 0.3, 0.3
#: A star has about this share of its light in wings and a halo that its PSF leaves out. Its core's
#: errors may be up to so many times the usual, and the belief in those is worth so many modes.
STAR_HALO, WORST_STAR, STAR_FIRMNESS = 0.03, 10, 0.5
#: The step, in pixels, by which the change with position is measured.
STEP = 0.05


def psf_priors(psf: PSF, error: float) -> np.ndarray:
    """The standard deviations of the PSF's modes, for this relative error of its width."""
    width = np.hypot(error, ALIASED * psf.aliasing)
    wings = np.hypot(WINGS * width, GUESSED_WINGS * psf.guessed_wings)
    halo, centre = GUESSED_HALO * psf.guessed_wings, ALIASED_CENTRE * psf.aliasing
    return np.array([width, STRETCH * width, STRETCH * width, centre, centre, wings, halo])


def star_variances(psf: PSF, error: float) -> list[Variance]:
    """The priors on the same modes for the stars beside a target.

    Bright stars show errors that a faint galaxy never could, and have haloes that no PSF holds.
    """
    *core, wings, halo = psf_priors(psf, error)
    # A halo is too smooth to be measured beside a galaxy, so the data do not get to doubt it.
    return [
        Variance("core", 0, np.diag(np.square(core)), 1, STAR_FIRMNESS, most=WORST_STAR**2),
        Variance.fixed("halo", len(core), np.hypot([wings, halo], STAR_HALO)),
    ]


def _variants(factor: np.ndarray, blur: float) -> np.ndarray:
    """One axis of a PSF's separable terms, in the five forms that `_psf_changes` combines."""
    plain = np.pad(factor, ((round(2.5 * blur * CELLS),) * 2, (0, 0)))
    weighted = plain * (np.arange(len(plain)) - len(plain) // 2)[:, None]
    moved, stretched = (-np.gradient(each, axis=0) for each in (plain, weighted))
    blurred = ndimage.gaussian_filter1d(plain, blur * CELLS, axis=0, truncate=2.5)
    return np.hstack([plain, moved, weighted, stretched, blurred])


def _psf_changes(scene: np.ndarray, canvas: Canvas) -> np.ndarray:
    """The change for each of a PSF's modes.

    They are its width, its stretch along x and along the diagonal, its x and y, and the share of
    its light in its wings and in its halo. The last only takes the light away.
    """
    plain, moved, weighted, stretched, blurred = range(5)
    rows, columns = (np.split(matrices, 5) for matrices in (canvas.rows, canvas.columns))

    def image(along_y: int, along_x: int) -> np.ndarray:
        return project(scene, rows[along_y], columns[along_x])[:, 0]

    wider, taller = image(plain, stretched), image(stretched, plain)
    sheared = image(moved, weighted) + image(weighted, moved)
    light, shifts = image(plain, plain), (CELLS * image(plain, moved), CELLS * image(moved, plain))
    wings = image(blurred, blurred) - light
    return np.array([wider + taller, wider - taller, sheared, *shifts, wings, -light])


@dataclass(frozen=True, eq=False)
class Distortions:
    """The changes in the light of some components of a band, at its anchor."""

    binned: BinnedBand
    components: tuple[Component, ...]

    @cached_property
    def _psf_canvases(self) -> list[Canvas]:
        binned, psf = self.binned, self.binned.band.psf
        assert psf is not None
        terms, blur = binned.detail.terms, WING_SCALE * psf.fwhm
        taps = [_variants(first_terms(terms, factor), blur) for factor in psf.factors]
        return [
            Canvas.with_taps(binned.band, binned.focus_of(c), binned.detail.nodes, taps)
            for c in self.components
        ]

    def _scene(
        self, component: Component, canvas: Canvas, shift: tuple[float, float]
    ) -> np.ndarray:
        """A component's light on a canvas's nodes, once it is moved by so many pixels."""
        binned, to_first = self.binned, canvas.grid.to_first.copy()
        to_first[:, 2] -= shift
        grid = canvas.grid._replace(to_first=to_first)
        light = on_nodes(component, binned.anchor.values, binned.modes_of(component), grid)
        return np.float32(binned.amplitude(component)) * light

    def _final(self, canvas: Canvas, in_bins: bool) -> Canvas:
        return canvas.binned(*self.binned.bins.averagers) if in_bins else canvas

    def of_psf(self, in_bins: bool) -> np.ndarray:
        """An image for a unit of each of the PSF's modes, in bins or in pixels."""
        changes = [
            _psf_changes(self._scene(component, canvas, (0, 0)), self._final(canvas, in_bins))
            for component, canvas in zip(self.components, self._psf_canvases, strict=True)
        ]
        total, binned = np.sum(changes, 0, dtype=float), self.binned
        assert binned.band.psf is not None
        halo = binned.bins.smoothed(
            binned.light_of(self.components), HALO_SCALE * binned.band.psf.fwhm
        )
        total[-1] += binned.bins.mean(halo).reshape(total[-1].shape) if in_bins else halo
        return total

    def of_position(self, in_bins: bool) -> np.ndarray:
        """An image for a shift by a pixel of the first band, along x and along y."""
        changes = []
        for component in self.components:
            canvas = self._final(self.binned.pixel_canvas(component), in_bins)
            for dx, dy in (STEP, 0), (0, STEP):
                after, before = (self._scene(component, canvas, (s * dx, s * dy)) for s in (1, -1))
                changes.append(project(after - before, canvas.rows, canvas.columns)[:, 0])
        return np.array([np.sum(changes[axis::2], 0, dtype=float) for axis in (0, 1)]) / (2 * STEP)
