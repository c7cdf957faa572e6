"""What each survey's files mean, and do not say for themselves."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

#: As a card's expected start, this matches any value.
PRESENT = ("",)

# AB minus Vega, by band.
#: The WISE All-Sky Explanatory Supplement, IV.4.h.
WISE = {"1": 2.699, "2": 3.339, "3": 5.174, "4": 6.620}
WISE |= {f"W{band}": offset for band, offset in WISE.items()}
#: Blanton & Roweis (2007).
TWO_MASS = {"J": 0.91, "H": 1.39, "K": 1.85, "KS": 1.85}
#: Hewett et al. (2006).
WFCAM = {"Z": 0.528, "Y": 0.634, "J": 0.938, "H": 1.379, "K": 1.900}
#: González-Fernández et al. (2018).
VISTA = {"Z": 0.502, "Y": 0.600, "J": 0.916, "H": 1.366, "K": 1.827, "KS": 1.827}


@dataclass(frozen=True)
class Survey:
    """The conventions of a survey, or of a pipeline."""

    name: str
    #: Any of these cards, starting with one of its values, marks the survey.
    marks: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    #: How the names of its own mask planes end, and the bits there that make a pixel bad. In any
    #: other mask, such as one that a user drew, every value but zero does.
    mask_names: tuple[str, ...] = ()
    bad_bits: int = -1
    #: What its "weight" files hold.
    weight: str = "weight"
    #: The zero point, if no card or unit gives one.
    zeropoint: float | None = None
    #: The pixel, in arcsec, for which its cutout service gives fluxes, whatever the cutout's own.
    native_scale: float | None = None
    #: Its zero point cards that are for one count a second, though elsewhere they are not.
    per_second: tuple[str, ...] = ()
    #: Whether ``MAGZPT`` is for an airmass of one, with the extinction in ``EXTINCT``.
    at_zenith: bool = False
    #: Its zero point card that is in Vega magnitudes, and AB minus Vega for each band.
    vega_card: str = ""
    vega_offsets: Mapping[str, float] = field(default_factory=dict)
    #: Its zero point cards that cannot be used, and why.
    doubtful_cards: tuple[str, ...] = ()
    doubt: str = ""

    def mark(self, header: Any) -> str:
        """The card that shows a header to be this survey's, or an empty string."""
        for card, starts in self.marks.items():
            if card in header and str(header.get(card)).strip().upper().startswith(starts):
                return card
        return ""


SURVEYS = (
    # First, since it writes its own MAGZERO, whichever telescope's data it reduces.
    Survey(
        "the LSST pipeline",
        {"MAGZERO_RMS": PRESENT, "MAGZERO_NOBJ": PRESENT},
        per_second=("MAGZERO",),
    ),
    # DO_NOT_USE alone: the other bits describe pixels that the pipeline has mended.
    Survey("JWST", {"TELESCOP": ("JWST",)}, ("DQ",), 1),
    # Stable hot (16) and warm (64) pixels are corrected by the dark.
    Survey("HST", {"TELESCOP": ("HST",)}, ("DQ",), ~(16 | 64)),
    # INVALID alone: other bits mark detected objects, or pixels that were corrected.
    Survey(
        "Euclid", {"TELESCOP": ("EUCLID",), "MSK_FLAG_INVALID": PRESENT}, ("FLAG", "FLG", "DQ"), 1
    ),
    # Saturated, or bad in every exposure: bits 2 to 7 for g, r and z, and 14 and 15 for i.
    # The others outline stars and galaxies.
    Survey(
        "the Legacy Surveys",
        {"SURVEY": ("DECALS", "LEGACYSURVEY", "BASS", "MZLS"), "EXTNAME": ("MASKBITS",)},
        ("MASKBITS",),
        0b1100_0000_1111_1100,
        zeropoint=22.5,
        native_scale=0.262,
    ),
    Survey("Pan-STARRS", {"PSCAMERA": ("GPC",), "FPA.TELESCOPE": ("PS1",)}, weight="variance"),
    Survey(
        "unWISE",
        {"UNW_VER": PRESENT, "SURVEY": ("UNWISE",)},
        zeropoint=22.5,
        native_scale=2.75,
        vega_card="MAGZP",
        vega_offsets=WISE,
    ),
    Survey("WISE", {"TELESCOP": ("WISE", "NEOWISE")}, vega_card="MAGZP", vega_offsets=WISE),
    Survey(
        "2MASS",
        {"ORIGIN": ("2MASS",), "TELESCOP": ("2MASS",)},
        vega_card="MAGZP",
        vega_offsets=TWO_MASS,
    ),
    Survey(
        "UKIRT",
        {"TELESCOP": ("UKIRT",), "INSTRUME": ("WFCAM",)},
        at_zenith=True,
        vega_card="MAGZPT",
        vega_offsets=WFCAM,
    ),
    Survey(
        "VISTA",
        {"TELESCOP": ("VISTA", "ESO-VISTA"), "INSTRUME": ("VIRCAM",)},
        at_zenith=True,
        vega_card="MAGZPT",
        vega_offsets=VISTA,
    ),
    # The pipeline of those two, on another camera or on a chip that has lost its primary header.
    Survey("the CASU pipeline", {"MAGZRR": PRESENT}, at_zenith=True, vega_card="MAGZPT"),
    # Measured against the Legacy Surveys' calibration of the same chips.
    Survey(
        "NOIRLab's 90Prime and Mosaic-3",
        {"INSTRUME": ("90PRIME", "MOSAIC3", "MOSAIC-3")},
        doubtful_cards=("MAGZERO", "MAGZPT"),
        doubt="for 90Prime and Mosaic-3, that card is off by about 5 mag",
    ),
    # Without the cards that the pipeline writes beside its MAGZERO, a user may have added it.
    Survey(
        "the LSST pipeline's format",
        {"AR_HDU": PRESENT},
        doubtful_cards=("MAGZERO",),
        doubt="in the LSST pipeline's files it may be for one second, or for the whole exposure",
    ),
)
UNKNOWN = Survey("any other")


def survey(header: Any) -> Survey:
    """The survey of a header with upper-case keys."""
    return next((known for known in SURVEYS if known.mark(header)), UNKNOWN)
