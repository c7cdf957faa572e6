"""The lens likelihood on real lenses and on mocks: python benchmarks/lens_fits.py [PART...]

Every fit runs in this process, on one core. A failed fit counts as a miss.
"""

import math
import resource
import time

import numpy as np
from astropy.io import fits
from astropy.table import Table
from matplotlib import pyplot
from reference import CACHE, DATA, SEED, _module, as_ccd, capped, interval, main, report, save

import astrobnn
from astrobnn.plugins import lens

untidy = _module("untidy_lenses")
SMOOTH = "einstein_radius", "slope", "q"
NO_FIELD = -12, 5
#: Where the subhalo of J0946+1006 is from the lens, in arcsec along this image's axes.
KNOWN_SUBHALO = 0.65, -1.04


def fit_all(images, **keywords):
    return astrobnn.fit_many(images, "lens", workers=1, **keywords)


def median(post, name):
    return post.percentiles()[name][0]


def untidy_mocks(count, effects, field=None):
    rng = np.random.default_rng(SEED)
    made = [untidy.mock(rng, effects, field) for _ in range(capped(count))]
    return [as_ccd(*mock[:3], mock[3]["scale"]) for mock in made], [mock[3] for mock in made]


def contact_sheets(names, posts):
    """The arcs, their model and the residual of each lens, in the cache folder, to be looked at."""
    for start in range(0, len(posts), 32):
        figure, axes = pyplot.subplots(8, 12, figsize=(19, 13.5), layout="constrained")
        for ax in axes.flat:
            ax.axis("off")
        for row, name, post in zip(axes.reshape(-1, 3), names[start:], posts[start:], strict=False):
            row[0].set_title(" ".join([name, *post.flags]), fontsize=8, loc="left").set_in_layout(
                False
            )
            if post.draws:
                a = post.arrays
                noise, hidden = np.median(a["sigma"]), np.where(a["mask"], np.nan, 1)
                top = max(np.arcsinh(a["arcs"].max() / noise / 2), 2)
                for ax, image in zip(
                    row, (hidden * (a["data"] - a["lens_light"]), a["arcs"]), strict=False
                ):
                    ax.imshow(
                        np.arcsinh(image / noise / 2), "gray", vmin=-1, vmax=top, origin="lower"
                    )
                residual = hidden * (a["data"] - a["model"]) / a["sigma"]
                row[2].imshow(residual, "RdBu_r", vmin=-5, vmax=5, origin="lower")
        figure.savefig(CACHE / f"lens_sheet_{start // 32}.png", dpi=100)
        pyplot.close(figure)


def other_telescopes():
    with fits.open(DATA / "lenses" / "euclid_q1.fits") as hdus:
        euclid = as_ccd(*(hdus[f"VIS_{plane}"].data for plane in ("BGSUB", "RMS", "PSF")), 0.1)
    rings = {
        f"JWST ring, {band}": DATA / "lenses" / f"cosmos_web_ring_{band}.fits"
        for band in ("F150W", "F277W")
    }
    return {"Euclid Q1, VIS": euclid, **rings}


def real():
    slacs = Table.read(DATA / "tables" / "slacs_models.csv")
    more = Table.read(DATA / "more_lenses" / "models.csv")
    models = [*slacs, *more]
    files = [DATA / "slacs" / f"{name}.fits" for name in slacs["name"]]
    posts = fit_all(files + [DATA / "more_lenses" / name for name in more["file"]])
    off = np.abs(
        [
            median(p, "einstein_radius") / m["theta_E"] - 1
            for p, m in zip(posts, models, strict=True)
        ]
    )
    slopes = np.array([median(p, "slope") - m["gamma"] for p, m in zip(posts, models, strict=True)])
    flagged = np.array([bool(post.flags) for post in posts])
    far, offsets = ~(off < 0.1), (np.nanmean(slopes), np.nanmean(np.abs(slopes)))
    summary = {
        "Lenses": len(posts),
        "Einstein radius within 5%": np.sum(off < 0.05),
        "Median difference": f"{np.nanmedian(off):.1%}",
        "Off by over 10%, and of those unflagged": f"{far.sum()}, {np.sum(far & ~flagged)}",
        "Flagged": flagged.sum(),
        "Slope less the published: mean, mean size": "{:+.2f}, {:.2f}".format(*offsets),
    }
    report("lens_real", [summary])
    rows = [
        {
            "Lens": model["name"],
            "Einstein radius": interval(post, "einstein_radius", 3),
            "Published": f"{model['theta_E']:.3f}",
            "Slope": interval(post, "slope"),
            "Published slope": f"{model['gamma']:.2f} ± {model['gamma_error']:.2f}",
            "ln B of a field": f"{post.diagnostics['log_bayes_factor']:.0f}",
            "Strongest subhalo, σ": f"{post.diagnostics['subhalo_significance']:.1f}",
            "Flags": ", ".join(sorted(post.flags)),
        }
        for post, model in zip(posts, models, strict=True)
    ]
    report("lens_real_each", rows)

    images = other_telescopes()
    others = fit_all(images.values())
    rows = [
        {
            "Lens": name,
            "Einstein radius": interval(post, "einstein_radius", 3),
            "χ² a pixel on the ring": f"{post.diagnostics['ring_chi2']:.2f}",
            "Noise over the stated": f"{post.diagnostics['noise_level']:.2f}",
            "Flags": ", ".join(sorted(post.flags)),
        }
        for name, post in zip(images, others, strict=True)
    ]
    report("lens_telescopes", rows)
    save(others[1].plot_fit(), "lens_fit")
    contact_sheets([*(model["name"] for model in models), *images], posts + others)


def coverage_row(name, images, truths):
    posts = fit_all(images)
    row = {"Mocks": name, "Count": len(posts)}
    for truth in truths:
        truth["power"] = 10 ** truth["log_power"]
    for column in *SMOOTH, "power":
        ranks = np.array(
            [
                np.mean(p.draws[column] < t[column]) if p.draws else 0
                for p, t in zip(posts, truths, strict=True)
            ]
        )
        row[column] = " / ".join(
            f"{np.mean(abs(ranks - 0.5) < level / 2):.0%}" for level in (0.68, 0.95)
        )
    wrong = [
        not post.flags and abs(median(post, "einstein_radius") / truth["einstein_radius"] - 1) > 0.1
        for post, truth in zip(posts, truths, strict=True)
    ]
    strong = [post.diagnostics.get("subhalo_significance", 0) > 5 for post in posts]
    return row | {
        "Unflagged, radius off by over 10%": f"{np.mean(wrong):.1%}",
        "Flagged": f"{np.mean([bool(post.flags) for post in posts]):.0%}",
        "A subhalo above 5σ": f"{np.mean(strong):.0%}",
    }


def coverage():
    sets = {"`all`": (150, ["all"]), "`all euclid`": (60, ["all", "euclid"])}
    report(
        "lens_coverage", [coverage_row(name, *untidy_mocks(*each)) for name, each in sets.items()]
    )


def subhaloes():
    rows = []
    for name, effects in ("`subhalo`", ["subhalo"]), ("`all`, no subhalo", ["all"]):
        images, truths = untidy_mocks(40, effects, NO_FIELD)
        posts = fit_all(images)
        best = [lens.subhaloes(post)[0] for post in posts]
        strong = np.array([row["significance"] > 5 for row in best])
        rows.append({"Mocks": name, "Count": len(posts), "Above 5σ": f"{strong.mean():.0%}"})
        evidence = [post.diagnostics["log_bayes_factor"] for post in posts]
        rows[-1]["ln B of a field: median, largest"] = (
            f"{np.median(evidence):.0f}, {max(evidence):.0f}"
        )
        if "subhalo" in effects:
            pairs = list(zip(best, truths, strict=True))
            near = np.array(
                [
                    np.hypot(r["x"] - t["subhalo_x"], r["y"] - t["subhalo_y"]) * t["scale"] < 0.2
                    for r, t in pairs
                ]
            )
            ratios = np.array([r["strength"].value / t["subhalo_strength"] for r, t in pairs])
            rows[-1] |= {
                "Within 0.2″": f"{near.mean():.0%}",
                "Both": f"{np.mean(strong & near):.0%}",
                "Their strength over the truth": "{:.2f} to {:.2f}".format(
                    *np.percentile(ratios[strong & near], [16, 84])
                ),
            }
    report("lens_subhaloes", rows)


def j0946():
    image, rows = astrobnn.read(DATA / "more_lenses" / "J0946+1006_F814W.fits.gz"), []
    for name, reach in ("No mask", np.inf), ("Masked beyond 1.85″", 1.85):
        image.mask = np.hypot(*(np.indices(image.shape) - 51.5)) * 0.05 > reach
        post = astrobnn.fit(image, "lens", z_lens=0.222, z_source=0.609)
        for rank, row in enumerate(lens.subhaloes(post)[:3], 1):
            offset = [(row[axis] - post.diagnostics[f"lens_{axis}"]) * 0.05 for axis in "xy"]
            rows.append(
                {
                    "Image": name,
                    "Rank": rank,
                    "σ": f"{row['significance']:.1f}",
                    "From the known subhalo": f"{math.dist(offset, KNOWN_SUBHALO):.2f}″",
                    "Mass, M☉": f"{row['mass'].value:.1e}",
                    "ln B of a field": f"{post.diagnostics['log_bayes_factor']:.0f}",
                }
            )
    report("lens_j0946", rows)


def lenstronomy_likelihood(image, truth):
    """One likelihood of a power law with shear, a Sérsic lens and shapelets of order 10."""
    from lenstronomy.Data.imaging_data import ImageData
    from lenstronomy.Data.psf import PSF
    from lenstronomy.ImSim.image_linear_solve import ImageLinearFit
    from lenstronomy.LensModel.lens_model import LensModel
    from lenstronomy.LightModel.light_model import LightModel

    corner = -truth["scale"] * (len(image.data) - 1) / 2
    data = ImageData(
        image.data.astype(float),
        noise_map=image.uncertainty.array.astype(float),
        ra_at_xy_0=corner,
        dec_at_xy_0=corner,
        transform_pix2angle=truth["scale"] * np.eye(2),
    )
    model = ImageLinearFit(
        data,
        PSF("PIXEL", kernel_point_source=image.psf.astype(float)),
        LensModel(["EPL", "SHEAR"]),
        LightModel(["SHAPELETS"]),
        LightModel(["SERSIC_ELLIPSE"]),
    )
    centred = {"center_x": 0.0, "center_y": 0.0}
    shape = {"e1": 0.1, "e2": 0.0, **centred}
    mass = {"theta_E": truth["einstein_radius"], "gamma": truth["slope"], **shape}
    return lambda: model.likelihood_data_given_model(
        [mass, {"gamma1": 0.03, "gamma2": 0.0}],
        [{"amp": 1, "n_max": 10, "beta": 0.1, **centred}],
        [{"amp": 1, "R_sersic": 1.5, "n_sersic": 4, **shape}],
    )


def seconds(work, count=1):
    start = time.process_time()
    for _ in range(count):
        work()
    return (time.process_time() - start) / count


def speed():
    images, truths = untidy_mocks(30, ["all"])
    astrobnn.fit(images[0], "lens")
    lenstronomy_likelihood(images[0], truths[0])()
    ours, theirs = np.transpose(
        [
            (
                seconds(lambda image=image: astrobnn.fit(image, "lens")),
                seconds(lenstronomy_likelihood(image, truth), 5),
            )
            for image, truth in zip(images, truths, strict=True)
        ]
    )
    ratios = ours / np.median(theirs)
    costs = np.median(ratios), ratios.mean(), ratios.max()
    gigabytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6
    row = {
        "Lenses": len(ours),
        "A whole fit: median, mean": f"{np.median(ours):.2f} s, {ours.mean():.2f} s",
        "One lenstronomy likelihood": f"{1e3 * np.median(theirs):.0f} ms",
        "Ours in those: median, mean, most": ", ".join(f"{each:.0f}" for each in costs),
        "Peak memory of the process": f"{gigabytes:.2f} GB",
    }
    report("lens_speed", [row])


def sampler():
    """The default's Gaussian beside emcee, with the spectrum fixed so that both have one prior."""
    rows, priors = [], {"log_variance": -4, "beta": 5}
    for name in "J0252+0039", "J1204+0358":
        for backend in "bnn", "emcee":
            start = time.process_time()
            post = astrobnn.fit(DATA / "slacs" / f"{name}.fits", "lens", backend, priors=priors)
            values = {column: interval(post, column, 3) for column in (*SMOOTH, "shear")}
            took = {"Seconds": f"{time.process_time() - start:.0f}", "Flags": ", ".join(post.flags)}
            rows.append({"Lens": name, "Backend": f"`{backend}`"} | values | took)
    report("lens_sampler", rows)


if __name__ == "__main__":
    main(speed, real, coverage, subhaloes, j0946, sampler)
