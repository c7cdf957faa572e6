"""What a header says of an image: its WCS, pixel scale, unit, zero point and band."""

from __future__ import annotations

import math
import re
from collections.abc import Mapping
from functools import lru_cache
from typing import Any

import numpy as np
from astropy import units as u

from astrobnn.errors import InputError, caught_warnings
from astrobnn.images import conventions

#: Zero points that differ by more than this, in magnitudes, disagree.
AGREEMENT = 0.02
_AB = 3631 * u.Jy


class Cards:
    """A header, or any dict, with keys in upper case. Asking for a missing one is quick."""

    def __init__(self, meta: Mapping[Any, Any]) -> None:
        self.meta, self._keys = meta, {str(key).upper(): key for key in meta}

    def __contains__(self, name: str) -> bool:
        return name in self._keys

    def get(self, name: str, default: Any = None) -> Any:
        """A card's value."""
        return self.meta[self._keys[name]] if name in self._keys else default


def cards(meta: Any) -> Cards:
    """`Cards`, made only once."""
    return meta if isinstance(meta, Cards) else Cards(meta)


def number(header: Any, *names: str) -> float | None:
    """The first of these cards that holds a finite number."""
    for name in names:
        if (stated := header.get(name)) is not None:
            try:
                if math.isfinite(value := float(getattr(stated, "value", stated))):
                    return value
            except (TypeError, ValueError):
                continue
    return None


def band(meta: Any) -> str:
    """The band's short name: ``r`` for ``r DECam SDSS c0002`` or for ``r.00000``."""
    header = cards(meta)
    text = next((str(header.get(card)) for card in conventions.BAND_CARDS if card in header), "")
    return re.split(r"[ .]", text.strip())[0]


def celestial(wcs: Any, meta: Any, hdus: Any = None) -> Any:
    """The celestial WCS of an image, or else of its header, or None."""
    if wcs is None and "CTYPE1" in (header := cards(meta)):
        from astropy.wcs import WCS

        with caught_warnings():  # of dates and the like, which it mends
            try:
                wcs = WCS(header.meta, hdus)
            except (ValueError, KeyError, MemoryError) as error:
                raise InputError(
                    f"the header's WCS cannot be read: {error}. Mend or delete its cards"
                ) from error
    if not getattr(wcs, "has_celestial", False):
        return None
    return wcs if wcs.naxis == 2 else wcs.celestial


def pixel_scale(wcs: Any, meta: Any) -> tuple[float | None, bool]:
    """Arcseconds per pixel, and whether the pixels are square."""
    if wcs is not None:
        long, short = 3600 * np.linalg.svd(wcs.pixel_scale_matrix, compute_uv=False)
        if not math.isclose(long, 3600):  # which is the default of a WCS that has no scale
            return math.sqrt(long * short), long < 1.02 * short
    header = cards(meta)
    card = next((card for card in conventions.SCALE_CARDS if card in header), "")
    if isinstance(header.get(card), u.Quantity):
        from astrobnn.images.psf import arcsec

        return arcsec(header.get(card), card), True
    scale = number(header, card)
    return (scale if scale and scale > 0 else None), True


def unit(meta: Any) -> u.UnitBase:
    """The unit in ``BUNIT``, or none if that cannot be parsed."""
    return _parse_unit(str(cards(meta).get("BUNIT") or "").strip())


@lru_cache
def _parse_unit(text: str) -> u.UnitBase:
    for spelling in (text, text.lower()):
        spelling = re.sub(
            r"[A-Za-z]+(-(?!\d))?",
            lambda word: conventions.UNITS.get(word[0].lower(), word[0]),
            spelling,
        )
        with caught_warnings():
            parsed = u.Unit(spelling, parse_strict="silent")
        if isinstance(parsed, u.UnitBase) and not isinstance(parsed, u.UnrecognizedUnit):
            return parsed
    return u.dimensionless_unscaled


@lru_cache
def _unit_zeropoint(image_unit: u.UnitBase) -> tuple[float, bool] | None:
    """The zero point that a physical unit implies, and whether it is for a square arcsecond."""
    for per, surface in ((u.one, False), (u.pix, False), (u.arcsec**2, True)):
        for standard in (_AB, 1 * u.mgy):
            if (image_unit * per).is_equivalent(standard.unit):
                return -2.5 * math.log10((image_unit * per / standard).to_value("")), surface
    return None


def zeropoint(meta: Any, image_unit: u.UnitBase, scale: float | None) -> float | None:
    """The AB magnitude of a flux of one, from every card and unit that gives it."""
    header, found = cards(meta), {}
    if physical := _unit_zeropoint(image_unit):
        # The pixels have been converted, and cards left over from before that no longer apply.
        implied, surface = physical
        return implied if not surface else scale and implied - 5 * math.log10(scale)
    exposure = number(header, "EXPTIME")
    seconds = 2.5 * math.log10(exposure) if exposure and exposure > 0 else None
    if u.s in image_unit.bases:
        seconds = 0.0
    for card in conventions.ZEROPOINT_CARDS:
        # Zero is a placeholder, except where KiDS states it.
        if (value := number(header, card)) is not None and (value or card == "PHOTZP"):
            found[card] = value
    for card in conventions.RATE_ZEROPOINT_CARDS:
        if value := number(header, card):
            found[card + (" with EXPTIME" if seconds else "")] = value + (seconds or 0)
    if (flux := number(header, "FLUXMAG0")) and flux > 0:
        found["FLUXMAG0"] = 2.5 * math.log10(flux)
    density, wavelength = number(header, "PHOTFLAM"), number(header, "PHOTPLAM")
    if (
        density
        and wavelength
        and density > 0
        and wavelength > 0
        and image_unit.bases
        and seconds is not None
    ):
        found["PHOTFLAM"] = -2.5 * math.log10(density * wavelength**2) - 2.408 + seconds
    if found and np.ptp(list(found.values())) > AGREEMENT:
        listing = ", ".join(f"{value:.3f} from {card}" for card, value in found.items())
        raise InputError(
            f"the header's zero points disagree: {listing}. Pass zeropoint= to settle it"
        )
    return next(iter(found.values()), conventions.survey(header).zeropoint)
