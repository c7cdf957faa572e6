"""The independent mocks and the real images that the benchmarks score on, and where results go.

They are in a folder ``shared`` beside the checkout, or wherever ``ASTROBNN_SHARED`` points.
``ASTROBNN_COUNT`` caps the number of mocks in each set, for a quicker and rougher run.
"""

import importlib.util
import os
import sys
import time
from pathlib import Path

import matplotlib
import numpy as np
from astropy.nddata import CCDData, StdDevUncertainty, VarianceUncertainty

import astrobnn

matplotlib.use("agg")

HERE = Path(__file__).resolve().parent
SHARED = Path(os.environ.get("ASTROBNN_SHARED", HERE.parents[1] / "shared"))
DATA, CACHE, IMAGES = SHARED / "data", HERE / "cache", HERE.parent / "docs" / "images"
GALAXIES = DATA / "galaxies"
#: Development used the seeds below 100.
SEED = int(os.environ.get("ASTROBNN_SEED", 2029))
MOST_MOCKS = int(os.environ.get("ASTROBNN_COUNT", sys.maxsize))
MAIN = "r_eff", "n", "ellip", "mag"
TOTALS = "mag_total", "r_half"
KINDS = "irregular", "spiral", "real", "bulge_disc", "pair", "wrong_psf"
SKIES, SIZE = ("white", "des", "hsc"), 96
PLAIN = {"mask_neighbors": False, "noise": "white", "nucleus": False}


def _module(name):
    spec = importlib.util.spec_from_file_location(name, SHARED / "reference" / f"{name}.py")
    # They import one another by name.
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


galaxy_mocks, lens_mocks = _module("galaxy_mocks"), _module("lens_mocks")
shaped_mocks = _module("shaped_mocks")
PAPER = {
    "gain": 1,
    "priors": {"x_0": 31, "y_0": 31, "sky": galaxy_mocks.PAPER_SKY}
    | {"r_eff": (2.5, 6), "n": (0.5, 1.5), "ellip": (0.05, 0.7), "mu_eff": (24.3, 25.5)},
}


def as_ccd(image, error, psf, scale=galaxy_mocks.SCALE):
    uncertainty = None if error is None else StdDevUncertainty(error)
    return CCDData(
        image,
        unit="electron",
        uncertainty=uncertainty,
        psf=psf,
        meta={"PIXSCALE": scale, "MAGZERO": 30.0},
    )


def capped(count):
    return min(count, MOST_MOCKS)


def mocks(make, count, stream=0, scale=galaxy_mocks.SCALE):
    """Images and truths from ``make(rng)``. The first of a longer list are those of a shorter."""
    rng = np.random.default_rng([SEED, stream])
    made = [make(rng) for _ in range(capped(count))]
    return [as_ccd(*mock[:3], scale) for mock in made], [mock[3] for mock in made]


def survey(count, size=64):
    return mocks(lambda rng: galaxy_mocks.survey(rng, size), count, size)


def shaped(kind, sky, count):
    """Images and truths of one set of `shaped_mocks` on one sky, which are made once for a seed."""
    path, count = CACHE / f"shaped_{SEED}_{kind}_{sky}.npz", capped(count)
    saved = dict(np.load(path)) if path.exists() else None
    if saved is None or len(saved["data"]) < count:
        stream = 1000 + len(SKIES) * KINDS.index(kind) + SKIES.index(sky)
        images, truths = mocks(lambda rng: shaped_mocks.mock(rng, kind, SIZE, sky), count, stream)
        saved = {
            "data": [image.data for image in images],
            "error": [image.uncertainty.array for image in images],
            "psf": [image.psf for image in images],
            "names": [*truths[0], "mag_total"],
            "truth": [[*truth.values(), truth["mag"]] for truth in truths],
        }
        np.savez(path, **saved)
    return (
        [as_ccd(saved["data"][i], saved["error"][i], saved["psf"][i]) for i in range(count)],
        [
            dict(zip(map(str, saved["names"]), truth, strict=True))
            for truth in saved["truth"][:count]
        ],
    )


def score(images, truths, **keywords):
    return astrobnn.Calibration.of(zip(astrobnn.fit_many(images, **keywords), truths, strict=True))


def coverages(result, names=MAIN):
    return {name: "{:.1%} / {:.1%}".format(*result.coverage(name, [0.68, 0.95])) for name in names}


def beyond(result, names):
    """The shares of the fits that are over 5 sigma off in each of two values, and in either."""
    off = ~(np.abs([result.errors(name) for name in names]) <= 5)
    return "{:.1%}, {:.1%}, {:.1%}".format(*off.mean(1), off.any(0).mean())


def core_seconds(fit, images):
    """The mean processor time of a fit."""
    start = time.process_time()
    for image in images:
        fit(image)
    return (time.process_time() - start) / len(images)


def flagged(result):
    return f"{np.mean([bool(flags) for flags in result.flags]):.1%}"


def nucleated(posteriors):
    """The share of fits that report a nucleus."""
    return np.mean([posterior.diagnostics.get("nucleus", False) for posterior in posteriors])


def ic3478():
    image = astrobnn.read(
        GALAXIES / "ic3478.fits",
        mask=GALAXIES / "ic3478_mask.fits",
        psf=GALAXIES / "ic3478_psf.fits",
    )
    image.uncertainty = VarianceUncertainty((image.data + 130.14) / 4.725 + (4.3 / 4.725) ** 2)
    return image


def interval(posterior, name, digits=2):
    median, low, high = posterior.percentiles()[name]
    return f"{median:.{digits}f} +{high - median:.{digits}f} −{median - low:.{digits}f}"


def report(name, rows):
    """Print a table, and write it where the manual includes it from."""
    columns = list(dict.fromkeys(key for row in rows for key in row))
    lines = [
        columns,
        ["---"] * len(columns),
        *([str(row.get(key, "")) for key in columns] for row in rows),
    ]
    text = "".join(f"| {' | '.join(line)} |\n" for line in lines)
    (HERE / "results" / f"{name}.md").write_text(text, "utf-8")
    print(f"\n{name}\n{text}", flush=True)


def save(figure, name):
    figure.savefig(IMAGES / f"{name}.png", dpi=75)
    matplotlib.pyplot.close(figure)


def main(*parts):
    """Run the parts that the command line names, or all of them."""
    CACHE.mkdir(exist_ok=True)
    by_name = {part.__name__: part for part in parts}
    for name in sys.argv[1:] or by_name:
        by_name[name]()
