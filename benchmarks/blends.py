"""Neighbours, and bulges with discs: python benchmarks/blends.py [PART...]"""

from functools import partial

import numpy as np
from peers import bulge_disc_fit
from reference import (
    GALAXIES,
    TOTALS,
    beyond,
    core_seconds,
    coverages,
    flagged,
    galaxy_mocks,
    main,
    report,
    save,
    score,
    shaped,
)

import astrobnn

PARTS = "bulge_fraction", "r_eff_bulge", "r_eff_disc"
FIXED = {"components": "bulge_disc", "priors": {"n_bulge": 4}}
FREE = {"components": "bulge_disc"}


def median_error(result, name):
    """A fit that gave no value counts as infinitely wrong."""
    truth, median = result.records[name][:, [0, 3]].T
    return f"{np.median(np.nan_to_num(np.abs(median - truth), nan=np.inf)):.3f}"


def pairs():
    images, truths = shaped("pair", "white", 300)
    result = score(images, truths)
    row = {
        "Fits": len(images),
        **coverages(result, TOTALS),
        "Beyond 5σ: mag, r_half, either": beyond(result, TOTALS),
        "Median error: mag": median_error(result, "mag_total"),
        "Flagged": flagged(result),
    }
    report("pairs", [row])


def group():
    path = GALAXIES / "hst_group"
    image = astrobnn.read(f"{path}.fits.gz", error=f"{path}_rms.fits.gz", psf=f"{path}_psf.fits.gz")
    save(astrobnn.fit(image).plot_fit(), "group")


def bulges():
    rows = []
    for kind, label, keywords in (
        ("bulge_disc", "4", FIXED),
        ("bulge_disc", "free", FREE),
        ("spiral", "4", FIXED),
        ("spiral", "free", FREE),
    ):
        images, truths = shaped(kind, "white", 300 if kind == "bulge_disc" else 150)
        posteriors = astrobnn.fit_many(images, **keywords)
        result = astrobnn.Calibration.of(zip(posteriors, truths, strict=True))
        row = {"Mocks": f"`{kind}`", "n_bulge": label, "Fits": len(images)}
        if kind == "bulge_disc":
            row |= coverages(result, PARTS) | {
                "Median error: bulge_fraction": median_error(result, PARTS[0])
            }
        two = np.mean(
            [posterior.diagnostics.get("two_components", False) for posterior in posteriors]
        )
        row |= coverages(result, TOTALS) | {
            "Median error: mag": median_error(result, "mag_total"),
            "Two called for": f"{two:.0%}",
            "Flagged": flagged(result),
        }
        rows.append(row)
        print(row, flush=True)
    report("bulges", rows)


def bulge_cost():
    """Run it on one core, as with ``taskset -c 0``."""
    images, truths = shaped("bulge_disc", "white", 20)
    fits = []
    theirs = core_seconds(lambda image: fits.append(bulge_disc_fit(image)), images)
    fluxes = np.array(
        [[p[3] * galaxy_mocks.flux_per_intensity(*p[:3]) for p in fit] for fit in fits]
    )
    fractions = fluxes[:, 1] / fluxes.sum(1)
    errors = np.abs(np.subtract(fractions, [truth["bulge_fraction"] for truth in truths]))
    rows = []
    for label, keywords in ("4", FIXED), ("free", FREE):
        core_seconds(fit := partial(astrobnn.fit, **keywords), images)
        ours = core_seconds(fit, images)
        rows.append(
            {
                "n_bulge": label,
                "Fits": len(images),
                "Core-time": f"{ours:.2f} s",
                "Imfit point fit, with n_bulge 4": f"{theirs:.2f} s",
                "Ours over Imfit's": f"{ours / theirs:.3f}",
                "Imfit's median error: bulge_fraction": f"{np.median(errors):.3f}",
            }
        )
    report("bulge_cost", rows)


if __name__ == "__main__":
    main(pairs, group, bulges, bulge_cost)
