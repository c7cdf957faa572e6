"""Catalogue runs on a simulated 10k x 10k tile: python benchmarks/catalogs.py [PART...]"""

import os
import signal
import subprocess
import sys
import time

import numpy as np
from astropy.io import fits
from astropy.table import Table
from peers import point_fit
from reference import CACHE, SEED, galaxy_mocks, main, report
from speed import CORES, process, seconds

import astrobnn

TILE = CACHE / "tile.fits"


def catalog(count):
    """The first of 10,000 galaxies, each in its own cell of 100² pixels, in random order."""
    if not TILE.exists():
        import galsim

        rng, psf = np.random.default_rng([SEED, 6]), galsim.Moffat(3.5, fwhm=4 * galaxy_mocks.SCALE)
        shapes = [
            galaxy_mocks.draw(galaxy_mocks.survey(rng)[3] | {"x_0": 49.5, "y_0": 49.5}, 100, psf)
            for _ in range(200)
        ]
        data = rng.standard_normal((100, 100, 100, 100), np.float32)
        for row, column in np.ndindex(100, 100):
            shape = shapes[rng.integers(200)]
            data[row, :, column] += (
                np.exp(rng.uniform(np.log(40), np.log(300))) * shape / np.linalg.norm(shape)
            )
        planes = {
            "SCI": data.reshape(10_000, 10_000),
            "ERR": np.ones((10_000, 10_000), "f4"),
            "PSF": psf.drawImage(nx=31, ny=31, scale=galaxy_mocks.SCALE).array,
        }
        header = fits.Header({"PIXSCALE": galaxy_mocks.SCALE, "MAGZERO": 30.0})
        fits.HDUList(
            [
                fits.PrimaryHDU(header=header),
                *(fits.ImageHDU(a, name=name) for name, a in planes.items()),
            ]
        ).writeto(TILE)
    places = np.random.default_rng(0).permutation(
        np.mgrid[49.5:10_000:100, 49.5:10_000:100].reshape(2, -1).T
    )
    Table(places[:count], names=["x", "y"]).write(
        path := CACHE / f"catalog_{count}.csv", overwrite=True
    )
    return path


def command(count, name, *more):
    return ["-m", "astrobnn", "catalog", TILE, catalog(count), "-o", CACHE / name, *more]


def scaling():
    process(*command(32, "warm.fits", "--overwrite"))
    rows = []
    for count in (1000, 10_000):
        took, memory = process(*command(count, f"out_{count}.fits", "--overwrite"))
        rows.append(
            {
                "Galaxies": f"{count:,}",
                "Wall time, with start-up": f"{took:.0f} s",
                "A second": f"{count / took:.1f}",
                "Peak memory": memory,
            }
        )
    tile, table = astrobnn.read(TILE), astrobnn.read_results(CACHE / "out_10000.fits")
    stamps = [
        astrobnn.cutout(tile, (row["x"], row["y"]), row["stamp_size"]) for row in table[:1000]
    ]
    astrobnn.fit_many(stamps[:200])
    rate = 1 / seconds(lambda: astrobnn.fit_many(stamps), 1000)
    rows.append({"Galaxies": "`fit_many` on 1,000 of the same stamps", "A second": f"{rate:.1f}"})
    report("catalog_scaling", rows)
    imfit = seconds(lambda: [point_fit(stamp, 1) for stamp in stamps[:40]], 40)
    costs = {"astrobnn, a posterior each": took / count * CORES, "Imfit, a point fit each": imfit}
    report(
        "catalog_cost",
        [
            {"A million galaxies": name, "Core-hours": f"{cost * 1e6 / 3600:.0f}"}
            for name, cost in costs.items()
        ],
    )


def overhead():
    """Warm: what reading stamps costs, and what choosing their sizes does."""
    table = astrobnn.read_results(CACHE / "out_10000.fits")["x", "y", "stamp_size"][:400]
    tile = astrobnn.read(TILE)
    stamps = [astrobnn.cutout(tile, (row["x"], row["y"]), row["stamp_size"]) for row in table]
    runs = {
        "`fit_many`": lambda: astrobnn.fit_many(stamps),
        "`fit_catalog`, sizes from a column": lambda: astrobnn.fit_catalog(
            TILE, table, size="stamp_size"
        ),
        "`fit_catalog`, sizes from the galaxies": lambda: astrobnn.fit_catalog(TILE, table),
    }
    astrobnn.fit_many(stamps[:150])
    rows = [
        {"The same 400 stamps": k, "A second": f"{1 / seconds(run, 400):.1f}"}
        for k, run in runs.items()
    ]
    report("catalog_overhead", rows)


def robustness():
    from distributed import Client, LocalCluster

    process(*command(160, "unbroken.fits", "--overwrite"))
    expected = astrobnn.read_results(CACHE / "unbroken.fits")

    def row(name, table):
        names = [
            n
            for n in expected.colnames
            if n.startswith(("x_0", "r_eff", "n", "ellip", "mag_", "mu_")) and "nucleus" not in n
        ]
        worst = max(
            np.max(np.abs(np.asarray(table[n]) / np.asarray(expected[n]) - 1))
            for n in names
            if not n.startswith("noise")
        )
        return {
            "Run of 160 galaxies": name,
            "Largest relative difference from an unbroken run": f"{worst:.1g}",
        }

    (output := CACHE / "killed.fits").unlink(missing_ok=True)
    rng, kills = np.random.default_rng(SEED), 0
    while not output.exists():
        child = subprocess.Popen(
            [sys.executable, *command(160, output.name)], stdout=subprocess.DEVNULL
        )
        try:
            child.wait(rng.uniform(1, 8))
        except subprocess.TimeoutExpired:
            child.kill()
            child.wait()
            kills += 1
    rows = [row(f"Killed {kills} times, and resumed", astrobnn.read_results(output))]
    with (
        LocalCluster(
            n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None
        ) as cluster,
        Client(cluster) as client,
    ):
        (output := CACHE / "cluster.fits").unlink(missing_ok=True)
        child = subprocess.Popen(
            [sys.executable, *command(160, output.name, "--scheduler", cluster.scheduler_address)]
        )
        while child.poll() is None and not list(CACHE.glob("cluster.fits.unfinished/0*")):
            time.sleep(0.1)
        os.kill(next(iter(client.run(os.getpid).values())), signal.SIGKILL)
        child.wait()
    report(
        "catalog_robustness",
        [*rows, row("Two workers, one of them killed", astrobnn.read_results(output))],
    )


if __name__ == "__main__":
    main(scaling, overhead, robustness)
