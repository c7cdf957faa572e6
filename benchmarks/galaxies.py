"""Accuracy and calibration of the lsbg task: python benchmarks/galaxies.py [PART...]"""

import galsim
import numpy as np
from astropy.io import fits
from matplotlib import pyplot
from reference import (
    GALAXIES,
    MAIN,
    PLAIN,
    coverages,
    flagged,
    galaxy_mocks,
    ic3478,
    interval,
    main,
    mocks,
    nucleated,
    report,
    save,
    score,
    survey,
)

import astrobnn
from astrobnn.plugins.lsbg import Lsbg
from astrobnn.plugins.lsbg.simulator import blank


def render(values, kernel):
    """The lsbg task's model on a 64² stamp."""
    observation = blank((64, 64), astrobnn.PSF(kernel))
    return astrobnn.model_images(Lsbg().scene(observation), values, observation)[0]


def renderer():
    rng, worst = np.random.default_rng(0), np.zeros(2)
    accuracy = galsim.GSParams(maximum_fft_size=16384, folding_threshold=1e-3, maxk_threshold=1e-4)
    for n in (0.3, 0.5, 1, 2, 4, 6):
        for radius in (1, 2, 5, 12):
            q, theta, (dx, dy) = (
                rng.uniform(0.15, 1),
                rng.uniform(0, 180),
                rng.uniform(-0.5, 0.5, 2),
            )
            psf = galsim.Moffat(3.5, fwhm=rng.uniform(3, 5)).shear(
                e=0.1, beta=rng.uniform(0, 3) * galsim.radians
            )
            galaxy = galsim.Sersic(n, half_light_radius=radius * q**0.5).shear(
                q=q, beta=theta * galsim.degrees
            )
            expected = (
                galsim.Convolve(galaxy, psf, gsparams=accuracy)
                .drawImage(nx=64, ny=64, scale=1, offset=(dx, dy))
                .array
            )
            values = {
                "x_0": 31.5 + dx,
                "y_0": 31.5 + dy,
                "r_eff_pix": radius,
                "n": n,
                "ellip": 1 - q,
                "theta": theta,
                "flux": 1,
            }
            found = render(values, psf.drawImage(nx=61, ny=61, scale=1, dtype=float).array)
            worst = np.maximum(
                worst,
                [
                    abs(found.sum() / expected.sum() - 1),
                    np.abs(found - expected).max() / expected.max(),
                ],
            )
    report(
        "renderer",
        [
            {
                "Worst error in flux": f"{worst[0]:.2%}",
                "Worst error in a pixel, over the peak": f"{worst[1]:.2%}",
            }
        ],
    )


def real():
    legacy = astrobnn.read(
        GALAXIES / "legacy_grz.fits", band="r", psf=GALAXIES / "legacy_grz_psf.fits"
    )
    cases = {
        "IC 3478, SDSS": (
            astrobnn.fit(ic3478(), priors={"sky": 0}, **PLAIN),
            "Imfit: 59.52, 2.481, 0.228",
        ),
        "A spiral, Legacy Surveys r": (astrobnn.fit(legacy), "pysersic: 6.67, 0.80, 0.285"),
        "An LSBG, HSC i": (
            astrobnn.fit(GALAXIES / "hsc_lsbg.fits"),
            "Imfit: 37.2 to 40.8, 1.00 to 1.09, 0.27",
        ),
    }
    figure, axes = pyplot.subplots(3, 3, figsize=(13, 10.5), layout="constrained")
    rows = []
    for row, (name, (posterior, published)) in zip(axes, cases.items(), strict=True):
        posterior.plot_fit(row)
        found = {
            key: interval(posterior, key, digits)
            for key, digits in (("r_eff_pix", 2), ("n", 3), ("ellip", 3))
        }
        rows.append(
            {
                "Galaxy": name,
                **found,
                "Published": published,
                "Flags": ", ".join(posterior.flags) or "none",
            }
        )
    save(figure, "real_galaxies")
    report("real_galaxies", rows)


def widths(result, other):
    """For each main parameter, the median ratio of the intervals' widths."""
    count = len(other.flags)
    return {
        n: np.nanmedian(np.diff(result.records[n][:count, 4:]) / np.diff(other.records[n][:, 4:]))
        for n in MAIN
    }


def white():
    rows = []
    for size in (64, 128):
        images, truths = survey(1000, size)
        posteriors = astrobnn.fit_many(images)
        result = astrobnn.Calibration.of(zip(posteriors, truths, strict=True))
        plain = score(images[:300], truths[:300], **PLAIN)
        alone = score(images, truths, refine=False, mask_neighbors=False)
        ratios = ", ".join(f"{ratio:.2f}" for ratio in widths(result, plain).values())
        more = {
            f"Width over plain: {', '.join(MAIN)}": ratios,
            "Given a nucleus": f"{nucleated(posteriors):.1%}",
        }
        rows.append(
            {"Fit": f"Default, {size}²", **coverages(result), "Flagged": flagged(result), **more}
        )
        rows.append(
            {"Fit": f"Network alone, {size}²", **coverages(alone), "Flagged": flagged(alone)}
        )
        if size == 64:
            save(result.plot(MAIN), "calibration")
    report("white_noise", rows)


def injected():
    legacy, hst = (
        fits.getdata(GALAXIES / "legacy_grz.fits", 3),
        fits.getdata(GALAXIES / "hst_group.fits.gz"),
    )
    skies = {
        "DES (`injected`)": (galaxy_mocks.injected, 1000),
        "HSC (`deep`)": (galaxy_mocks.deep, 1000),
        "Legacy Surveys r, not tuned on": (
            lambda rng: galaxy_mocks.injected(rng, 64, legacy[150:]),
            200,
        ),
        "HST WFC3, not tuned on": (
            lambda rng: galaxy_mocks.injected(
                rng, 64, hst[:, :80] if rng.integers(2) else hst[125:]
            ),
            200,
        ),
    }
    rows = []
    for stream, (name, (make, count)) in enumerate(skies.items()):
        images, truths = mocks(make, count, stream)
        result, rng, twins = score(images, truths), np.random.default_rng(0), []
        for image, truth in zip(images[:120], truths, strict=False):
            values = truth | {
                "r_eff_pix": truth["r_eff"] / galaxy_mocks.SCALE,
                "flux": 10 ** (0.4 * (30 - truth["mag"])),
            }
            twins.append(image.copy())
            twins[-1].data = rng.normal(render(values, image.psf), image.uncertainty.array)
        beyond = np.mean(~(np.abs([result.errors(n) for n in MAIN]) <= 5), 1)
        any_beyond = np.mean((~(np.abs([result.errors(n) for n in MAIN]) <= 5)).any(0))
        more = {
            "Beyond 5σ: worst, any": f"{beyond.max():.1%}, {any_beyond:.1%}",
            "Flagged": flagged(result),
        }
        ratio = max(widths(result, score(twins, truths[:120], **PLAIN)).values())
        rows.append(
            {
                "Sky": name,
                "Fits": len(images),
                **coverages(result),
                **more,
                "Width over white": f"{ratio:.2f}",
            }
        )
    report("real_sky", rows)


def limits():
    """Coverage and bias by signal-to-noise, and by how far the galaxy overfills its stamp."""

    def make(rng, snr, radius):
        _, error, psf, truth = galaxy_mocks.survey(rng)
        truth["r_eff"] = radius * galaxy_mocks.SCALE if radius else truth["r_eff"]
        seeing = galsim.InterpolatedImage(galsim.Image(psf, scale=galaxy_mocks.SCALE)).withFlux(1)
        shape = galaxy_mocks.draw(
            truth | {"n": max(truth["n"], 0.5)},
            64,
            galsim.Convolve(seeing, galsim.Deconvolve(galsim.Pixel(galaxy_mocks.SCALE))),
        )
        flux = snr * error[0, 0] / np.linalg.norm(shape)
        return (
            rng.normal(flux * shape, error),
            error,
            psf,
            truth | {"n": max(truth["n"], 0.5), "mag": 30 - 2.5 * np.log10(flux)},
        )

    figure, axes = pyplot.subplots(
        3, 2, figsize=(10, 8), layout="constrained", sharex="col", sharey="row"
    )
    panels = {
        "Matched-filter S/N": [(snr, 0) for snr in (10, 20, 40, 160, 640)],
        "r_eff in pixels, on a 64² stamp at S/N 200": [(200, r) for r in (16, 24, 40, 64)],
    }
    for side, (column, (title, cases)) in enumerate(zip(axes.T, panels.items(), strict=True)):
        results = [
            score(*mocks(lambda rng, case=case: make(rng, *case), 120, 10 + sum(case)))
            for case in cases
        ]
        x = [case[side] for case in cases]
        for name in MAIN:
            column[0].plot(x, [result.coverage(name, 0.68) for result in results], "o-", label=name)
            column[1].plot(x, [np.nanmedian(result.errors(name)) for result in results], "o-")
        column[2].plot(
            x, [np.mean([bool(flags) for flags in result.flags]) for result in results], "ko-"
        )
        column[0].axhspan(0.68 - 0.085, 0.68 + 0.085, color="0.9")
        column[1].axhline(0, color="0.7")
        column[2].set(xlabel=title, xscale="log", xticks=x, xticklabels=x)
        column[2].minorticks_off()
    for ax, name in zip(
        axes[:, 0], ("Coverage of 68% intervals", "Median bias [σ]", "Share flagged"), strict=True
    ):
        ax.set_ylabel(name)
    axes[0, 0].legend(ncols=4)
    save(figure, "limits")


if __name__ == "__main__":
    main(renderer, real, white, injected, limits)
