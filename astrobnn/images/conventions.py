"""The names that archives give to planes, cards, units and mask bits."""

#: What a plane holds, by the words in its name. Earlier kinds win: ``SCI_RMS`` is an error.
PLANES = {
    "other": "VAR_POISSON VAR_RNOISE VAR_FLAT CON CTX CONTEXT AREA SAMP TIME EXP EXPMAP NEXP SEG "
    "SEGMAP BKG BACKGROUND BACKGROUNDS SKY MODEL RESIDUAL WCSDVARR D2IMARR MASK_FRACTIONS "
    "NOISE_REALIZATIONS PHOTOMETRIC_SCALING WISEM1 WISEM2",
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
BAND_CARDS = "BAND", "FILTER", "FILTNAM1", "FPA.FILTER", "ESO INS FILT1 NAME"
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
#: Zero points whose names say that they are AB.
AB_CARDS = "ZPAB", "ZP_AB", "ABMAGZP"
#: Cards that name the magnitude system.
SYSTEM_CARDS = "PHOTSYS", "MAGSYS"
EXPOSURE_CARDS = "EXPTIME", "EXP_TIME"
#: The airmass, or its values at the start and at the end.
AIRMASS_CARDS = "AIRMASS", "AMSTART", "AMEND", "ESO TEL AIRM START", "ESO TEL AIRM END"
#: The level at which pixels saturate. DECam gives one for each amplifier.
SATURATION_CARDS = "SATURATE", "SATURATA", "SATURATB", "SATLEVEL", "SAT_LEVEL", "CELL.SATURATION"
#: A PSF's samples for each pixel of the detector.
OVERSAMPLING_CARDS = "OVERSAMP", "OVERSAMPLING"
#: The PSFs of an STPSF (WebbPSF) file, best first: finely sampled, with the detector's effects.
STPSF_PLANES = "OVERDIST", "OVERSAMP"
#: Where `astrobnn.cutout` records the (x, y) of a stamp's first pixel on the whole image.
CORNER_CARDS = "CUTOUT_X", "CUTOUT_Y"
#: Spellings of units that Astropy does not know.
UNITS = {
    "electrons": "electron", "e-": "electron", "e": "electron", "counts": "count", "cts": "count",
    "adus": "adu", "dn": "adu", "dns": "adu", "nanomaggies": "nanomaggy", "nmgy": "nanomaggy",
    "sec": "s", "s": "s", "second": "s", "jy": "Jy", "njy": "nJy", "ujy": "uJy", "pixel": "pix",
}  # fmt: skip
#: Named mask bits that do not make a pixel bad: they mark sources, or, as for nearly every pixel
#: of a deep coadd, that some exposure was clipped or ended there.
HARMLESS_BITS = frozenset([
    "DETECTED", "DETECTED_NEGATIVE", "DETECTION_EDGE", "NOT_DEBLENDED", "BRIGHT_OBJECT", "SOURCE",
    "CLIPPED", "CROSSTALK", "INEXACT_PSF", "REJECTED", "SENSOR_EDGE", "CELL_EDGE",
    "INJECTED", "INJECTED_CORE", "INJECTED_TEMPLATE", "INJECTED_CORE_TEMPLATE", "FAKE",
])  # fmt: skip
