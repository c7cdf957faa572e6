"""What a header says of an image: its WCS, pixel scale, unit, band and encoding."""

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
from astrobnn.images.coordinates import local_matrix
from astrobnn.images.psf import arcsec

#: Pixels whose sides differ by more than this factor are not square.
SQUARE = 1.02
#: No asinh pixel is larger: it would stand for 1e10 times the noise of the sky.
LARGEST_ASINH = 25
#: SIP's polynomials, and the lookup tables that HST's headers have beside them.
_DISTORTION = re.compile(r"[AB]P?_(ORDER|DMAX|\d+_\d+)|(CPDIS|CPERR|DP|D2IM\w*)\d(\..*)?|D2IM\w+")


class Cards:
    """A header, or any dict, with keys in upper case. Asking for a missing one is quick."""

    def __init__(self, meta: Mapping[Any, Any]) -> None:
        self.meta = meta
        self._keys = {str(key).upper().removeprefix("HIERARCH "): key for key in meta}

    def __contains__(self, name: str) -> bool:
        return name in self._keys

    def get(self, name: str, default: Any = None) -> Any:
        """A card's value."""
        return self.meta[self._keys[name]] if name in self._keys else default

    def comment(self, name: str) -> str:
        """A card's comment. A dict has none."""
        comments = getattr(self.meta, "comments", None)
        return comments[self._keys[name]] if comments is not None and name in self else ""


def cards(meta: Any) -> Cards:
    """`Cards`, made only once."""
    return meta if isinstance(meta, Cards) else Cards(meta)


def number(header: Any, *names: str) -> float | None:
    """The first of these cards that holds a finite number."""
    for name in names:
        if (stated := header.get(name)) is not None and not isinstance(stated, bool):
            try:
                if math.isfinite(value := float(getattr(stated, "value", stated))):
                    return value
            except (TypeError, ValueError):
                continue
    return None


def band_card(header: Cards) -> str:
    """The card that names the band, or an empty string."""
    # The Legacy Surveys' cutouts number their bands, even if there is only one.
    lone = () if "BAND1" in header else ("BAND0",)
    return next((card for card in (*conventions.BAND_CARDS, *lone) if card in header), "")


def band(meta: Any) -> str:
    """The band's short name: ``r`` for ``r DECam SDSS c0002`` or for ``r.00000``."""
    header = cards(meta)
    return re.split(r"[ .]", str(header.get(band_card(header), "")).strip())[0]


def celestial(wcs: Any, meta: Any, hdus: Any = None) -> Any:
    """The celestial WCS of an image, or else of its header, or None.

    SIP distortion counts only if ``CTYPE`` declares it: drizzling leaves its cards behind.
    """
    if wcs is None and "CTYPE1" in (header := cards(meta)):
        wcs = _parse_wcs(header, hdus)
    if not getattr(wcs, "has_celestial", False):
        return None
    if wcs.sip is not None and not wcs.wcs.ctype[0].endswith("-SIP"):
        wcs = wcs.deepcopy()
        wcs.sip = wcs.cpdis1 = wcs.cpdis2 = wcs.det2im1 = wcs.det2im2 = None
    return wcs if wcs.naxis == 2 else wcs.celestial


def _parse_wcs(header: Cards, hdus: Any) -> Any:
    from astropy.wcs import WCS

    meta: Any = header.meta
    if "A_ORDER" in header and not str(header.get("CTYPE1")).strip().endswith("-SIP"):
        meta = meta.copy()
        for key in {key for key in meta if _DISTORTION.fullmatch(str(key).upper())}:
            meta.pop(key, None)
    with caught_warnings():  # of dates and the like, which it mends
        try:
            return WCS(meta, hdus)
        except (ValueError, KeyError, MemoryError) as error:
            raise InputError(
                f"the header's WCS cannot be read: {error}. Mend or delete its cards"
            ) from error


def pixel_scale(
    wcs: Any, meta: Any, shape: tuple[int, ...] | None = None
) -> tuple[float | None, bool, dict[str, Any]]:
    """Arcseconds per pixel, whether the pixels are square, and the card that says so.

    With a distorted WCS, they are those at the centre of an image of this `shape`.
    """
    # A WCS that has no scale has steps of one degree.
    if wcs is not None and not math.isclose(np.hypot(*wcs.pixel_scale_matrix[0]), 1):
        matrix = local_matrix(wcs, shape or wcs.array_shape)
        long, short = 3600 * np.linalg.svd(matrix, compute_uv=False)
        return math.sqrt(long * short), long < SQUARE * short, {"CTYPE1": wcs.wcs.ctype[0]}
    header = cards(meta)
    card = next((card for card in conventions.SCALE_CARDS if card in header), "")
    stated = header.get(card)
    scale = arcsec(stated, card) if isinstance(stated, u.Quantity) else number(header, card)
    return (scale, True, {card: scale}) if scale and scale > 0 else (None, True, {})


def corner(header: Cards) -> tuple[int, int] | None:
    """The (x, y) of a cutout's first pixel on the image from which it came, if it is a cutout."""
    x, y = (number(header, card) for card in conventions.CORNER_CARDS)
    return None if x is None or y is None else (round(x), round(y))


def linear(pixels: np.ndarray, header: Any) -> np.ndarray:
    """Fluxes, from Pan-STARRS's asinh pixels. Any others, or those already decoded, are kept."""
    softening, offset = number(header, "BSOFTEN"), number(header, "BOFFSET")
    if softening is None or offset is None:
        return pixels
    if np.abs(pixels).max(where=np.isfinite(pixels), initial=0) > LARGEST_ASINH:
        return pixels
    return offset + 2 * softening * np.sinh(0.4 * math.log(10) * pixels)


def unit(meta: Any) -> u.UnitBase:
    """The unit in ``BUNIT``, or none if that cannot be parsed."""
    return _parse_unit(str(cards(meta).get("BUNIT") or "").strip())


@lru_cache
def _parse_unit(text: str) -> u.UnitBase:
    for spelling in (text, text.lower()):
        spelling = re.sub(
            r"\d\.?[eE][-+]?\d+|[A-Za-z]+(-(?!\d))?",  # so that the e of 1e-9 is no electron
            lambda word: conventions.UNITS.get(word[0].lower(), word[0]),
            spelling,
        )
        with caught_warnings():
            parsed = u.Unit(spelling, parse_strict="silent")
        if isinstance(parsed, u.UnitBase) and not isinstance(parsed, u.UnrecognizedUnit):
            return parsed
    return u.dimensionless_unscaled
