"""Every interface beside its peer, in one run: python benchmarks/speed.py

Run it on an idle machine. Set PYSERSIC to the Python of an environment that has pysersic.
"""

import io
import json
import os
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from multiprocessing import get_context
from pathlib import Path

import numpy as np
from components import three_bands
from lenses import lenses
from peers import imfit, point_fit
from reference import CACHE, HERE, SEED, galaxy_mocks, main, mocks, report, survey

import astrobnn
from astrobnn import programs
from astrobnn.plugins.lens import Lens
from astrobnn.plugins.lsbg import Lsbg

CORES = len(os.sched_getaffinity(0))
ROWS = []


def seconds(work, count=1):
    start = time.perf_counter()
    work()
    return (time.perf_counter() - start) / count


def add(what, ours, peer="", theirs=None, memory=""):
    def show(value):
        return f"{value:.2f} s" if value >= 1 else f"{1e3 * value:.3g} ms"

    versus = (
        {"Peer": peer, "Its time": show(theirs), "Ours over the peer's": f"{ours / theirs:.2g}"}
        if theirs
        else {}
    )
    ROWS.append(
        {
            "What": what,
            "Time": show(ours),
            "Peer": "",
            "Its time": "",
            "Ours over the peer's": "",
            **versus,
            "Peak memory": memory,
        }
    )
    print(ROWS[-1], flush=True)


def many(images, **keywords):
    astrobnn.fit_many(images[: 4 * CORES], **keywords)
    return seconds(lambda: astrobnn.fit_many(images, **keywords), len(images))


def one(images, **keywords):
    astrobnn.fit(images[0], **keywords)
    return seconds(lambda: [astrobnn.fit(image, **keywords) for image in images], len(images))


def process(*arguments, **environment):
    """The wall time and peak memory of a new Python process."""
    start = time.perf_counter()
    # A small launcher reports the peak, which would otherwise start from that of this process.
    launcher = (
        "import resource as r, subprocess as s, sys; s.run(sys.argv[1:], check=True, "
        "stdout=s.DEVNULL); print(r.getrusage(r.RUSAGE_CHILDREN).ru_maxrss)"
    )
    output = subprocess.check_output(
        [sys.executable, "-S", "-c", launcher, sys.executable, *map(str, arguments)],
        env=os.environ | environment,
    )
    return time.perf_counter() - start, f"{int(output) / 1e6:.2f} GB"


def without_psf(images):
    bare = [image.copy() for image in images]
    for image in bare:
        image.psf = None
    return bare


def table():
    folder = Path(tempfile.mkdtemp(dir=CACHE))
    pool = ProcessPoolExecutor(CORES, get_context("spawn"))
    stamps = survey(120)[0]
    list(pool.map(point_fit, stamps[:CORES], [1] * CORES))

    def peer(images):
        """Imfit at its best for many images, which is one on each core."""
        if len(images) == 1:
            return seconds(lambda: point_fit(images[0]))
        return seconds(lambda: list(pool.map(point_fit, images, [1] * len(images))), len(images))

    point = "Imfit point fit"
    for size, ours, theirs in (
        (32, 60, 16),
        (64, 120, 24),
        (128, 60, 8),
        (256, 16, 4),
        (512, 4, 2),
        (1024, 2, 1),
    ):
        images = stamps if size == 64 else survey(ours, size)[0]
        images[0].write(folder / f"{size}.fits")
        for label, chosen in (("", images), (", no PSF", without_psf(images))):
            took, rival = many(chosen), peer(chosen[:theirs])
            memory = (
                process("-m", "astrobnn", "fit", folder / f"{size}.fits")[1]
                if size == 1024 and not label
                else ""
            )
            add(f"`fit_many`, {len(chosen)} of {size}²{label}", took, point, rival, memory)
            if size == 64 and not label:
                base, imfit_base = took, rival
    took = seconds(lambda: astrobnn.fit_many(stamps * 3), 360)
    add("`fit_many`, 360 of 64², starting its processes", took, point, imfit_base)
    for label, images, keywords in (
        ("", stamps * 3, {}),
        (", no PSF", without_psf(stamps) * 3, {}),
        (", network alone", stamps * 25, {"refine": False, "mask_neighbors": False}),
    ):
        took = seconds(partial(astrobnn.fit_many, images, **keywords), len(images))
        rival = peer(images[:40]) if "PSF" in label else imfit_base
        add(f"`fit_many`, {len(images):,} of 64²{label}", took, point, rival)
    crowded = mocks(galaxy_mocks.deep, 60)[0]
    add("`fit_many`, 64², crowded", many(crowded), point, peer(crowded[:12]))
    rng = np.random.default_rng([SEED, 9])
    mixed = [
        astrobnn.cutout(image, (31.5, 31.5), rng.integers(40, 100, 2))
        for image in stamps + stamps[:80]
    ]
    before = len(programs.COMPILED)
    took = seconds(lambda: astrobnn.fit_many(mixed), 200)
    add(
        f"`fit_many`, 200 shapes and PSFs ({len(programs.COMPILED) - before} more programs)",
        took,
        point,
        imfit_base,
    )
    add("`fit_many`, three bands", many([three_bands(rng)[0] for _ in range(30)]), "One band", base)
    add(
        "`fit_many`, 480 of 64², network alone",
        many(stamps * 4, refine=False, mask_neighbors=False),
        point,
        imfit_base,
    )
    add(
        "`fit`, 64², warm",
        one(stamps[:30]),
        point + ", all cores",
        seconds(lambda: [point_fit(image) for image in stamps[:8]], 8),
    )

    fitter = imfit(stamps[0], 1)
    fitter.doFit()
    bootstrap = seconds(lambda: fitter.runBootstrap(20, seed=1)) * 10 / CORES
    add("`fit_many`, 64²", base, "Imfit, 200 rounds (from 20, a core each)", bootstrap)
    add(
        '`backend="pyimfit"`, 200 rounds (from 20)',
        seconds(lambda: astrobnn.fit(stamps[0], backend="pyimfit", rounds=20)) * 10,
    )
    add('`backend="emcee"`', one(stamps[:2], backend="emcee"))
    if python := os.environ.get("PYSERSIC"):
        two = stamps[:2]
        np.savez(
            folder / "stamps.npz",
            data=[s.data for s in two],
            error=[s.uncertainty.array for s in two],
            psf=[s.psf for s in two],
        )
        output = subprocess.check_output(
            [python, HERE / "pysersic_peer.py", folder / "stamps.npz"], stderr=subprocess.DEVNULL
        )
        theirs = json.loads(output.splitlines()[-1])
        add(
            "`fit_many`, 64²",
            base,
            "pysersic NUTS, for 400 effective draws",
            theirs["nuts"][-1] * 400 / theirs["ess"][-1],
        )
        add("`fit_many`, 64²", base, "pysersic Laplace", theirs["variational"][-1])

    arcs = lenses(20, True)[0]
    paper = CACHE / "fagin.zip"
    add(
        "`fit`, a lens",
        one(arcs, task="lens"),
        "200 passes of the paper's network",
        one(arcs[:2], task="lens", model=paper) if paper.exists() else None,
    )

    tile = np.block(
        [
            [image.data / image.uncertainty.array for image in stamps[row : row + 12]]
            for row in range(0, 120, 12)
        ]
    )
    y, x = np.mgrid[31.5:640:64, 31.5:768:64].reshape(2, -1)
    add(
        "`fit_catalog`, for each object",
        seconds(lambda: astrobnn.fit_catalog(tile, {"x": x, "y": y}, psf=stamps[0].psf), 120),
        point,
        imfit_base,
    )

    imports = min(process("-c", "import astropy.nddata, jax")[0] for _ in range(3))
    fresh = {"ASTROBNN_CACHE": str(folder / "cache")}
    python_call = f"import astrobnn; astrobnn.fit({str(folder / '64.fits')!r})"
    for what, arguments in (
        ("`astrobnn fit`, first use ever", ("-m", "astrobnn", "fit", folder / "64.fits")),
        ("`astrobnn fit`, a new process", ("-m", "astrobnn", "fit", folder / "64.fits")),
        ("`fit`, a new process", ("-c", python_call)),
        ("`astrobnn demo`", ("-m", "astrobnn", "demo", "-o", folder / "demo.png")),
        ("`astrobnn list`", ("-m", "astrobnn", "list")),
        ("`import astrobnn`", ("-c", "import astrobnn")),
    ):
        took, memory = process(*arguments, **fresh)
        add(what, took, "`import astropy.nddata, jax`", imports, memory)

    posteriors = astrobnn.fit_many(stamps[:20])
    add("`read`, 64²", seconds(lambda: [astrobnn.read(folder / "64.fits") for _ in range(20)], 20))
    add(
        "`Posterior.write`",
        seconds(lambda: [p.write(folder / f"p{i}.fits") for i, p in enumerate(posteriors)], 20),
    )
    add("`summarize`, for each row", seconds(lambda: astrobnn.summarize(posteriors * 50), 1000))
    add("`plot_fit`, saved", seconds(lambda: posteriors[0].plot_fit().savefig(io.BytesIO())))
    add("`plot`, saved", seconds(lambda: posteriors[0].plot().savefig(io.BytesIO())))
    for name, task in (("galaxy", Lsbg()), ("lens", Lens())):
        list(task.simulate(rng, 4))
        add(f"Simulating a {name}", seconds(lambda task=task: list(task.simulate(rng, 100)), 100))
    marks = []
    astrobnn.train(
        "lsbg",
        folder / "model.zip",
        steps=24,
        batch=128,
        progress=lambda *_: marks.append(time.perf_counter()),
    )
    add("Training `lsbg`, for each image shown", (marks[2] - marks[0]) / (16 * 128))
    pool.shutdown()
    report("speed", ROWS)


if __name__ == "__main__":
    main(table)
