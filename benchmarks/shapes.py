"""Galaxies that are not one Sérsic profile: python benchmarks/shapes.py [PART...]"""

import os
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from multiprocessing import get_context

import numpy as np
from matplotlib import pyplot
from peers import point_fit
from reference import (
    DATA,
    PLAIN,
    SIZE,
    SKIES,
    TOTALS,
    beyond,
    core_seconds,
    coverages,
    flagged,
    galaxy_mocks,
    ic3478,
    interval,
    main,
    mocks,
    report,
    save,
    shaped,
    shaped_mocks,
    survey,
)

import astrobnn

SETS = "irregular", "spiral", "real", "bulge_disc"
#: The magnitude and r_half (arcsec) of a flexible fit in KiDS r, from the data's README.
FLEXIBLE = {
    "G266033": (16.74, 1.90),
    "G266662": (15.82, 3.02),
    "G267199": (16.85, 3.08),
    "G267489": (16.67, 3.69),
    "G267525": (18.12, 1.86),
}
DWARFS = "J020951", "J023307", "J090848", "J095807", "J100013", "J101513"
#: In pixels, from the data's README.
IC3478_IMFIT_R_EFF = 59.52
PLOTTED = "G266662, KiDS r", "G267489, KiDS r", "J090848, HSC i"


def median_errors(magnitudes, radii, truths):
    """A fit that gave no value counts as infinitely wrong."""
    true = {name: np.array([truth[name] for truth in truths]) for name in TOTALS}
    errors = np.abs([magnitudes - true["mag_total"], radii / true["r_half"] - 1])
    magnitude, radius = np.median(np.where(np.isnan(errors), np.inf, errors), 1)
    return {"Median error: mag": f"{magnitude:.3f}", "Median error: r_half": f"{radius:.1%}"}


def masked_light(posterior):
    return posterior.diagnostics.get("masked_light", np.nan)


def structured():
    rows = []
    for sky in SKIES:
        for kind in SETS:
            images, truths = shaped(kind, sky, 300)
            posteriors = astrobnn.fit_many(images)
            result = astrobnn.Calibration.of(zip(posteriors, truths, strict=True))
            rows.append(
                {
                    "Mocks": f"`{kind}`",
                    "Sky": sky,
                    "Fits": len(images),
                    **coverages(result, TOTALS),
                    "Beyond 5σ: mag, r_half, either": beyond(result, TOTALS),
                    **median_errors(*(result.records[name][:, 3] for name in TOTALS), truths),
                    "Flagged": flagged(result),
                    "Masked light": f"{np.nanmean([masked_light(p) for p in posteriors]):.1%}",
                }
            )
            print(rows[-1], flush=True)
    report("shaped", rows)


def imfit_totals(image):
    """The total magnitude and the circular half-light radius of Imfit's Sérsic profile."""
    _, _, _, ellip, n, intensity, r_eff, _ = point_fit(image, 1)
    flux = intensity * galaxy_mocks.flux_per_intensity(r_eff, n, ellip)
    shape = {"r_eff": r_eff * galaxy_mocks.SCALE, "n": n, "ellip": ellip}
    return galaxy_mocks.ZEROPOINT - 2.5 * np.log10(flux), shaped_mocks.plain_truth(shape)["r_half"]


def shaped_imfit():
    rows = []
    with ProcessPoolExecutor(2, get_context("spawn")) as pool:
        for kind in SETS:
            images, truths = shaped(kind, "white", 100)
            found = np.transpose(list(pool.map(imfit_totals, images)))
            rows.append(
                {"Mocks": f"`{kind}`", "Fits": len(images), **median_errors(*found, truths)}
            )
    report("shaped_imfit", rows)


def on_a_smaller_stamp(image, whole):
    """How far the totals move on the central two thirds of an image, in flux and in radius."""
    shape = np.array(image.shape)
    part = astrobnn.fit(astrobnn.cutout(image, (shape[::-1] - 1) / 2, np.round(2 * shape / 3)))
    changes = {}
    for name in TOTALS:
        first, second = whole.percentiles()[name], part.percentiles()[name]
        shift, sigma = second[0] - first[0], np.hypot(np.ptp(first), np.ptp(second)) / 2
        share = 10 ** (-0.4 * shift) - 1 if name == "mag_total" else shift / first[0]
        changes[f"Smaller stamp: {name}"] = f"{abs(shift) / sigma:.1f}σ, {abs(share):.1%}"
    return changes


def real_images():
    """Each galaxy's name, image and published values."""
    for name, published in FLEXIBLE.items():
        image = astrobnn.read(DATA / "gama" / f"{name}_kids.fits")
        yield f"{name}, KiDS r", image, "Flexible fit: {:.2f}, {:.2f}″".format(*published)
    for name in DWARFS:
        path, psf = (DATA / "hsc_dwarfs" / f"{name}_i{end}.fits.gz" for end in ("", "_psf"))
        yield f"{name}, HSC i", astrobnn.read(path, psf=psf), ""


def real_row(name, posterior, published):
    return {
        "Galaxy": name,
        **{key: interval(posterior, key, 3) for key in TOTALS if key in posterior.draws},
        "r_eff_pix": interval(posterior, "r_eff_pix"),
        "Published": published,
        "Flags": ", ".join(sorted(posterior.flags)) or "none",
        "Masked light": f"{masked_light(posterior):.1%}",
    }


def real_sizes():
    figure, axes = pyplot.subplots(len(PLOTTED), 3, figsize=(13, 12), layout="constrained")
    rows = []
    for name, image, published in real_images():
        posterior = astrobnn.fit(image)
        rows.append(real_row(name, posterior, published) | on_a_smaller_stamp(image, posterior))
        if name in PLOTTED:
            posterior.plot_fit(row := axes[PLOTTED.index(name)])
            row[0].set_title(name)
    published = f"Imfit: r_eff_pix {IC3478_IMFIT_R_EFF}"
    rows.append(real_row("IC 3478, SDSS r", astrobnn.fit(ic3478()), published))
    save(figure, "real_sizes")
    report("real_sizes", rows)


def costs(images, settings):
    """Imfit's time, and ours with each of some settings, once its programs are compiled."""
    ours = {}
    for name, keywords in settings.items():
        core_seconds(fit := partial(astrobnn.fit, **keywords), images)
        ours[name] = core_seconds(fit, images)
    return core_seconds(partial(point_fit, threads=1), images), ours


def cost():
    default = {"Default": {}}
    cases = {
        "`survey`, 64²": (survey(40)[0], default | {"Plain": PLAIN}),
        "`deep`, 64²": (mocks(galaxy_mocks.deep, 40)[0], default),
        f"`spiral`, {SIZE}²": (shaped("spiral", "white", 8)[0], default),
        f"`pair`, {SIZE}²": (shaped("pair", "white", 20)[0], default),
    }
    # JAX takes its number of threads from the cores that a process has when it first computes.
    one_core, rows = (0, {min(os.sched_getaffinity(0))}), []
    with ProcessPoolExecutor(1, get_context("spawn"), os.sched_setaffinity, one_core) as pool:
        for name, (images, settings) in cases.items():
            theirs, ours = pool.submit(costs, images, settings).result()
            rows += [
                {
                    "Mocks": name,
                    "Fits": len(images),
                    "Settings": label,
                    "Core-time": f"{1e3 * seconds:.0f} ms",
                    "Imfit point fit": f"{1e3 * theirs:.0f} ms",
                    "Ours over Imfit's": f"{seconds / theirs:.2f}",
                }
                for label, seconds in ours.items()
            ]
    report("cost", rows)


if __name__ == "__main__":
    main(structured, shaped_imfit, real_sizes, cost)
