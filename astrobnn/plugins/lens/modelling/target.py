"""What is known of a lens before it is fitted: its pixels, its place and the user's priors."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np
from scipy import ndimage

from astrobnn.contract.priors import Priors
from astrobnn.errors import InputError
from astrobnn.images.observation import Observation
from astrobnn.plugins.lens.finder import find_lens
from astrobnn.plugins.lens.modelling import mass
from astrobnn.plugins.lens.modelling.light import Light
from astrobnn.plugins.lens.modelling.spikes import without_spikes

#: The Einstein radii in arcsec that are searched, unless a prior gives others.
RADII = 0.35, 6.0
#: A ring must be this many pixels in radius, and within this share of the way to the image's edge.
SMALLEST_RING, LARGEST_RING = 2.5, 0.85
#: No more than so many pixels a side are read around the lens: 25″ at 0.006″ a pixel.
MOST_PIXELS = 4200
#: A galaxy is wider than this many arcsec, and a cosmic ray is not.
NARROWEST = 0.2
#: A peak further than this many arcsec from where the lens is expected may be an arc.
OFF_CENTRE = 0.4
#: The prior width that stands for a fixed parameter.
FIXED = 1e-4


@dataclass(frozen=True, eq=False)
class Target:
    """The pixels that a lens may reach, in units of their typical error."""

    image: Observation
    #: The same with the plainest cosmic rays replaced, and where those are.
    cleaned: Observation
    spikes: np.ndarray
    #: That unit, and the (x, y) of the first pixel on the input.
    unit: float
    corner: np.ndarray
    #: The (x, y) from which positions count: the galaxy's peak.
    origin: np.ndarray
    #: The galaxies to try, of which one may be none at all.
    lights: tuple[Light, ...]
    #: The range of Einstein radii.
    radii: tuple[float, float]
    priors: Priors

    @classmethod
    def of(cls, whole: Observation, priors: Priors) -> Target:
        """For an image that has a pixel scale and a PSF."""
        assert whole.pixel_scale and whole.psf
        scale, radii = whole.pixel_scale, _radii(priors, whole.pixel_scale)
        expected = np.array(whole.position or (np.array(whole.data.shape[::-1]) - 1) / 2)
        side = min(int(4.4 * radii[1] / scale), 2 * max(whole.data.shape))
        if min(side, max(whole.data.shape)) > MOST_PIXELS:
            raise InputError(
                f"the lens may cover {side} pixels a side, and {MOST_PIXELS} is the limit. Bin or "
                "crop the image, or narrow the prior on einstein_radius"
            )
        corner = np.rint(expected - side / 2).astype(int).clip(0)
        window = tuple(
            slice(at, round(to + side / 2))
            for at, to in zip(corner[::-1], expected[::-1], strict=True)
        )
        mask = whole.mask[window]
        if mask.all():
            raise InputError("every pixel near the lens is masked. Check the mask and the position")
        unit = float(np.median(whole.sigma[window][~mask]))
        # Pipelines mark bad pixels with huge errors, which single precision cannot square.
        sigma = np.minimum(whole.sigma[window] / unit, 1e8)
        mask = mask | (sigma >= 1e8)
        image = Observation(
            np.where(mask, 0, whole.data[window] / unit), sigma, mask, whole.psf, scale
        )
        data, spikes = without_spikes(image.data, sigma, mask, whole.psf.fwhm)
        broad = ndimage.grey_opening(data, 2 * round(NARROWEST / scale / 2) + 1)
        origin = np.array(find_lens(broad, mask, whole.position and tuple(expected - corner)))
        offset = (expected - corner - origin) * scale
        lights = [Light.guess(np.zeros(2))]
        if np.hypot(*offset) > OFF_CENTRE:
            lights.append(Light.guess(offset, present=False))
        edge = np.median([*origin, *(data.shape[::-1] - origin)]) * scale
        if LARGEST_RING * edge < radii[0]:
            raise InputError(
                f"the image reaches {edge:.2g} arcsec from the lens, which leaves no room for a "
                f"ring of {radii[0]:.2g}. Give a larger stamp, and check the pixel scale"
            )
        radii = radii[0], min(radii[1], LARGEST_RING * edge)
        cleaned = replace(image, data=data)
        return cls(image, cleaned, spikes, unit, corner, origin, tuple(lights), radii, priors)

    @property
    def scale(self) -> float:
        """Arcsec per pixel."""
        assert self.image.pixel_scale
        return self.image.pixel_scale

    @property
    def extent(self) -> float:
        """The radius in arcsec that holds all but the image's corners."""
        return 0.6 * max(self.image.data.shape) * self.scale

    def on_input(self, positions: np.ndarray) -> np.ndarray:
        """The input's (x, y) of positions in arcsec, along the last axis."""
        return positions / self.scale + self.origin + self.corner

    def prior(self, radius: float, light: Light) -> tuple[np.ndarray, np.ndarray]:
        """`mass.usual_lens`, with a Gaussian that covers each of the user's priors."""
        mean, widths = mass.usual_lens(radius, light)
        for index, name in enumerate(mass.SMOOTH):
            if name in self.priors:
                mean[index], width = self.priors[name].spread({})
                widths[index] = max(width, FIXED)
        return mean, widths


def _radii(priors: Priors, scale: float) -> tuple[float, float]:
    low, high = RADII
    if "einstein_radius" in priors:
        middle, width = priors["einstein_radius"].spread({})
        low, high = np.clip(
            priors["einstein_radius"].bounds({}), middle - 3 * width, middle + 3 * width
        )
    if high < SMALLEST_RING * scale:
        raise InputError(
            f"a ring of {high:.2g} arcsec is not resolved by pixels of {scale:.3g}. Check the "
            "pixel scale, or give einstein_radius a prior"
        )
    return max(low, SMALLEST_RING * scale), high
