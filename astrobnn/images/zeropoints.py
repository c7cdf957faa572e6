"""The AB zero point of an image, from its unit or its cards, where their meaning is known."""

from __future__ import annotations

import math
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any

from astropy import units as u

from astrobnn.errors import InputError
from astrobnn.images import conventions, headers
from astrobnn.images.surveys import Survey, survey

#: Zero points that differ by more than this, in magnitudes, disagree.
AGREEMENT = 0.02
#: AB = -2.5 log10(f_lambda * wavelength²) + this, in erg/s/cm²/Å and Å.
AB_OF_FLAM = -2.408
_AB = 3631 * u.Jy
_CARDS = *conventions.ZEROPOINT_CARDS, *conventions.RATE_ZEROPOINT_CARDS, "FLUXMAG0", "PHOTFLAM"


@dataclass(frozen=True)
class Zeropoint:
    """The AB magnitude of a flux of one, with the cards that gave it; or why there is none."""

    value: float | None
    cards: Mapping[str, Any] = field(default_factory=dict)
    notes: tuple[str, ...] = ()


class _Doubt(Exception):
    """What a card means for these pixels is not known. The message says why."""


def zeropoint(meta: Any, unit: u.UnitBase, scale: float | None, band: str = "") -> Zeropoint:
    """Read every source of a zero point. `band` stands in if the header names none."""
    header = headers.cards(meta)
    known, found, doubts = survey(header), {}, []
    for source in _sources(header, unit, known):
        reading = _Reading(header, unit, scale, band, known)
        try:
            found[source] = Zeropoint(reading.of(source), reading.used)
        except _Doubt as doubt:
            doubts.append(f"The zero point from {source} was not used: {doubt}.")
    values = {source: each.value or 0.0 for source, each in found.items()}
    if values and max(values.values()) - min(values.values()) > AGREEMENT:
        listing = ", ".join(f"{value:.3f} from {source}" for source, value in values.items())
        raise InputError(
            f"the header's zero points disagree: {listing}. Pass zeropoint= to settle it"
        )
    return next(iter(found.values()), Zeropoint(None, notes=tuple(doubts)))


def _sources(header: headers.Cards, unit: u.UnitBase, known: Survey) -> list[str]:
    """The cards that may give a zero point, or else the survey's name if it has a standard one."""
    if _is_physical(unit):
        # The pixels have been converted, and cards left over from before that no longer apply.
        return ["BUNIT"]
    # Zero is a placeholder, except where KiDS states it.
    stated = [
        card
        for card in _CARDS
        if card in header
        and (value := headers.number(header, card)) is not None
        and (value or card == "PHOTZP")
    ]
    if "PHOTZP" in stated and "PHOTSYS" in header:
        return ["PHOTZP"]  # ESO's standard for released data, which supersedes the pipeline's cards
    return stated or ([known.name] if known.zeropoint else [])


@lru_cache
def _is_physical(unit: u.UnitBase) -> bool:
    """Whether a unit is one of energy, or of maggies, and not of a detector's counts."""
    return bool({u.kg, u.mgy} & set(unit.decompose().bases))


@lru_cache
def _unit_zeropoint(unit: u.UnitBase) -> tuple[float, bool, bool] | None:
    """A flux density's zero point, and whether it is for a square arcsecond, and in maggies."""
    for per, surface in ((u.one, False), (u.pix, False), (u.arcsec**2, True)):
        for standard, maggies in ((_AB, False), (1 * u.mgy, True)):
            if (unit * per).is_equivalent(standard.unit):
                return -2.5 * math.log10((unit * per / standard).to_value("")), surface, maggies
    return None


@dataclass
class _Reading:
    """The conversion of one source to an AB zero point, which notes the cards that it uses."""

    header: headers.Cards
    unit: u.UnitBase
    scale: float | None
    band: str
    survey: Survey
    used: dict[str, Any] = field(default_factory=dict)

    def of(self, source: str) -> float:
        """The zero point that a card or the survey's standard gives."""
        if mark := self.survey.mark(self.header):
            self.used[mark] = self.header.get(mark)
        if source == "BUNIT":
            return self._of_unit()
        if source == self.survey.name and self.survey.zeropoint:
            return self.survey.zeropoint + self._to_ab(self.survey.vega_card) + self._rebinning()
        if source in self.survey.doubtful_cards:
            raise _Doubt(self.survey.doubt)
        if source == "PHOTFLAM":
            return self._of_photflam()
        if source == "FLUXMAG0":
            return 2.5 * math.log10(self._positive("FLUXMAG0"))
        value = self._number(source) or 0.0
        if source == "MAGZEROP" and not self._is_rate:
            raise _Doubt("it seems to be for one second in Euclid's frames, but that is not sure")
        if source in (*conventions.RATE_ZEROPOINT_CARDS, *self.survey.per_second):
            value += self._exposure() - self._extinction()
        return value + self._to_ab(source)

    def _number(self, card: str) -> float | None:
        if (value := headers.number(self.header, card)) is not None:
            self.used[card] = value
        return value

    def _positive(self, *cards: str) -> float:
        for card in cards:
            if (value := headers.number(self.header, card)) and value > 0:
                self.used[card] = value
                return value
        raise _Doubt(f"it needs a positive {' or '.join(cards)}")

    @property
    def _is_rate(self) -> bool:
        return (u.s, -1) in zip(self.unit.bases, self.unit.powers, strict=True)

    def _of_unit(self) -> float:
        self.used["BUNIT"] = str(self.unit)
        if (implied := _unit_zeropoint(self.unit)) is None:
            raise _Doubt(f"{self.unit} is not a flux per unit of frequency, in a pixel or an area")
        value, surface, maggies = implied
        if surface:
            return value - 5 * math.log10(self._pixel())
        if maggies:  # which are relative to the survey's own standard
            value += self._to_ab(self.survey.vega_card)
        return value + (self._rebinning() if "BANDS" in self.header else 0)

    def _of_photflam(self) -> float:
        if not self.unit.bases:
            raise _Doubt("no BUNIT says whether the pixels are counts or counts per second")
        density = self._positive("PHOTFLAM") * self._positive("PHOTPLAM") ** 2
        return -2.5 * math.log10(density) + AB_OF_FLAM + self._exposure()

    def _pixel(self) -> float:
        if self.scale is None:
            raise _Doubt("it depends on the pixel scale, which is not known")
        return self.scale

    def _exposure(self) -> float:
        """What a zero point for one count a second gains from the exposure time."""
        if self._is_rate:
            self.used["BUNIT"] = str(self.unit)
            return 0.0
        return 2.5 * math.log10(self._positive(*conventions.EXPOSURE_CARDS))

    def _extinction(self) -> float:
        """The light that is lost away from the zenith, where the zero point leaves that out."""
        if not self.survey.at_zenith or not (per_airmass := self._number("EXTINCT")):
            return 0.0
        stated = [value for card in conventions.AIRMASS_CARDS if (value := self._number(card))]
        return per_airmass * (sum(stated) / len(stated) - 1) if stated else 0.0

    def _rebinning(self) -> float:
        """The change when a cutout service averages its native pixels into others."""
        # Only the service writes BANDS. Without it or a scale, nothing suggests other pixels.
        if self.survey.native_scale is None or (self.scale is None and "BANDS" not in self.header):
            return 0.0
        return round(-5 * math.log10(self._pixel() / self.survey.native_scale), 6)

    def _system(self, card: str) -> str:
        """The magnitude system of a card: as the header states it, or else as the survey's is."""
        if card in conventions.AB_CARDS:
            return "AB"
        for name in conventions.SYSTEM_CARDS:
            if stated := re.match(r"AB|VEGA|ST", str(self.header.get(name, "")).strip().upper()):
                self.used[name] = self.header.get(name)
                return stated[0]
        mentioned = set(re.findall(r"\b(AB|VEGA)(?:MAG)?\b", self.header.comment(card).upper()))
        if len(mentioned) == 1:
            return mentioned.pop()
        if self.survey.vega_card and card != self.survey.vega_card:
            raise _Doubt(f"{self.survey.name} uses Vega, and no PHOTSYS says what this card is in")
        return "VEGA" if self.survey.vega_card else "AB"

    def _to_ab(self, card: str) -> float:
        """AB minus the magnitudes of a card."""
        if (system := self._system(card)) == "AB":
            return 0.0
        band = headers.band(self.header) or self.band
        if system != "VEGA" or band.upper() not in self.survey.vega_offsets:
            which = f"the band {band}" if band else "a band that the header does not name"
            raise _Doubt(f"it is in {system} magnitudes, with no known offset to AB for {which}")
        if name := headers.band_card(self.header):
            self.used[name] = self.header.get(name)
        return self.survey.vega_offsets[band.upper()]
