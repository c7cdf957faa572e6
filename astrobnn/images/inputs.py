"""From an image as the user has it to a checked `Observation`."""

from __future__ import annotations

import re
from collections.abc import Mapping
from contextlib import closing
from dataclasses import replace
from typing import Any

import numpy as np
from astropy import units as u
from astropy.nddata import InverseVariance, NDData, StdDevUncertainty, VarianceUncertainty
from scipy import ndimage

from astrobnn import flags
from astrobnn.errors import InputError
from astrobnn.images import headers, masks
from astrobnn.images.coordinates import pixel_map
from astrobnn.images.files import FITS, open_image
from astrobnn.images.keywords import Keywords, Place
from astrobnn.images.observation import Observation
from astrobnn.images.scatter import pixel_scatter
from astrobnn.images.zeropoints import Zeropoint, zeropoint

#: The sides of a stamp, in pixels.
MIN_SIDE, MAX_SIDE = 12, 2048
MIN_PIXELS = 50
#: Some archives mark a bad pixel with an error over this many times the usual.
HUGE_ERROR = 1e4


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
        own = image.band_order or (image.band,)
        if tuple(bands or own) != own or reference not in (None, image.band):
            raise InputError(
                "bands= and reference_band= cannot change an Observation. Pass the images by band"
            )
        return image.with_bands([keywords.of(band.band).applied_to(band) for band in image.bands])
    if bands and isinstance(image, FITS):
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
    if isinstance(image, Observation):
        return keywords.applied_to(replace(image, band=band))
    if isinstance(image, FITS):
        image = _read_stamp(image, band or None, keywords, label=True)
    container = image if isinstance(image, NDData) else None
    meta = headers.cards(container.meta if container else {})
    data, marked, unit = _pixels(image, meta)
    wcs = headers.celestial(container.wcs if container else None, meta)
    scale, square, scale_card = headers.pixel_scale(wcs, meta, data.shape)
    if keywords.pixel_scale:
        scale, scale_card = keywords.pixel_scale, {}
    unit = _unit(unit, meta)
    zero = Zeropoint(keywords.zeropoint)
    if zero.value is None:
        zero = zeropoint(meta, unit, scale, band)

    sigma, notes = _stated_error(container), list(zero.notes)
    saturated, saturation_card = masks.saturated(data, meta)
    mask = _bad_pixels(data, sigma, marked, keywords.gain) | saturated
    _check_usable(data, mask)
    if mask.any():
        data[mask & ~np.isfinite(data)] = np.median(data[~mask])
    gain = keywords.gain if sigma is None else None
    if sigma is None:
        sigma = _poisson_error(data, mask, gain) if gain else _measured_error(data, mask)
    elif keywords.gain:
        notes.append("The image has an uncertainty, so gain was not used.")
    if mask.any():
        sigma[mask] = np.median(sigma[~mask])

    place = Place(data.shape, getattr(container, "corner", None) or headers.corner(meta))
    psf, psf_notes = keywords.psf_for(
        getattr(container, "psf", None), band or headers.band(meta), scale, place
    )
    return Observation(
        data,
        sigma,
        mask,
        psf,
        scale,
        zero.value,
        wcs,
        unit,
        gain,
        cards={**zero.cards, **scale_card, **saturation_card},
        flags=frozenset([] if square else [flags.SKEWED_PIXELS]),
        notes=(*notes, *psf_notes),
    )


def _unit(own: Any, header: headers.Cards) -> u.UnitBase:
    """The image's unit, or the header's if it has none or the "adu" that CCDData makes one type."""
    if own not in (None, u.dimensionless_unscaled, u.adu):
        return own
    stated = headers.unit(header)
    return stated if stated.bases or own is None else own


def _bad_pixels(
    data: np.ndarray, sigma: np.ndarray | None, marked: np.ndarray, gain: float | None
) -> np.ndarray:
    """The pixels that a mask has `marked`, and those with no value or no usable error."""
    void = ~np.isfinite(data)
    void |= masks.zero_strips(data, void | marked, gain)
    if sigma is not None:
        void |= ~(sigma > 0) | np.isinf(sigma)
        usable = sigma[~(void | marked)]
        if usable.size and usable.max() > HUGE_ERROR * usable.min():
            void |= sigma > HUGE_ERROR * np.percentile(usable, 25)
    if masks.hides_target(data, marked, void):
        raise InputError(
            "the mask covers the source at the centre and leaves only sky, as a map of detections "
            "does. Keep only its bad bits (astrobnn.read does, if the file names them), or read "
            "with mask=False. To leave that source out on purpose, make its pixels NaN"
        )
    return void | marked


def _check_usable(data: np.ndarray, mask: np.ndarray) -> None:
    if np.count_nonzero(~mask) < MIN_PIXELS:
        raise InputError(
            "all of the image, or nearly, is masked, zero, not finite or without weight. "
            "Check its uncertainty, and that its mask is true for the pixels to leave out"
        )
    if np.ptp(data[~mask]) == 0:
        raise InputError("the image is constant, so there is nothing to fit. Check the HDU")


def _poisson_error(data: np.ndarray, mask: np.ndarray, gain: float) -> np.ndarray:
    """The scatter of counts about their local mean, which has a floor so that none is zero."""
    if data[~mask].min() < 0:
        raise InputError(
            "gain= says that the pixels are counts, and some are negative. Put the sky back, "
            "or leave gain out"
        )
    cover = np.maximum(ndimage.uniform_filter(~mask * 1.0, 5), 0.02)
    mean = ndimage.uniform_filter(data * ~mask, 5) / cover
    return np.sqrt(np.maximum(mean, 0.3 * data[~mask].mean()) / gain)


def _measured_error(data: np.ndarray, mask: np.ndarray) -> np.ndarray:
    if not (scatter := pixel_scatter(data, mask)):
        raise InputError("the image shows no noise to measure. Give it an uncertainty")
    return np.full(data.shape, scatter)


def _check_size(shape: tuple[int, ...]) -> None:
    if min(shape) < MIN_SIDE or max(shape) > MAX_SIDE:
        raise InputError(
            f"the image has shape {shape}, and a stamp's sides must be {MIN_SIDE} to {MAX_SIDE} "
            "pixels. Use astrobnn.cutout or fit_catalog on a large image"
        )


def _read_stamp(path: Any, band: str | None, keywords: Keywords, label: bool = False) -> NDData:
    """Read a file, unless its header shows that it is too large."""
    with closing(
        open_image(path, **{"band": band, **keywords.planes}, label=label and bool(band))
    ) as image:
        _check_size(image.science.shape)
        return image.read()


def _pixels(image: Any, header: headers.Cards) -> tuple[np.ndarray, np.ndarray, Any]:
    """Fluxes as native floats, the pixels that its masks mark, and the unit."""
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
    data = headers.linear(array.astype(float, order="C"), header)
    mask = np.zeros(data.shape, bool)
    for given in (getattr(image, "mask", None), getattr(inner, "mask", None)):
        if given is not None:
            if np.ndim(given) and np.shape(given) != data.shape:
                raise InputError(
                    f"the mask has shape {np.shape(given)}, and the image {data.shape}. "
                    "They must match"
                )
            values = np.asarray(given)
            mask |= (
                values
                if values.dtype == bool
                else masks.marked(values, masks.bad_bits(header.meta, {}))
            )
    return data, mask, getattr(image, "unit", None)


def _stated_error(image: NDData | None) -> np.ndarray | None:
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
