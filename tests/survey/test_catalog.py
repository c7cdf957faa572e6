import shutil
import signal
import subprocess
import sys
import time

import numpy as np
import pytest
from astropy import units as u
from astropy.nddata import CCDData, StdDevUncertainty
from astropy.table import Table
from mocks import kernel, light, star, wcs

import astrobnn

PLACES = np.array([(60.3, 70.6), (200.5, 60.2), (150.1, 200.7), (280.0, 150.0)])
RADII = [5, 7, 22, 4]
WCS = wcs(angle=25, centre=(150, 150))


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder, shape = tmp_path_factory.mktemp("tile"), (300, 340)
    scene = sum(
        light(shape, x_0=x, y_0=y, r_eff_pix=r, flux=300 * r)
        for (x, y), r in zip(PLACES, RADII, strict=True)
    )
    data = np.random.default_rng(0).normal(
        scene + light(shape, x_0=72, y_0=86, r_eff_pix=2, flux=6000) + star(20, 250, 900, shape)
    )
    data[240:260, 270:290] = np.nan
    CCDData(
        data, unit="nJy", uncertainty=StdDevUncertainty(np.ones(shape)), psf=kernel(), wcs=WCS
    ).write(folder / "tile.fits")
    Table(np.tile(PLACES[:2], (40, 1)), names=["x", "y"]).write(folder / "long.csv")
    return folder


def on_sky(places):
    sky = WCS.pixel_to_world(*np.transpose(places))
    return Table({"RA": sky.ra.deg, "Dec": sky.dec.deg})


def test_every_row_comes_back_in_order_on_the_tiles_pixels(folder, tmp_path):
    catalog = on_sky([*PLACES, (900, 900), (1, 150), (280, 250), (5, 5)])
    catalog["RA"][-1] = np.nan
    catalog["id"], catalog["MAG"] = [f"{i:022d}" for i in range(8)], np.arange(8) * u.mag
    table = astrobnn.fit_catalog(
        folder / "tile.fits",
        catalog,
        output=tmp_path / "t.fits",
        posteriors=tmp_path / "all",
        contact_sheet=tmp_path / "s.png",
    )
    assert list(table["id"]) == list(catalog["id"]) and list(table["MAG"].value) == list(range(8))
    assert (
        pytest.approx(PLACES, abs=0.6)
        == np.array([table["x_0"].unmasked.value[:4], table["y_0"].unmasked.value[:4]]).T
    )
    assert table["r_eff_pix"].unmasked.value[:4] == pytest.approx(RADII, rel=0.15)
    assert table["dec_fit"].unmasked.value[:4] == pytest.approx(catalog["Dec"][:4], abs=0.2 / 3600)
    assert table["stamp_size"][0] == 64 and table["stamp_size"][2] >= 128
    assert (
        list(table["flags"][:5]) == ["", "", "", "", "failed"]
        and "off the image" in table["message"][4]
    )
    assert (
        "edge" in table["flags"][5]
        and "bad_pixels" in table["flags"][6]
        and "cannot be read" in table["message"][7]
    )
    stored = astrobnn.read_results(tmp_path / "t.fits")
    assert (
        stored["flux"].unit == u.nJy
        and stored.meta["backend"] == "bnn"
        and stored["mag_fit"][0] == table["mag_fit"][0]
    )
    assert np.median(
        astrobnn.Posterior.read(tmp_path / "all" / "2.fits").draws["x_0"]
    ) == pytest.approx(table["x_0"][2].value)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["all", "s.png", "t.fits"]
    with pytest.raises(astrobnn.InputError, match="exists"):
        astrobnn.fit_catalog(folder / "tile.fits", catalog, output=tmp_path / "t.fits")


def test_tiles_psfs_and_sizes_may_come_from_lists_or_columns(folder, tmp_path):
    whole = astrobnn.read(folder / "tile.fits")
    halves = [astrobnn.cutout(whole, (x, 150), (300, 200)) for x in (99.5, 239.5)]
    for name, half in zip("ab", halves, strict=True):
        half.write(tmp_path / f"{name}.fits")
    catalog = on_sky(PLACES[[3, 0, 1]])
    catalog["file"], catalog["seeing"], catalog["side"] = (
        ["b.fits", "a.fits", "b.fits"],
        [0.95] * 3,
        [16, 12, 20] * u.arcsec,
    )
    catalog.write(tmp_path / "c.ecsv")
    listed = astrobnn.fit_catalog(halves, catalog, psf=[kernel(), kernel()])
    named = astrobnn.fit_catalog("file", tmp_path / "c.ecsv", psf="seeing", size="side")
    assert list(listed["tile"]) == ["image 1", "image 0", "image 1"] and list(
        named["tile"]
    ) == list(catalog["file"])
    assert list(named["stamp_size"]) == [64, 48, 80]
    assert named["r_eff_pix"].value == pytest.approx(listed["r_eff_pix"].value, rel=0.2)
    assert listed["x_0"].value == pytest.approx([140, 60.3, 60.5], abs=0.3)


def test_bands(folder):
    tile = astrobnn.read(folder / "tile.fits")
    redder = CCDData(2 * tile.data, unit=tile.unit, wcs=tile.wcs, psf=tile.psf)
    table = astrobnn.fit_catalog({"g": folder / "tile.fits", "r": redder}, on_sky(PLACES[1:2]))
    assert table["g-r"][0].value == pytest.approx(0.753, abs=0.01)


def test_an_empty_catalogue_gives_an_empty_table(folder, tmp_path):
    assert (
        len(
            astrobnn.fit_catalog(
                folder / "tile.fits", on_sky(PLACES)[:0], output=tmp_path / "t.fits"
            )
        )
        == 0
    )


@pytest.fixture(scope="module")
def unbroken(folder):
    return astrobnn.fit_catalog(folder / "tile.fits", folder / "long.csv", draws=200)


def assert_same(table, expected):
    assert table.colnames == expected.colnames
    for name in ("x_0", "r_eff", "n_lo", "mag_hi"):
        assert table[name].value == pytest.approx(expected[name].value, rel=1e-4)


def test_a_killed_run_resumes_and_refuses_other_inputs(folder, unbroken, tmp_path):
    inputs, output = (folder / "tile.fits", folder / "long.csv"), tmp_path / "t.ecsv"
    process = subprocess.Popen(
        [sys.executable, "-m", "astrobnn", "catalog", *inputs, "--draws", "200", "-o", output]
    )
    while process.poll() is None and not list(tmp_path.glob("*.unfinished/0*.json")):
        time.sleep(0.02)
    process.send_signal(signal.SIGKILL)
    process.wait()
    assert not output.exists()
    with pytest.raises(astrobnn.InputError, match="other settings"):
        astrobnn.fit_catalog(*inputs, output=output, draws=200, seed=1)
    with pytest.raises(astrobnn.InputError, match="catalogue"):
        astrobnn.fit_catalog(inputs[0], on_sky(PLACES), output=output, draws=200)
    with pytest.raises(astrobnn.InputError, match="other images"):
        astrobnn.fit_catalog(shutil.copy(inputs[0], tmp_path), inputs[1], output=output, draws=200)
    counts = []
    astrobnn.fit_catalog(
        *inputs, output=output, draws=200, progress=lambda done, total: counts.append(done)
    )
    assert 0 < counts[0] < counts[-1] == 80
    assert_same(astrobnn.read_results(output), unbroken)


def test_a_cluster_gives_the_same_table_though_a_worker_is_killed(folder, unbroken):
    import os

    from distributed import Client, LocalCluster

    with (
        LocalCluster(
            n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None
        ) as cluster,
        Client(cluster) as client,
    ):
        victims = list(client.run(os.getpid).values())[:1]

        def kill(done, total):
            if done and victims:
                os.kill(victims.pop(), signal.SIGKILL)

        table = astrobnn.fit_catalog(
            folder / "tile.fits", folder / "long.csv", draws=200, client=client, progress=kill
        )
    assert not victims
    assert_same(table, unbroken)
