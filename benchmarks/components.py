"""Colours and nuclei: python benchmarks/components.py [PART...]"""

import galsim
import numpy as np
from astropy.io import fits
from astropy.stats import mad_std
from reference import (
    GALAXIES,
    SEED,
    as_ccd,
    capped,
    coverages,
    galaxy_mocks,
    interval,
    main,
    mocks,
    nucleated,
    report,
    score,
)

import astrobnn


def _seeing(fwhm):
    psf = galsim.Moffat(3.5, fwhm=fwhm * galaxy_mocks.SCALE)
    return psf, psf.drawImage(nx=41, ny=41, scale=galaxy_mocks.SCALE).array


def three_bands(rng, fields=None, gradient=0.0):
    """One galaxy in g, r and z, with each band's own seeing and depth.

    Its size in g, and in z the other way, differs from that in r by this share, rms.
    """
    truth, images = galaxy_mocks.survey(rng)[3], {}
    y, x = rng.integers(150, 193), rng.integers(193)
    colours, snr = (
        {"g": rng.uniform(0.3, 0.9), "r": 0, "z": -rng.uniform(0.1, 0.6)},
        np.exp(rng.uniform(np.log(40), np.log(200))),
    )
    step = rng.normal(0, gradient) if gradient else 0
    for band, larger in zip("rgz", (0, step, -step), strict=True):
        psf, kernel = _seeing(rng.uniform(2.8, 5.5))
        shape = galaxy_mocks.draw(truth | {"r_eff": truth["r_eff"] * np.exp(larger)}, 64, psf)
        sky = (
            fields[band][y : y + 64, x : x + 64]
            if fields
            else rng.normal(0, rng.uniform(0.7, 2), (64, 64))
        )
        sigma = mad_std(sky)
        if band == "r":
            flux = snr * sigma / np.linalg.norm(shape)
        images[band] = as_ccd(
            flux * 10 ** (-0.4 * colours[band]) * shape + sky, np.full((64, 64), sigma), kernel
        )
    return {band: images[band] for band in "grz"}, truth | {
        "g-r": colours["g"],
        "r-z": -colours["z"],
    }


def colours():
    legacy = {
        band: fits.getdata(GALAXIES / "legacy_grz.fits", hdu)
        for band, hdu in zip("grz", (1, 3, 5), strict=True)
    }
    rows = []
    for name, fields, gradient in (
        ("White noise", None, 0),
        ("White noise", None, 0.08),
        ("Legacy Surveys sky", legacy, 0.08),
    ):
        rng = np.random.default_rng([SEED, 3])
        images, truths = zip(
            *(three_bands(rng, fields, gradient) for _ in range(capped(100))), strict=True
        )
        result = score(images, truths)
        singles = [
            score([each[band] for each in images[:40]], truths[:40]).records["r_eff"]
            for band in "grz"
        ]
        ratio = np.diff(result.records["r_eff"][:40, 4:]) / np.nanmin(
            [np.diff(single[:, 4:]) for single in singles], 0
        )
        bias = ", ".join(f"{result.table().loc[colour]['bias']:+.4f}" for colour in ("g-r", "r-z"))
        rows.append(
            {
                "Sky": name,
                "Gradient": f"{gradient:.0%}",
                **coverages(result, ("g-r", "r-z", "r_eff", "n")),
                "Bias of the colours": bias,
                "Size's width over the best band's": f"{np.nanmedian(ratio):.2f}",
            }
        )
    report("colours", rows)


def aperture():
    """The Legacy Surveys spiral's colours, beside photometry that uses no model."""
    from photutils.aperture import EllipticalAperture
    from scipy import signal

    path, psfs = GALAXIES / "legacy_grz.fits", GALAXIES / "legacy_grz_psf.fits"
    posterior = astrobnn.fit(path, bands=list("grz"), psf=psfs)
    p = {name: numbers[0] for name, numbers in posterior.percentiles().items()}
    region = EllipticalAperture(
        (p["x_0"], p["y_0"]),
        2 * p["r_eff_pix"],
        2 * p["r_eff_pix"] * (1 - p["ellip"]),
        theta=np.radians(p["theta"]),
    )
    images, magnitudes = {band: astrobnn.read(path, band=band, psf=psfs) for band in "grz"}, {}
    for band, image in images.items():
        # Convolved with the other two bands' PSFs, every band has the same one.
        matched = image.data - np.median(image.data[~posterior.mask])
        for other in images.keys() - {band}:
            matched = signal.fftconvolve(
                matched, images[other].psf / images[other].psf.sum(), "same"
            )
        magnitudes[band] = -2.5 * np.log10(region.do_photometry(matched)[0][0])
    report(
        "aperture",
        [
            {
                "Colour": f"{a}−{b}",
                "Fit": interval(posterior, f"{a}-{b}", 3),
                "Aperture": f"{magnitudes[a] - magnitudes[b]:.3f}",
                "r_half, over the second band's": "{:.3f} ± {:.3f}".format(
                    np.mean(
                        ratio := posterior.draws[f"r_half_{a}"] / posterior.draws[f"r_half_{b}"]
                    ),
                    ratio.std(),
                ),
                "Flags": ", ".join(sorted(posterior.flags)) or "none",
            }
            for a, b in ("gr", "rz")
        ],
    )


def nuclei():
    def make(rng):
        image, error, psf, truth = galaxy_mocks.survey(rng)
        star = galsim.InterpolatedImage(galsim.Image(psf, scale=1)).withFlux(
            10 ** (0.4 * (30 - truth["mag"])) * rng.uniform(0.005, 0.05)
        )
        offset = truth["x_0"] - 31.5, truth["y_0"] - 31.5
        return (
            image + star.drawImage(nx=64, ny=64, scale=1, offset=offset, method="no_pixel").array,
            error,
            psf,
            truth,
        )

    images, truths, rows = *mocks(make, 300, 4), []
    for name, count, keywords in (
        ("Default", 1000, {}),
        ("`nucleus=True`", 300, {"nucleus": True}),
        ("`nucleus=False`", 300, {"nucleus": False}),
    ):
        posteriors = astrobnn.fit_many(images[:count], **keywords)
        result = astrobnn.Calibration.of(zip(posteriors, truths, strict=False))
        share = nucleated(posteriors)
        rows.append(
            {
                "Fit": name,
                "Fits": len(posteriors),
                **coverages(result),
                "Given a nucleus": f"{share:.0%}",
            }
        )
    report("nuclei", rows)


if __name__ == "__main__":
    main(colours, aperture, nuclei)
