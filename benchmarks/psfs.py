"""How wrong real PSFs are, and what that does to a fit: python benchmarks/psfs.py [PART...]"""

import galsim
import numpy as np
from astropy.stats import mad_std
from reference import DATA, beyond, coverages, flagged, main, report, score, shaped
from scipy import ndimage

import astrobnn

#: A star is measured on a stamp of this radius, if its peak is so many times the noise.
RADIUS, LEAST_PEAK = 10, 40
#: What is this much wider or narrower than the PSF, or this much more elongated, is no star.
UNLIKE = 0.15


def real_images():
    """Each survey's images, with the PSF that came with them if one did."""
    dwarfs = sorted((DATA / "hsc_dwarfs").glob("*_?.fits.gz"))
    return {
        "HSC, the pipeline's": [
            astrobnn.read(p, psf=str(p).replace(".fits", "_psf.fits")) for p in dwarfs
        ],
        "KiDS, one for each galaxy": [
            astrobnn.read(path) for path in sorted((DATA / "gama").glob("*_kids.fits"))
        ],
        "KiDS, one star for a field of 9 arcmin": [
            astrobnn.read(DATA / "fields" / f"kids_{band}.fits") for band in "gri"
        ],
    }


def moments(array):
    return galsim.Image(np.array(array, float), scale=1).FindAdaptiveMom(strict=False)


def compact_sources(image):
    """GalSim's adaptive moments of each bright peak that has no bad pixel near it."""
    data = image.data - np.median(image.data)
    bad = np.zeros(data.shape, bool) if image.mask is None else image.mask
    peaks = (data == ndimage.maximum_filter(data, 2 * RADIUS)) & (data > LEAST_PEAK * mad_std(data))
    for y, x in np.argwhere(peaks[RADIUS:-RADIUS, RADIUS:-RADIUS]):
        box = np.s_[y : y + 2 * RADIUS + 1, x : x + 2 * RADIUS + 1]
        if not bad[box].any() and not (found := moments(data[box])).error_message:
            yield found


def width_errors(image):
    """The log of each star's width over the PSF's. With no PSF, a sharp star stands for it."""
    sources = sorted(compact_sources(image), key=lambda source: source.moments_sigma)
    stated = getattr(image.psf, "samples", image.psf)
    psf = sources[len(sources) // 4] if stated is None else moments(stated)
    for source in sources:
        error = np.log(source.moments_sigma / psf.moments_sigma)
        if abs(error) < UNLIKE and (source.observed_shape - psf.observed_shape).e < UNLIKE:
            yield error


def real_stars():
    errors = {
        name: np.array([error for image in images for error in width_errors(image)])
        for name, images in real_images().items()
    }
    rows = [
        {
            "Survey and PSF": name,
            "Stars": len(found),
            "Median error of the width": f"{np.median(found):+.1%}",
            "68% are within": f"{np.percentile(np.abs(found), 68):.1%}",
        }
        for name, found in errors.items()
    ]
    report("real_stars", rows)


def wrong_psf():
    images, truths = shaped("wrong_psf", "white", 300)
    rows = []
    for name, error in ("`psf_error=0.05`", 0.05), ("Default", None), ("`psf_error=0`", 0):
        result = score(images, truths, psf_error=error)
        rows.append(
            {
                "Fit": name,
                "Fits": len(images),
                **coverages(result, ("r_eff", "n", "mag")),
                "Beyond 5σ: r_eff, n, either": beyond(result, ("r_eff", "n")),
                "Flagged": flagged(result),
            }
        )
    report("wrong_psf", rows)


if __name__ == "__main__":
    main(real_stars, wrong_psf)
