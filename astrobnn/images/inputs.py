"""From an image as the user has it to a checked `Observation`."""

from __future__ import annotations

import os
import re
from collections.abc import Mapping
from contextlib import closing
from dataclasses import dataclass, field, fields, replace
from typing import Any

import numpy as np
from astropy import units as u
from astropy.io import fits
from astropy.nddata import InverseVariance, NDData, StdDevUncertainty, VarianceUncertainty
from scipy import ndimage

from astrobnn import flags
from astrobnn.errors import InputError
from astrobnn.images import headers
from astrobnn.images.coordinates import pixel_map
from astrobnn.images.files import open_image, read_psf
from astrobnn.images.observation import Observation
from astrobnn.images.psf import PSF, arcsec, as_psf
from astrobnn.images.scatter import pixel_scatter

#: The sides of a stamp, in pixels.
MIN_SIDE, MAX_SIDE = 12, 2048
MIN_PIXELS = 50
#: So many exact zeros in a line are missing data.
STRIP = 8


@dataclass(frozen=True, eq=False)
class Keywords:
    """What the user says about the images, which beats their headers. See `astrobnn.fit`."""

    psf: Any = None
    psf_oversampling: Any = 1
    pixel_scale: Any = None
    zeropoint: Any = None
    gain: Any = None
    #: Keywords of `astrobnn.read`, for images that are paths.
    planes: Mapping[str, Any] = field(default_factory=dict)
    #: The PSFs made from `psf` so far, which all images share.
    made: dict[Any, PSF | None] = field(default_factory=dict)

    def __post_init__(self) -> None:
        for name, check in (("pixel_scale", arcsec), ("zeropoint", _number), ("gain", _positive)):
            value = getattr(self, name)
            if isinstance(value, Mapping):
                object.__setattr__(
                    self, name, {band: check(item, name) for band, item in value.items()}
                )
            elif value is not None:
                object.__setattr__(self, name, check(value, name))

    def of(self, band: str) -> Keywords:
        """The keywords for one band."""
        chosen = {}
        for name in (f.name for f in fields(self) if f.name not in ("made", "planes")):
            if isinstance(value := getattr(self, name), Mapping):
                if band not in value:
                    raise InputError(
                        f"{name} is given for the bands {list(value)}, "
                        f"and not for {band or 'this image'!r}"
                    )
                chosen[name] = value[band]
        return replace(self, **chosen) if chosen else self

    def psf_for(self, own: Any, band: str, scale: float | None) -> PSF | None:
        """The keyword's PSF, or else the image's own."""
        if self.psf is None:
            return as_psf(own, self.psf_oversampling, scale)
        key = band, scale and round(scale, 6)
        if key not in self.made:
            given = (
                read_psf(self.psf, band) if isinstance(self.psf, str | os.PathLike) else self.psf
            )
            self.made[key] = as_psf(given, self.psf_oversampling, key[1])
        return self.made[key]


def _number(value: Any, label: str) -> float:
    try:
        if np.isfinite(number := float(getattr(value, "value", value))):
            return number
    except (TypeError, ValueError):
        pass
    raise InputError(f"{label} is {value!r}. Give one finite number")


def _positive(value: Any, label: str) -> float:
    if (number := _number(value, label)) <= 0:
        raise InputError(f"{label} is {value!r}. Give a number above zero")
    return number


def observe_bands(
    image: Any,
    keywords: Keywords,
    bands: tuple[str, ...] | None = None,
    reference: str | None = None,
) -> Observation:
    """One image, a dict of them by band, or the named bands of a file.

    The `reference` band, if there is one, comes first and alone informs the shape.
    """
    if isinstance(image, Observation):
        return image
    if bands and isinstance(image, str | os.PathLike):
        image = {name: _read_stamp(image, name, keywords) for name in bands}
    if not isinstance(image, Mapping):
        if bands or reference:
            raise InputError(
                "bands= and reference_band= need several bands: a dict of images, "
                "or a file with bands="
            )
        return observe(image, keywords)
    names = list(bands or image)
    if not names or not all(
        name in image and re.fullmatch(r"[A-Za-z0-9_]+", str(name)) for name in names
    ):
        raise InputError(
            f"the bands {names} must be keys of the dict, made of letters, digits and underscores"
        )
    if reference not in (None, *names):
        raise InputError(f"reference_band is {reference!r}. Name one of the bands, {names}")
    if len(names) == 1:
        return observe(image[names[0]], keywords, names[0])
    first, *others = (
        replace(observe(image[name], keywords, name), band=name)
        for name in sorted(names, key=lambda name: name != reference)
    )
    others = [
        replace(other, to_first=_to_first(other, first), informs_shape=not reference)
        for other in others
    ]
    return replace(first, others=tuple(others), band_order=tuple(names))


def _to_first(band: Observation, first: Observation) -> np.ndarray:
    if band.wcs is not None and first.wcs is not None:
        matrix = pixel_map(band.wcs, first.wcs, band.data.shape[1] / 2, band.data.shape[0] / 2)
        x, y = replace(band, to_first=matrix).from_first(
            first.data.shape[1] / 2, first.data.shape[0] / 2
        )
        if not (0 <= x < band.data.shape[1] and 0 <= y < band.data.shape[0]):
            raise InputError(
                f"the band {band.band} does not cover the centre of {first.band}. Check their WCS"
            )
        return matrix
    scales: Any = band.pixel_scale, first.pixel_scale
    if band.data.shape != first.data.shape or (
        all(scales) and not np.isclose(scales[0], scales[1], 1e-3)
    ):
        raise InputError(
            f"the bands {first.band} and {band.band} have different pixels. Give each a WCS"
        )
    return np.eye(2, 3)


def observe(image: Any, keywords: Keywords, band: str = "") -> Observation:
    """Check one image, and read its header. The arrays are copies."""
    keywords = keywords.of(band)
    if isinstance(image, str | os.PathLike):
        image = _read_stamp(image, band or None, keywords, label=True)
    if isinstance(image, fits.PrimaryHDU | fits.ImageHDU):
        image = NDData(image.data, meta=image.header)
    container = image if isinstance(image, NDData) else None
    data, mask, unit = _pixels(image)
    meta = headers.cards(container.meta if container else {})
    wcs = headers.celestial(container.wcs if container else None, meta)
    scale, square = headers.pixel_scale(wcs, meta)
    scale = keywords.pixel_scale or scale
    unit = unit if unit not in (None, u.dimensionless_unscaled) else headers.unit(meta)
    zeropoint = (
        headers.zeropoint(meta, unit, scale) if keywords.zeropoint is None else keywords.zeropoint
    )

    sigma, gain, notes = _stated_error(container, unit), None, []
    mask |= _zero_strips(data, mask)
    if sigma is not None:
        mask |= ~(sigma > 0) | np.isinf(sigma)
        if not mask.all() and sigma[~mask].max() > 1e4 * sigma[~mask].min():
            # Some archives mark bad pixels with a huge error.
            mask |= sigma > 1e4 * np.percentile(sigma[~mask], 25)
    if np.count_nonzero(~mask) < MIN_PIXELS:
        raise InputError(
            "all of the image, or nearly, is masked, zero, not finite or without weight. "
            "Check its uncertainty, and that its mask is true for the pixels to leave out"
        )
    if np.ptp(data[~mask]) == 0:
        raise InputError("the image is constant, so there is nothing to fit. Check the HDU")
    if mask.any():
        data[mask & ~np.isfinite(data)] = np.median(data[~mask])
    if sigma is None and keywords.gain:
        gain = keywords.gain
        if data[~mask].min() < 0:
            raise InputError(
                "gain= says that the pixels are counts, and some are negative. Put the sky back, "
                "or leave gain out"
            )
        cover = np.maximum(ndimage.uniform_filter(~mask * 1.0, 5), 0.02)
        sigma = np.sqrt(
            np.maximum(ndimage.uniform_filter(data * ~mask, 5) / cover, 0.3 * data[~mask].mean())
            / gain
        )
    elif sigma is None:
        sigma = np.full(data.shape, pixel_scatter(data, mask))
        if not sigma.any():
            raise InputError("the image shows no noise to measure. Give it an uncertainty")
    elif keywords.gain:
        notes.append("The image has an uncertainty, so gain was not used.")
    if mask.any():
        sigma[mask] = np.median(sigma[~mask])
    psf = keywords.psf_for(getattr(container, "psf", None), band or headers.band(meta), scale)
    doubts = frozenset([] if square else [flags.SKEWED_PIXELS])
    return Observation(
        data, sigma, mask, psf, scale, zeropoint, wcs, unit, gain, flags=doubts, notes=tuple(notes)
    )


def _check_size(shape: tuple[int, ...]) -> None:
    if min(shape) < MIN_SIDE or max(shape) > MAX_SIDE:
        raise InputError(
            f"the image has shape {shape}, and a stamp's sides must be {MIN_SIDE} to {MAX_SIDE} "
            "pixels. Use astrobnn.cutout or fit_catalog on a large image"
        )


def _read_stamp(
    path: str | os.PathLike[str], band: str | None, keywords: Keywords, label: bool = False
) -> NDData:
    """Read a file, unless its header shows that it is too large."""
    with closing(
        open_image(path, **{"band": band, **keywords.planes}, label=label and bool(band))
    ) as image:
        _check_size(image.science.shape)
        return image.read()


def _pixels(image: Any) -> tuple[np.ndarray, np.ndarray, Any]:
    """Native floats, the pixels to leave out, and the unit."""
    inner = image.data if isinstance(image, NDData) else image
    try:
        array = np.asarray(getattr(inner, "unmasked", inner))
    except (TypeError, ValueError):
        array = np.array(None)
    if array.dtype.kind not in "iuf":
        raise InputError(
            f"the image is a {type(image).__name__} of {array.dtype}. Give real numbers, "
            "an NDData or a path"
        )
    if array.ndim != 2:
        raise InputError(
            f"the image has shape {array.shape}. Give one 2-D image: a plane of a cube, "
            "or a dict by band"
        )
    _check_size(array.shape)
    data = array.astype(float, order="C")
    mask = ~np.isfinite(data)
    for given in (getattr(image, "mask", None), getattr(inner, "mask", None)):
        if given is not None:
            if np.ndim(given) and np.shape(given) != data.shape:
                raise InputError(
                    f"the mask has shape {np.shape(given)}, and the image {data.shape}. "
                    "They must match"
                )
            mask |= np.asarray(given) != 0
    return data, mask, getattr(image, "unit", None)


def _stated_error(image: NDData | None, unit: Any) -> np.ndarray | None:
    """The standard deviation, in the image's unit."""
    if image is None or image.uncertainty is None:
        return None
    stated = image.uncertainty
    powers = (StdDevUncertainty, 1.0), (VarianceUncertainty, 0.5), (InverseVariance, -0.5)
    power = next((power for kind, power in powers if isinstance(stated, kind)), None)
    if power is None:
        raise InputError(
            "the uncertainty does not say what it is. Wrap it in StdDevUncertainty, "
            "VarianceUncertainty or InverseVariance"
        )
    if np.ndim(stated.array) and stated.array.shape != image.data.shape:
        raise InputError(
            f"the uncertainty has shape {stated.array.shape}, and the image {image.data.shape}. "
            "They must match"
        )
    with np.errstate(all="ignore"):
        filled = np.ma.filled(stated.array.astype(float), np.nan)
        sigma = np.broadcast_to(filled, image.data.shape) ** power
    if (
        stated.unit is None
        or image.unit is None
        or stated.unit is image.unit
        or stated.unit == image.unit ** (1 / power)
    ):
        return sigma
    return sigma * (stated.unit**power).to(image.unit)


def _zero_strips(data: np.ndarray, mask: np.ndarray) -> Any:
    """Runs of exact zeros, unless the counts are so low that zeros are common anyway."""
    zero = (data == 0) & ~mask
    if np.count_nonzero(zero) < STRIP:
        return False
    strips = ndimage.binary_opening(zero, np.ones((1, STRIP))) | ndimage.binary_opening(
        zero, np.ones((STRIP, 1))
    )
    return (
        strips
        if np.count_nonzero(zero & ~strips) <= 0.1 * np.count_nonzero(~strips & ~mask)
        else False
    )
