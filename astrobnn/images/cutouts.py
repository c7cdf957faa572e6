"""`cutout`: a stamp at a position that the user gives."""

from __future__ import annotations

from contextlib import closing
from typing import Any

import numpy as np
from astropy import units as u
from astropy.nddata import CCDData

from astrobnn.errors import InputError
from astrobnn.images import conventions, headers
from astrobnn.images.files import FITS, open_image
from astrobnn.images.stamps import Image, Window, window


def cutout(image: Any, position: Any, size: Any) -> CCDData:
    """A stamp that keeps the uncertainty, mask, WCS and PSF. Beyond the image, it is masked.

    Parameters
    ----------
    image
        An `~astropy.nddata.NDData`, an array, or a FITS file in any form that `read` takes.
    position
        The centre: a `~astropy.coordinates.SkyCoord`, or (x, y) in pixels from 0.
    size
        The side, or (height, width), in pixels or as an angle.
    """
    with closing(open_image(image) if isinstance(image, FITS) else Image.of(image)) as source:
        stamp = source.read(_window(source, position, size))
    stamp.meta = stamp.meta.copy()
    # In the header too, so that it survives a copy or a file.
    stamp.meta.update(dict(zip(conventions.CORNER_CARDS, stamp.corner, strict=True)))
    return stamp


def _window(source: Image, position: Any, size: Any) -> Window:
    """The pixels that a user's position and size stand for."""
    if hasattr(position, "frame"):
        if source.wcs is None:
            raise InputError("a position on the sky needs an image with a WCS. Give (x, y) instead")
        position = source.wcs.world_to_pixel(position)
    try:
        x, y = map(float, u.Quantity(position, u.pix).value)
        sides = u.Quantity(size) * np.ones(2)
        if sides.unit.physical_type == "angle":
            if not (scale := headers.pixel_scale(source.wcs, source.header)[0]):
                raise InputError("a size on the sky needs a pixel scale. Give the size in pixels")
            sides = sides / (scale * u.arcsec)
        height, width = (round(side) for side in sides.decompose().value)
        box = window(x, y, (height, width))
    except InputError:
        raise
    except (TypeError, ValueError, OverflowError) as error:
        raise InputError(
            f"cannot cut {size!r} at {position!r}. Give (x, y) or a SkyCoord, and a size"
        ) from error
    if min(height, width) < 1 or max(height, width) > 4 * max(*source.science.shape, 512):
        raise InputError(
            f"the size is {height} by {width} pixels, for an image of {source.science.shape}"
        )
    return box
