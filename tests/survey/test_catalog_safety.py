"""Nothing is lost or mixed up, whatever happens to a run. The toy task keeps these quick."""

import os
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pytest
from astropy import units as u
from astropy.coordinates import SkyCoord
from astropy.io import fits
from astropy.table import Column, Table
from astropy.time import Time
from toy import Level, Mean

import astrobnn
from astrobnn.running import workers

ROWS = Table({"x": np.linspace(20, 180, 48), "y": np.full(48, 20.0)})
#: An entry for each fit, and the error that the next fits raise.
FITS, FAULTS = [], []


@dataclass(frozen=True)
class Counted(Mean):
    def estimate(self, *arguments, **keywords):
        FITS.append(None)
        if FAULTS:
            raise FAULTS.pop()
        return super().estimate(*arguments, **keywords)


@pytest.fixture(autouse=True)
def tile(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    fits.writeto("tile.fits", np.random.default_rng(0).normal(size=(40, 200)))
    FITS.clear()


def run(rows=ROWS, **keywords):
    keywords = {"output": "t.fits", "size": 16, "draws": 20, "workers": 1} | keywords
    return astrobnn.fit_catalog("tile.fits", rows, Level(), Counted(), **keywords)


def interrupt(**keywords):
    """Leave an unfinished run, with two chunks of its three."""

    def stop(done, total):
        if done >= 32:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        run(progress=stop, **keywords)
    FITS.clear()
    return sorted(Path("t.fits.unfinished").glob("0*.json"))


def names(folder="."):
    return sorted(path.name for path in Path(folder).iterdir())


@pytest.mark.parametrize(
    "damage",
    [lambda text: b"", lambda text: text[:-9], lambda text: text.replace(b"0.", b"1.", 1)],
    ids=["emptied", "cut", "one digit"],
)
def test_a_damaged_chunk_alone_is_made_again(damage):
    expected = run(output=None)
    first, _ = interrupt()
    first.write_bytes(damage(first.read_bytes()))
    assert list(run()["level"]) == list(expected["level"])
    assert len(FITS) == 2 * 16 and names() == ["t.fits", "tile.fits"]


@pytest.mark.parametrize("record", [b"", b"[]", b"{}", b"\xff{", None])
@pytest.mark.parametrize(("seed", "fitted"), [(0, 16), (1, 48)])
def test_without_its_record_a_run_still_knows_its_own_chunks(record, seed, fitted):
    interrupt()
    path = Path("t.fits.unfinished/run.json")
    path.unlink() if record is None else path.write_bytes(record)
    run(seed=seed)
    assert len(FITS) == fitted


def test_a_row_without_memory_is_tried_again_on_resume():
    FAULTS.append(MemoryError())
    interrupt()
    assert not any(run()["flags"]) and len(FITS) == 2 * 16


def test_a_run_that_ends_with_such_a_row_keeps_its_work():
    FAULTS.append(MemoryError())
    with pytest.warns(astrobnn.AstrobnnWarning, match="memory"):
        assert list(run()["flags"]).count("failed") == 1
    FITS.clear()
    assert not any(run(overwrite=True)["flags"])
    assert len(FITS) == 16 and names() == ["t.fits", "tile.fits"]


@pytest.mark.parametrize("other", [{"overwrite": True}, {"output": "u.fits", "overwrite": True}])
def test_a_second_run_on_one_output_is_refused(other):
    refusals = []

    def intrude(done, total):
        with pytest.raises(astrobnn.InputError, match="another run") as refusal:
            run(seed=1, posteriors="kept", **other)
        refusals.append(refusal)

    table = run(ROWS[:3], progress=intrude, posteriors="kept")
    assert refusals and list(table["level"]) == list(run(ROWS[:3], output=None)["level"])


@pytest.mark.parametrize("name", ["tile.fits", "mask.fits"])
def test_a_file_that_changes_stops_the_run(name):
    fits.writeto("mask.fits", np.zeros((40, 200), "u1"))

    def change(done, total):
        if done:
            status = Path(name).stat()
            os.utime(name, ns=(status.st_atime_ns, status.st_mtime_ns + 10**9))

    with pytest.raises(astrobnn.InputError, match=f"{name} changed"):
        run(progress=change, mask="mask.fits")
    assert len(list(Path("t.fits.unfinished").glob("0*.json"))) == 1


def test_an_overwritten_run_leaves_no_stale_posterior_and_spares_other_files():
    run(ROWS[:4], posteriors="kept")
    fits.writeto("kept/7.fits", np.zeros((2, 2)))
    run(Table({"x": [-50.0, 30], "y": [20, 20]}), posteriors="kept", overwrite=True)
    assert names("kept") == ["1.fits", "7.fits"]


def test_the_file_of_a_tile_in_memory_is_not_replaced():
    tile = astrobnn.read("tile.fits")
    with pytest.raises(astrobnn.InputError, match="holds an image"):
        astrobnn.fit_catalog(tile, ROWS, Level(), Mean(), output="tile.fits", overwrite=True)


def test_an_unfinished_run_gives_no_right_to_other_files():
    interrupt(contact_sheet="s.png")
    Path("s.png").write_text("mine")
    with pytest.raises(astrobnn.InputError, match="exists"):
        run(contact_sheet="s.png")
    Path("t.fits.unfinished/notes.txt").write_text("mine")
    run(seed=1, overwrite=True)
    assert names("t.fits.unfinished") == ["notes.txt"]


def test_posteriors_that_were_deleted_are_made_again_on_resume():
    first, _ = interrupt(posteriors="kept")
    Path(f"kept/{16 * int(first.stem)}.fits").unlink()
    run(posteriors="kept")
    assert len(names("kept")) == 48 and len(FITS) == 2 * 16


@pytest.mark.parametrize(
    ("columns", "keywords", "message"),
    [
        ({"curve": np.array([np.ones(1), np.ones(2)], object)}, {}, "column curve"),
        ({f"c{i}": [0, 0] for i in range(990)}, {}, "992 columns"),
        ({"EXT_NUMBER": [1, 2]}, {}, "chip"),
        ({}, {"contact_sheet": "s.doc"}, "figure"),
        ({}, {"posteriors": "tile.fits"}, "not a folder"),
        ({}, {"posteriors": ".", "output": "0.fits"}, "named like a posterior"),
        ({}, {"workers": 0}, "workers"),
    ],
)
def test_what_cannot_be_done_is_refused_before_any_fit(columns, keywords, message):
    with pytest.raises(astrobnn.InputError, match=message):
        run(Table({"x": [20, 40], "y": [20, 20], **columns}), **keywords)
    assert not FITS and names() == ["tile.fits"]


@pytest.mark.parametrize("output", ["t.fits", "t.ecsv"])
def test_the_catalogues_columns_come_back_unchanged(output):
    rows = ROWS[:2]
    rows["kind"], rows["objid"] = np.array([2, -3], "i1"), Column([2**60 + 1, 7], unit="ct")
    rows["host"], rows["seen"] = (
        SkyCoord([1, 2], [4, 5], unit="deg"),
        Time([6e4, 5e4], format="mjd"),
    )
    for table in run(rows, output=output), astrobnn.read_results(output):
        assert table["kind"].dtype == "i1" and table["kind"].tolist() == [2, -3]
        assert table["objid"].unit == u.ct and table["objid"].value.tolist() == [2**60 + 1, 7]
        assert all(table["host"] == rows["host"]) and all(table["seen"] == rows["seen"])


@pytest.mark.parametrize("output", ["t.fits", "t.ecsv", "t.csv"])
def test_a_result_serves_as_a_catalogue(output):
    first = run(ROWS[:2], output=output)
    run(output, output="again" + output)
    again = astrobnn.read_results("again" + output)
    assert list(again["level_fit"].value) == list(first["level"].value)
    assert list(again["flags_fit"]) == ["", ""]


@pytest.mark.parametrize("count", [0, 2])
def test_a_table_of_failed_rows_has_its_columns(count):
    run(Table({"x": [-50.0] * count, "y": [20.0] * count}))
    table = astrobnn.read_results("t.fits")
    assert len(table["double_hi"]) == count and list(table["flags"]) == ["failed"] * count


def test_a_chunk_that_kills_its_workers_fails_alone_and_is_fitted_on_resuming(monkeypatch):
    crew, hazard = workers.Crew, Path("hazard").absolute()
    monkeypatch.setattr(workers, "Crew", lambda job, threads, processes: crew(job, 0, 1))
    data = np.random.default_rng(0).normal(size=(40, 200))
    data[20, 100] = 1000  # only the stamps of the second chunk hold it
    fits.writeto("tile.fits", data, overwrite=True)

    class Dying(Mean):
        def estimate(self, task, plan, *rest):
            if plan.observation.data.max() > 100 and hazard.exists():
                os._exit(1)
            return super().estimate(task, plan, *rest)

    def fit(**keywords):
        return astrobnn.fit_catalog("tile.fits", ROWS, Level(), Dying(), size=16, **keywords)

    expected = fit()["level"]
    hazard.touch()
    with pytest.warns(astrobnn.AstrobnnWarning, match="worker died"):
        first = fit(output="t.fits", posteriors="kept")
    assert list(first["flags"]) == [""] * 16 + ["failed"] * 16 + [""] * 16
    assert "died" in first["message"][16] and len(names("kept")) == 48
    hazard.unlink()
    done = []
    again = fit(
        output="t.fits", posteriors="kept", overwrite=True, progress=lambda *at: done.append(at[0])
    )
    assert done == [32, 48] and list(again["level"]) == list(expected)
