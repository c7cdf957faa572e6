"""The lens network alone, on mocks and on real lenses: python benchmarks/lenses.py [PART...]"""

import numpy as np
from astropy.table import Table
from matplotlib import pyplot
from reference import (
    CACHE,
    DATA,
    coverages,
    flagged,
    interval,
    lens_mocks,
    main,
    mocks,
    report,
    save,
    score,
)

import astrobnn
from astrobnn.plugins import lens
from astrobnn.plugins.lens.field import RANGES
from astrobnn.running.models import find_model, load_model

NETWORK = {"task": "lens", "refine": False}
TRAINING = {"sources": DATA / "sources" / "train.fits", "psfs": DATA / "slacs"}


def lenses(count, survey, stream=0, field=None):
    return mocks(
        lambda rng: lens_mocks.mock(rng, survey, field=field), count, stream, lens_mocks.SCALE
    )


def errors(result):
    """The posterior mean's RMSE, as a share of each range."""
    return [
        np.sqrt(np.nanmean((result.records[n][:, 2] - result.records[n][:, 0]) ** 2))
        / np.ptp(RANGES[n])
        for n in RANGES
    ]


def row(name, result):
    return {
        "Mocks": name,
        "RMSE of log_variance, beta": "{:.1%}, {:.1%}".format(*errors(result)),
        **coverages(result, RANGES),
        "Flagged": flagged(result),
    }


def accuracy():
    report(
        "lens_accuracy",
        [
            row(f"`{name}`", score(*lenses(2000, name == "survey"), **NETWORK))
            for name in ("paper", "survey")
        ],
    )


def trained(name, **options):
    path = CACHE / f"{name}.zip"
    return path if path.exists() else astrobnn.train("lens", path, seed=1, **TRAINING, **options)


def training():
    """Both recipes for about the same processor time, and the shipped model's own curve."""
    images, truths, rows = *lenses(300, False), []
    models = {
        "Ours": trained("lens_short", steps=800),
        "`fagin2024`": trained("fagin", recipe="fagin2024", steps=400, batch=32),
        "Ours, as shipped": "default",
    }
    for name, path in models.items():
        card = load_model(find_model(path, lens.Lens()), lens.Lens()).card
        found = "{:.1%}, {:.1%}".format(*errors(score(images, truths, model=path, **NETWORK)))
        images_seen = card["settings"]["steps"] * card["settings"]["batch"]
        rows.append(
            {
                "Recipe": name,
                "Core-minutes": f"{card['history'][-1]['seconds'] / 60:.1f}",
                "Images shown": f"{images_seen:,}",
                "RMSE of log_variance, beta": found,
            }
        )
    report("lens_training", rows)
    figure, ax = pyplot.subplots(figsize=(7, 3.8), layout="constrained")
    for name in RANGES:
        ax.plot(
            *np.transpose(
                [(h["seconds"] / 60, 100 * h[f"mse_{name}"] ** 0.5) for h in card["history"]]
            ),
            label=name,
        )
    ax.set(
        xlabel="Core-minutes", ylabel="RMSE on the training batches [% of the range]", xscale="log"
    )
    ax.legend()
    save(figure, "lens_training")


def populations():
    rng, hits, ratios, trials = np.random.default_rng(0), [], [], 100
    for trial in range(trials):
        truth = [rng.uniform(*limits) for limits in RANGES.values()]
        posteriors = astrobnn.fit_many(lenses(23, True, 100 + trial, truth)[0], **NETWORK)

        def ends(posterior):
            return np.array(
                [np.percentile(posterior.draws[name], [2.5, 97.5]) for name in RANGES]
            ).T

        low, high = ends(lens.population(posteriors))
        hits.append((low <= truth) & (truth <= high))
        ratios.append(
            (high - low) / np.median([np.diff(ends(each), axis=0)[0] for each in posteriors], 0)
        )
    smooth = [
        lens.population(astrobnn.fit_many(lenses(23, True, 50 + trial, (-9, 5))[0], **NETWORK))
        for trial in range(5)
    ]
    medians = [np.median(each.draws["log_variance"]) for each in smooth]
    rows = [
        {
            "Parameter": name,
            "95% interval holds the truth": f"{hit:.0%}",
            "Width over one lens's": f"{ratio:.2f}",
        }
        for name, hit, ratio in zip(RANGES, np.mean(hits, 0), np.median(ratios, 0), strict=True)
    ]
    rows[0]["Median with no substructure"] = f"{min(medians):.2f} to {max(medians):.2f}"
    report("lens_populations", rows)


def slacs():
    models, paper = (
        Table.read(DATA / "tables" / name) for name in ("slacs_models.csv", "fagin2024.csv")
    )
    posteriors = astrobnn.fit_many(
        [DATA / "slacs" / f"{name}.fits" for name in models["name"]], **NETWORK
    )
    rows = []
    for posterior, model, theirs in zip(posteriors, models, paper, strict=True):
        ratio = np.median(posterior.draws["einstein_radius"]) / model["theta_E"]
        rows.append({"Lens": model["name"]})
        for name in RANGES:
            published = "{:.2f} +{:.2f} −{:.2f}".format(
                *theirs[name, name + "_plus", name + "_minus"]
            )
            rows[-1] |= {name: interval(posterior, name), f"{name}, Fagin": published}
        rows[-1] |= {
            "Einstein radius, over Shajib's": f"{ratio:.2f}",
            "Flags": ", ".join(posterior.flags),
        }
    report("slacs", rows)

    product, hierarchy, mean = (
        lens.population(posteriors),
        lens.population(posteriors, scatter=True),
        lens.average(posteriors),
    )
    folder = DATA / "lenses"
    image = astrobnn.read(
        folder / "j0946_data.fits",
        error=folder / "j0946_noise_map.fits",
        mask=folder / "j0946_mask.fits",
        psf=folder / "j0946_psf.fits",
    )
    subhalo = astrobnn.fit(image, pixel_scale=0.05, **NETWORK)
    image.mask = None
    results = {
        "Product": product,
        "Hierarchical mean": hierarchy,
        "Average": mean,
        "J0946+1006, second ring masked": subhalo,
        "J0946+1006, no mask": astrobnn.fit(image, pixel_scale=0.05, **NETWORK),
    }
    rows = [
        {
            "Result": key,
            **{name: interval(each, name) for name in RANGES},
            "Flags": ", ".join(each.flags),
        }
        for key, each in results.items()
    ]
    rows.insert(
        2,
        {
            "Result": "Hierarchical scatter",
            **{name: interval(hierarchy, name + "_scatter") for name in RANGES},
        },
    )
    report("slacs_population", rows)
    limit = posteriors[list(models["name"]).index("J0252+0039")].draws["log_variance"]
    report(
        "j0252",
        [
            {
                "Upper limit on log_variance": "J0252+0039",
                **{f"{level}%": f"{np.percentile(limit, level):.2f}" for level in (68, 95, 99)},
            }
        ],
    )

    rows = []
    for column, error in (
        ("theta_E", "theta_E_error"),
        ("gamma", "gamma_error"),
        ("q_m", None),
        ("q_l", None),
        ("gamma_ext", None),
        ("r_eff", None),
        ("z_lens", None),
    ):
        fits = {
            name: lens.trend(posteriors, models[column], models[error] if error else 0, name)
            for name in RANGES
        }
        rows.append(
            {
                "Against": column,
                **{f"Slope of {name}": interval(fit, "slope") for name, fit in fits.items()},
            }
        )
    report("slacs_trends", rows)

    figure, axes = pyplot.subplots(1, 3, figsize=(13.5, 4), layout="constrained")
    for index, (name, each) in enumerate((("Average", mean), ("Product", product))):
        lens.plot_joint(each, axes[0], name, f"C{index}")
    axes[0].errorbar(-2.94, 4.67, [[0.86], [0.96]], [[0.70], [0.52]], "ko", label="Fagin et al.")
    axes[0].legend()
    lens.plot_spectrum(mean, axes[1])
    lens.plot_spectrum(product, axes[1], color="C1")
    lens.plot_trend(
        lens.trend(posteriors, models["theta_E"], models["theta_E_error"]),
        axes[2],
        "Einstein radius [arcsec]",
    )
    save(figure, "slacs")


if __name__ == "__main__":
    main(accuracy, training, populations, slacs)
