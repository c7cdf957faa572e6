"""The backends, and the paper's comparison: python benchmarks/backends.py [PART...]"""

import time

import emcee
import numpy as np
from peers import imfit
from reference import (
    CACHE,
    PAPER,
    PLAIN,
    capped,
    coverages,
    flagged,
    galaxy_mocks,
    ic3478,
    main,
    mocks,
    report,
    save,
    score,
    survey,
)

import astrobnn
from astrobnn.plugins.lsbg import Lsbg
from astrobnn.results.figures import corner
from astrobnn.running.models import load_model

NAMES = "x_0", "y_0", "r_eff_pix", "n", "ellip", "theta", "flux", "sky"
TRAINING = {
    "tanoglidis": {"recipe": "tanoglidis2022", "steps": 6000},
    "ours_paper": {"ranges": "tanoglidis2022", "steps": 2000, "reuse": 8},
}


def differences(firsts, seconds, decided=False):
    """For each free parameter: the medians' distance in sigmas, and the widths' ratio."""
    rows = []
    for first, second in zip(firsts, seconds, strict=True):
        a, b = first.percentiles(), second.percentiles()
        # The priors decide for a flagged fit, and for the shape of a galaxy that may be round.
        if decided and first.flags:
            continue
        for name in NAMES:
            width, shift = a[name][2] - a[name][1], b[name][0] - a[name][0]
            if width > 0 and not (
                decided and name in ("ellip", "theta") and a["ellip"][0] < 1.5 * np.ptp(a["ellip"])
            ):
                shift = (shift + 90) % 180 - 90 if name == "theta" else shift
                rows.append([abs(shift) / (width / 2), abs((b[name][2] - b[name][1]) / width - 1)])
    return np.array(rows)


def agreement():
    images, rows, real = survey(40)[0], [], {"priors": {"sky": 0}} | PLAIN
    white = {"noise": "white", "nucleus": False}
    cases = [
        (f"{len(images)} `survey` mocks", images, "emcee", {}, {}),
        ("IC 3478, by default", [ic3478()], "emcee", {}, {}),
        (f"{capped(12)} `survey` mocks", images[:12], "pyimfit", white, {"rounds": 200}),
        ("IC 3478, plain", [ic3478()], "pyimfit", real, {"rounds": 100}),
        (
            "IC 3478, with its nucleus",
            [ic3478()],
            "pyimfit",
            real | {"nucleus": True},
            {"rounds": 100},
        ),
    ]
    kept = []
    for name, some, backend, keywords, own in cases:
        ours, theirs = (
            astrobnn.fit_many(some, **keywords),
            astrobnn.fit_many(some, backend=backend, **keywords, **own),
        )
        kept.append((ours[0], theirs[0]))
        found, limits = (
            differences(ours, theirs, backend == "pyimfit"),
            (0.2, 0.15) if backend == "emcee" else (0.5, 0.3),
        )
        medians, widths = np.mean(found <= limits, 0)
        label = backend + (f", {own['rounds']} rounds" if own else "")
        rows.append(
            {
                "Images": name,
                "`bnn` against": label,
                "Parameters": len(found),
                "Medians agree": f"{medians:.1%} within {limits[0]}σ",
                "Widths agree": f"{widths:.1%} within {limits[1]:.0%}",
            }
        )
    report("agreement", rows)
    save(
        corner([kept[2][0], astrobnn.fit(images[0], backend="emcee", **white), kept[2][1]]),
        "three_backends",
    )


def mcmc():
    """Effective draws a second, against the same sampler and moves on Imfit's own likelihood."""
    image = survey(1)[0][0]
    astrobnn.fit(image, backend="emcee", **PLAIN)
    start = time.perf_counter()
    ours = astrobnn.fit(image, backend="emcee", **PLAIN).diagnostics["ess"] / (
        time.perf_counter() - start
    )
    fitter = imfit(image)
    best, (low, high) = fitter.doFit(), np.transpose(fitter.getParameterLimits())
    walkers = np.clip(
        np.random.default_rng(0).normal(best.params, 0.3 * best.paramErrs, (24, 8)),
        low + 1e-6,
        high - 1e-6,
    )
    moves = [(emcee.moves.DEMove(sigma=0.2), 0.85), (emcee.moves.StretchMove(), 0.15)]
    sampler = emcee.EnsembleSampler(
        24,
        8,
        lambda p: -fitter.computeFitStatistic(p) / 2 if np.all((p > low) & (p < high)) else -np.inf,
        moves=moves,
    )
    start = time.perf_counter()
    sampler.run_mcmc(walkers, 400)
    # So short a chain underestimates its autocorrelation time, which favours the peer.
    theirs = 24 * 400 / sampler.get_autocorr_time(tol=0).max() / (time.perf_counter() - start)
    report(
        "mcmc",
        [
            {
                '`backend="emcee"`': f"{ours:.0f} a second",
                "emcee on Imfit's likelihood": f"{theirs:.1f} a second",
                "Ratio": f"{ours / theirs:.0f}",
            }
        ],
    )


def trained(name):
    path = CACHE / f"{name}.zip"
    path = path if path.exists() else astrobnn.train("lsbg", path, seed=1, **TRAINING[name])
    card = load_model(path, Lsbg()).card
    shown = card["settings"]["steps"] * card["settings"]["batch"]
    budget = f"{shown:,} images shown, {card['history'][-1]['seconds'] / 60:.0f} core-minutes"
    return {"model": path, "refine": False, "mask_neighbors": False}, budget


def paper():
    """The paper's mocks, by each of our backends."""
    methods = {
        "Our default": (2000, {}),
        "Imfit, 30 bootstrap rounds": (120, {"backend": "pyimfit", "rounds": 30, "noise": "white"}),
        "emcee": (40, {"backend": "emcee", "draws": 400}),
    }
    published = [
        {"Method": "The paper's network, as published", "R²: r_eff": "0.83"},
        {"Method": "The paper's Imfit, as published", "R²: r_eff": "0.54"},
    ]
    report("paper", published + on_paper_mocks(methods))


def paper_networks():
    """The same, by networks alone that are trained on the paper's ranges."""
    (theirs, their_budget), (ours, our_budget) = trained("tanoglidis"), trained("ours_paper")
    methods = {
        f"The paper's recipe ({their_budget})": (300, theirs),
        f"Our network alone ({our_budget})": (2000, ours),
    }
    report("paper_networks", on_paper_mocks(methods))


def on_paper_mocks(methods):
    images, truths = mocks(galaxy_mocks.paper, 2000)
    names, rows = ("r_eff", "n", "mu_eff", "ellip"), []
    for method, (most, keywords) in methods.items():
        count = capped(most)
        astrobnn.fit(images[0], **PAPER, **keywords)
        start = time.perf_counter()
        result = score(images[:count], truths[:count], **PAPER, **keywords)
        seconds, table = (time.perf_counter() - start) / count, result.table()
        cover = np.mean([result.coverage(name, [0.68, 0.95]) for name in names], 0)
        scores = {
            ("R²: " if name == "r_eff" else "") + name: f"{table.loc[name]['r_squared']:.3f}"
            for name in names
        }
        rows.append(
            {
                "Method": method,
                **scores,
                "Coverage": "{:.0%} / {:.0%}".format(*cover),
                "Time": f"{1e3 * seconds:.0f} ms",
                "Fits": count,
            }
        )
    return rows


def outside():
    def make(rng, changes):
        truth = galaxy_mocks.paper(rng)[3] | changes
        ratio = galaxy_mocks.flux_per_intensity(truth["r_eff"], truth["n"], truth["ellip"])
        truth["mag"] = truth["mu_eff"] - 2.5 * np.log10(ratio)
        return (
            rng.poisson(
                10 ** (0.4 * (30 - truth["mag"])) * galaxy_mocks.draw(truth, 64) + truth["sky"]
            ),
            None,
            None,
            truth,
        )

    alone, rows = trained("ours_paper")[0], []
    known = {"gain": 1, "priors": {name: PAPER["priors"][name] for name in ("x_0", "y_0", "sky")}}
    for name, value in (("r_eff", 1.5), ("n", 2.5), ("ellip", 0.85), ("mu_eff", 23.0)):
        images, truths = mocks(lambda rng, changes={name: value}: make(rng, changes), 60, 7)
        for method, keywords in (("Network alone", alone), ("Refined", {"model": alone["model"]})):
            result = score(images, truths, **known, **keywords)
            beyond = np.mean(["outside_training" in flags for flags in result.flags])
            rows.append(
                {
                    "Truth": f"{name} = {value}",
                    "Fit": method,
                    "Its coverage": coverages(result, [name])[name],
                    "Its bias": f"{np.nanmedian(result.errors(name)):+.1f}σ",
                    "`outside_training`": f"{beyond:.0%}",
                    "Any flag": flagged(result),
                }
            )
    report("outside", rows)


if __name__ == "__main__":
    main(agreement, mcmc, paper, paper_networks, outside)
