"""How archives name and scale things. This is the only place that knows of any survey."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

#: What a plane holds, by the words in its name. Earlier kinds win: ``SCI_RMS`` is an error.
PLANES = {
    "other": "VAR_POISSON VAR_RNOISE VAR_FLAT CON CTX CONTEXT AREA SAMP TIME EXP EXPMAP NEXP SEG "
    "SEGMAP "
    "BKG BACKGROUND SKY MODEL RESIDUAL WCSDVARR D2IMARR",
    "psf": "PSF PSFIMAGE",
    "inverse_variance": "INVVAR IVAR IVM INVERSE_VARIANCE",
    "variance": "VAR VARIANCE",
    "error": "ERR ERROR RMS SIGMA SIG UNCERT UNCERTAINTY NOISE STD STDDEV",
    "weight": "WGT WHT WEIGHT WEIGHTS WT WEI WTMAP",
    "mask": "MASK MSK DQ DQMASK FLAG FLAGS FLG BPM MASKBITS",
    "image": "SCI SCIENCE IMAGE IMG DATA BGSUB FLUX PRIMARY",
}
#: The cards that may hold that name, most telling first. NOIRLab's ``PRODTYPE`` comes last.
NAME_CARDS = "EXTTYPE", "EXTNAME", "IMAGETYP", "IMTYPE", "PRODTYPE"
#: What `astropy.nddata.CCDData.write` puts in ``UTYPE``.
UNCERTAINTY_TYPES = {
    "StdDevUncertainty": "error",
    "VarianceUncertainty": "variance",
    "InverseVariance": "inverse_variance",
}
#: The keywords of `astrobnn.read` that choose an image and its planes.
PLANE_KEYWORDS = "hdu", "band", "error", "weight", "mask"
BAND_CARDS = "BAND", "FILTER", "FILTNAM1", "FPA.FILTER"
#: Arcseconds per pixel, for an image with no WCS.
SCALE_CARDS = "PIXSCALE", "PIXSCAL1", "PIXSCAL", "PIXELSCL", "SECPIX", "SECPIX1", "PIXEL_SCALE"
#: The magnitude of a flux of one, in the image's own unit.
ZEROPOINT_CARDS = (
    "MAGZERO",
    "MAGZP",
    "MAGZEROP",
    "PHOTZP",
    "ZEROPT",
    "ZEROPNT",
    "ZEROPOINT",
    "ZPAB",
    "ZP_AB",
    "ABMAGZP",
    "ZP",
)
#: The same for one count a second, so the exposure time comes in.
RATE_ZEROPOINT_CARDS = "MAGZPT", "FPA.ZP"
#: Spellings of units that Astropy does not know.
UNITS = {
    "electrons": "electron", "e-": "electron", "e": "electron", "counts": "count", "cts": "count",
    "adus": "adu", "dn": "adu", "dns": "adu", "nanomaggies": "nanomaggy", "nmgy": "nanomaggy",
    "sec": "s", "s": "s", "second": "s", "jy": "Jy", "njy": "nJy", "ujy": "uJy", "pixel": "pix",
}  # fmt: skip
#: Mask planes, named by ``MP_*`` cards (HSC, Rubin), that do not make a pixel bad. In a deep
#: coadd nearly every pixel was interpolated, clipped or at a chip's edge in some exposure.
HARMLESS_PLANES = frozenset(
    [
        "DETECTED",
        "DETECTED_NEGATIVE",
        "NOT_DEBLENDED",
        "BRIGHT_OBJECT",
        "CLIPPED",
        "CROSSTALK",
        "INEXACT_PSF",
        "REJECTED",
        "SENSOR_EDGE",
        "CELL_EDGE",
        "INJECTED",
        "INJECTED_CORE",
        "FAKE",
    ]
)


@dataclass(frozen=True)
class Survey:
    """What a survey's files do not say for themselves."""

    name: str
    #: Any of these cards, starting with one of its values, marks the survey.
    marks: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    #: The name of its own mask plane, and the bits there that make a pixel bad. In any other
    #: mask, such as one that a user drew, every value but zero does.
    mask: tuple[str, int] = ("", -1)
    #: The zero point, if no card or unit gives one.
    zeropoint: float | None = None
    #: What its "weight" files hold.
    weight: str = "weight"


SURVEYS = (
    # DO_NOT_USE alone: the other bits describe pixels that the pipeline has mended.
    Survey("JWST", {"TELESCOP": ("JWST",)}, ("DQ", 1)),
    # Stable hot (16) and warm (64) pixels are corrected by the dark.
    Survey("HST", {"TELESCOP": ("HST",)}, ("DQ", ~(16 | 64))),
    # INVALID alone: other bits mark detected objects.
    Survey("Euclid", {"TELESCOP": ("EUCLID",)}, ("FLAG", 1)),
    # Bits 2 to 7 are saturated, or bad in every exposure. The others outline stars and galaxies.
    Survey(
        "Legacy Surveys",
        {"SURVEY": ("DECALS", "LEGACYSURVEY", "BASS", "MZLS")},
        ("MASKBITS", 0b1111_1100),
        22.5,
    ),
    Survey("Pan-STARRS", {"PSCAMERA": ("GPC",), "FPA.TELESCOPE": ("PS1",)}, weight="variance"),
)


def survey(header: Any) -> Survey:
    """The survey of a header with upper-case keys."""
    for known in SURVEYS:
        if any(
            str(header.get(card, "")).upper().startswith(starts)
            for card, starts in known.marks.items()
        ):
            return known
    return Survey("any other")
