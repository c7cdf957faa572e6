"""Every interface beside its peer, in the same run: python benchmarks/speed.py [PART...]

Run it on an idle machine. Set PYSERSIC to the Python of an environment that has pysersic.
"""

import contextlib
import io
import json
import os
import subprocess
import sys
import tempfile
import threading
import time
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from multiprocessing import get_context
from pathlib import Path

import numpy as np
import psutil
from astropy.io import fits
from components import three_bands
from lenses import lenses
from peers import imfit, point_fit
from reference import CACHE, HERE, SEED, capped, galaxy_mocks, main, mocks, report, survey

import astrobnn
from astrobnn.plugins.lens import Lens
from astrobnn.plugins.lsbg import Lsbg

CORES = len(os.sched_getaffinity(0))
ROWS = []
POINT = "Imfit point fit"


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
    """Warm: on the second call."""
    astrobnn.fit_many(images, **keywords)
    return seconds(lambda: astrobnn.fit_many(images, **keywords), len(images))


def one(images, **keywords):
    astrobnn.fit(images[0], **keywords)
    return seconds(lambda: [astrobnn.fit(image, **keywords) for image in images], len(images))


def process(*arguments, **environment):
    """The wall time of a new Python process, and the peak memory of it and its children."""
    start, peak = time.perf_counter(), 0
    command = [sys.executable, *map(str, arguments)]
    run = subprocess.Popen(command, env=os.environ | environment, stdout=subprocess.DEVNULL)
    child, waiter = psutil.Process(run.pid), threading.Thread(target=run.wait)
    waiter.start()
    while waiter.is_alive():
        with contextlib.suppress(psutil.Error):
            peak = max(peak, sum(each.memory_info().rss for each in [child, *child.children()]))
        waiter.join(0.05)
    if run.returncode:
        raise subprocess.CalledProcessError(run.returncode, command)
    return time.perf_counter() - start, f"{peak / 1e9:.2f} GB"


def without_psf(images):
    bare = [image.copy() for image in images]
    for image in bare:
        image.psf = None
    return bare


def peer(images):
    """Imfit at its best for many images, which is one on each core."""
    with ProcessPoolExecutor(CORES, get_context("spawn")) as pool:
        list(pool.map(point_fit, survey(4 * CORES, 32)[0], [1] * 4 * CORES))
        return seconds(lambda: list(pool.map(point_fit, images, [1] * len(images))), len(images))


def galaxies():
    folder, stamps = Path(tempfile.mkdtemp(dir=CACHE)), survey(240)[0]
    imfit_base = peer(stamps[:60])
    astrobnn.fit_many(stamps[:40])
    for label, images in (
        ("in threads", stamps[:40]),
        ("starting a process", stamps),
    ):
        took = seconds(partial(astrobnn.fit_many, images), len(images))
        add(f"`fit_many`, {len(images)} of 64², {label}", took, POINT, imfit_base)
    sizes = (32, 120, 60), (64, 240, 120), (128, 120, 30), (256, 64, 12), (512, 8, 4), (1024, 4, 2)
    for size, ours, theirs in sizes:
        images = stamps if size == 64 else survey(ours, size)[0]
        images[0].write(folder / f"{size}.fits")
        for label, chosen in (("", images), (", no PSF", without_psf(images))):
            took, rival = many(chosen), peer(chosen[:theirs])
            memory = (
                process("-m", "astrobnn", "fit", folder / f"{size}.fits")[1]
                if size == 1024 and not label
                else ""
            )
            add(f"`fit_many`, {len(chosen)} of {size}²{label}", took, POINT, rival, memory)
            if size == 64 and not label:
                base, imfit_base = took, rival
    for count in (len(stamps), 10 * len(stamps)):
        took = many(stamps * (count // len(stamps)), refine=False, mask_neighbors=False)
        add(f"`fit_many`, {count:,} of 64², network alone", took, POINT, imfit_base)
    crowded = mocks(galaxy_mocks.deep, 120)[0]
    add("`fit_many`, 64², crowded", many(crowded), POINT, peer(crowded[:40]))
    rng = np.random.default_rng([SEED, 9])
    mixed = [
        astrobnn.cutout(image, (31.5, 31.5), rng.integers(40, 100, 2)) for image in stamps[:200]
    ]
    (folder / "mixed").mkdir()
    for index, image in enumerate(mixed):
        image.write(folder / "mixed" / f"{index}.fits")
    took, memory = process(
        "-m", "astrobnn", "fit", *(folder / "mixed").iterdir(), ASTROBNN_CACHE=str(folder / "empty")
    )
    compiled = len(list((folder / "empty" / "programs").iterdir()))
    add(
        f"`astrobnn fit`, first use, all of {len(mixed)} shapes and PSFs ({compiled} programs)",
        took,
        memory=memory,
    )
    add(f"`fit_many`, {len(mixed)} shapes and PSFs", many(mixed), POINT, peer(mixed[:40]))
    add(
        "`fit_many`, three bands", many([three_bands(rng)[0] for _ in range(120)]), "One band", base
    )
    add(
        "`fit`, 64², warm",
        one(stamps[:30]),
        POINT + ", all cores",
        seconds(lambda: [point_fit(image) for image in stamps[:30]], capped(30)),
    )

    fitters = [imfit(stamp, 1) for stamp in stamps[:4]]
    bootstrap = seconds(
        lambda: [(f.doFit(), f.runBootstrap(200, seed=1)) for f in fitters], len(fitters)
    )
    add("`fit_many`, 64²", base, "Imfit, 200 bootstrap rounds", bootstrap / CORES)
    add(
        '`backend="pyimfit"`, 200 rounds',
        seconds(lambda: astrobnn.fit(stamps[0], backend="pyimfit")),
    )
    add('`backend="emcee"`', one(stamps[:4], backend="emcee"))
    report("speed_galaxies", ROWS)
    ROWS.clear()


def others():
    folder, stamps = Path(tempfile.mkdtemp(dir=CACHE)), survey(240)[0]
    base, imfit_base, rng = many(stamps), peer(stamps[:60]), np.random.default_rng([SEED, 9])
    stamps[0].write(folder / "64.fits")
    if python := os.environ.get("PYSERSIC"):
        few = stamps[:3]
        np.savez(
            folder / "stamps.npz",
            data=[s.data for s in few],
            error=[s.uncertainty.array for s in few],
            psf=[s.psf for s in few],
        )
        output = subprocess.check_output([python, HERE / "pysersic_peer.py", folder / "stamps.npz"])
        theirs = json.loads(output.splitlines()[-1])
        add(
            "`fit_many`, 64²",
            base,
            "pysersic NUTS, for 400 effective draws",
            np.median(400 * np.divide(theirs["nuts"], theirs["ess"])[1:]) / CORES,
        )
        add(
            "`fit_many`, 64²",
            base,
            "pysersic Laplace",
            np.median(theirs["variational"][1:]) / CORES,
        )

    arcs = lenses(20, True)[0]
    paper = CACHE / "fagin.zip"
    add(
        "`fit`, a lens by the network alone",
        one(arcs, task="lens", refine=False),
        "200 passes of the paper's network",
        one(arcs[:2], task="lens", model=paper, refine=False) if paper.exists() else None,
    )

    cells = np.resize([image.data / image.uncertainty.array for image in stamps], (10, 12, 64, 64))
    tile = cells.swapaxes(1, 2).reshape(640, 768)
    y, x = np.mgrid[31.5:640:64, 31.5:768:64].reshape(2, -1)
    fits.writeto(folder / "tile.fits", tile)
    run = partial(
        astrobnn.fit_catalog, folder / "tile.fits", {"x": x, "y": y}, psf=stamps[0].psf, size=64
    )
    run()
    add("`fit_catalog`, 120 of 64²", seconds(run, 120), POINT, imfit_base)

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
    count = len(posteriors)
    add("`read`, 64²", seconds(lambda: [astrobnn.read(folder / "64.fits") for _ in range(20)], 20))
    add(
        "`Posterior.write`",
        seconds(lambda: [p.write(folder / f"p{i}.fits") for i, p in enumerate(posteriors)], count),
    )
    add(
        "`summarize`, for each row",
        seconds(lambda: astrobnn.summarize(posteriors * 50), 50 * count),
    )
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
    report("speed_others", ROWS)


if __name__ == "__main__":
    main(galaxies, others)
