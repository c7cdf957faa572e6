"""From a real image to the stamp that the networks know."""

from __future__ import annotations

from dataclasses import replace

import numpy as np
from scipy import ndimage

from astrobnn.errors import InputError
from astrobnn.flags import declare
from astrobnn.images.observation import Observation
from astrobnn.images.psf import PSF, as_psf
from astrobnn.images.stamps import shifted, window
from astrobnn.plugins.lens.field import SIZE
from astrobnn.plugins.lens.finder import find_lens

NO_PSF = declare("lens.no_psf", "No PSF was given, so one like HST's was assumed. Pass psf=.")

#: Scales within the first share of the model's are used as they are, and those within the second
#: are resampled. Beyond that, the noise and the PSF would be unlike any in training.
SAME_SCALE, NEAR_SCALE = 0.01, 0.25
#: The FWHM of HST's optical PSF, in arcsec, and the least that is assumed, in pixels.
USUAL_FWHM, LEAST_FWHM = 0.1, 1.5


def with_psf(observation: Observation) -> Observation:
    """An image that is known to have a pixel scale, with a PSF if it had none."""
    if observation.pixel_scale is None:
        raise InputError("the lens task needs the pixel scale. Pass pixel_scale=")
    if observation.psf is not None:
        return observation
    psf = as_psf(max(USUAL_FWHM, LEAST_FWHM * observation.pixel_scale), 1, observation.pixel_scale)
    return replace(observation, psf=psf, flags=observation.flags | {NO_PSF})


def is_near(observation: Observation, scale: float) -> bool:
    """Whether a model for pixels of `scale` arcsec serves an image."""
    assert observation.pixel_scale
    return bool(abs(np.log(scale / observation.pixel_scale)) <= NEAR_SCALE)


def require_near(observation: Observation, scale: float) -> None:
    """Raise the way to a model that serves an image, if this one does not."""
    if not is_near(observation, scale):
        raise InputError(
            f"the pixels are {observation.pixel_scale:.3g} arcsec, and this model serves "
            f"{scale * np.exp(-NEAR_SCALE):.3f} to {scale * np.exp(NEAR_SCALE):.3f}. "
            "Leave refine on, or make one for yours with "
            f"`astrobnn train --task lens --set resolution={observation.pixel_scale:.3g} --set "
            "psfs=FOLDER "
            f"-o MODEL`, and pass model=MODEL and resolution={observation.pixel_scale:.3g}"
        )


def lens_stamp(observation: Observation, scale: float) -> tuple[Observation, tuple[float, float]]:
    """SIZE² pixels of `scale` arcsec around the lens, whose centre is the `position`.

    Also returns that centre on the input's pixels. The image must have come from `with_psf`.
    """
    assert observation.pixel_scale and observation.psf
    step = scale / observation.pixel_scale
    step = 1.0 if abs(step - 1) < SAME_SCALE else step
    x, y = find_lens(observation.data, observation.mask, observation.position)
    rows, columns = window(x / step, y / step, (SIZE, SIZE))
    where = step * np.mgrid[rows, columns]

    def sample(image: np.ndarray, order: int, mode: str = "nearest") -> np.ndarray:
        return ndimage.map_coordinates(image, where, order=0 if step == 1 else order, mode=mode)

    # A masked pixel takes its neighbour's value, or a spline would spread it.
    data = observation.data
    if step != 1 and observation.mask.any():
        data = data[
            tuple(
                ndimage.distance_transform_edt(
                    observation.mask, return_distances=False, return_indices=True
                )
            )
        ]
    mask = sample(~observation.mask * 1.0, 1, "constant") < 0.99
    wcs = observation.wcs if step == 1 else None
    stamp = replace(
        observation,
        data=sample(data, 3),
        sigma=sample(observation.sigma, 1),
        mask=mask,
        psf=PSF(observation.psf.kernel(15, step)),
        pixel_scale=observation.pixel_scale * step,
        wcs=wcs and shifted(wcs, columns.start, rows.start, (SIZE, SIZE)),
        position=(x / step - columns.start, y / step - rows.start),
    )
    return stamp, (x, y)
