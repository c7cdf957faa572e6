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
#: The FWHM of HST's optical PSF, in pixels of 0.05 arcsec.
USUAL_FWHM = 2.0


def lens_stamp(observation: Observation, scale: float) -> tuple[Observation, tuple[float, float]]:
    """SIZE² pixels of `scale` arcsec around the lens, whose centre is the `position`.

    Also returns that centre on the input's pixels.
    """
    if observation.pixel_scale is None:
        raise InputError("the lens task needs the pixel scale. Pass pixel_scale=")
    step = scale / observation.pixel_scale
    if abs(np.log(step)) > NEAR_SCALE:
        raise InputError(
            f"the pixels are {observation.pixel_scale:.3g} arcsec, and this model serves "
            f"{scale * np.exp(-NEAR_SCALE):.3f} to {scale * np.exp(NEAR_SCALE):.3f}. "
            "Make one for yours with "
            f"`astrobnn train --task lens --set resolution={observation.pixel_scale:.3g} --set "
            "psfs=FOLDER "
            f"-o MODEL`, and pass model=MODEL and resolution={observation.pixel_scale:.3g}"
        )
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
    psf = observation.psf or as_psf(USUAL_FWHM * scale, 1, observation.pixel_scale)
    assert psf is not None
    wcs = observation.wcs if step == 1 else None
    stamp = replace(
        observation,
        data=sample(data, 3),
        sigma=sample(observation.sigma, 1),
        mask=mask,
        psf=PSF(psf.kernel(15, step)),
        pixel_scale=observation.pixel_scale * step,
        wcs=wcs and shifted(wcs, columns.start, rows.start, (SIZE, SIZE)),
        position=(x / step - columns.start, y / step - rows.start),
        flags=observation.flags | ({NO_PSF} if observation.psf is None else set()),
    )
    return stamp, (x, y)
