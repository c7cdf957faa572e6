import contextlib
import csv
import warnings

import numpy as np
import pytest
from astropy import units as u
from astropy.coordinates import SkyCoord
from astropy.io import fits
from astropy.table import Column, MaskedColumn, QTable, Table
from astropy.time import Time
from toy import Level, Mean

import astrobnn
from astrobnn.results import fits_table, summary, table_file, tables

pytestmark = pytest.mark.filterwarnings("ignore:hdu= was not specified")

TABLE = QTable(
    {
        "名前": ["銀河 é", "=1+1"],
        "flux": [1.5, 2] * u.electron / u.s,
        "g-r": [0.5, -1] * u.mag,
        "flags": ["", "edge"],
    },
    meta={"format": 1, "options": {"n": [1, 2]}},
)


@pytest.mark.parametrize("name", ["t.fits", "t.ecsv"])
def test_results_come_back_whole(name, tmp_path):
    astrobnn.write_results(TABLE, tmp_path / name)
    again = astrobnn.read_results(tmp_path / name)
    assert dict(again.meta) == TABLE.meta
    assert all(list(again[name]) == list(TABLE[name]) for name in TABLE.colnames)


def test_text_in_a_csv_stays_text(tmp_path):
    astrobnn.write_results(TABLE, tmp_path / "t.csv")
    assert list(csv.reader((tmp_path / "t.csv").read_text("utf-8").splitlines()))[2][:3] == [
        "'=1+1",
        "2.0",
        "-1.0",
    ]


def test_a_csv_of_results_opens_with_its_identifiers(tmp_path):
    table = Table(
        {"id": ["007", "010"], "n": [1.5, 2.25], "flags": ["", "edge"], "message": [""] * 2}
    )
    astrobnn.write_results(table, tmp_path / "t.csv")
    again = astrobnn.read_results(tmp_path / "t.csv")
    assert [list(row) for row in again] == [list(row) for row in table]
    assert again.meta["format"] == 1


def every_type(count, rng):
    """Columns with their types' extreme values, whole and with holes."""
    table = Table({"id": [f"#{i} é" for i in range(count)]})
    for dtype in map(np.dtype, "bBhHiIqQfd?"):
        if dtype.kind in "iu":
            low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
            values = rng.integers(low, high, count, dtype, endpoint=True)
            values[:3] = low, high, np.array(999999).astype(dtype)  # NumPy's own fill value
        else:
            values = rng.normal(size=count).clip(0).astype(dtype)
        holes = (rng.random(count) < 0.3) & (np.arange(count) > 2)
        table[dtype.name] = values
        table[f"masked {dtype}"] = MaskedColumn(values, mask=holes)
        if dtype.kind != "b":
            table[f"{dtype} in s"] = MaskedColumn(values, mask=holes, unit="s")
    table["apertures"] = Column(rng.normal(size=(count, 2, 3)), unit="nJy")
    table["pairs"], table["bits"] = [["a", "bé"]] * count, rng.random((count, 3)) < 0.5
    table["notes"] = np.array(["x" * (i + 1) for i in range(count)], object)
    return table


def plain(column):
    values = getattr(column, "unmasked", column)
    return np.ma.array(np.asarray(values), mask=np.array(getattr(column, "mask", False))).tolist()


@pytest.mark.parametrize("name", ["t.fits", "t.ecsv"])
@pytest.mark.parametrize("block", [1000, 10**7])
def test_every_type_comes_back_unchanged_in_blocks_of_any_size(name, block, tmp_path, monkeypatch):
    monkeypatch.setattr(fits_table, "_BLOCK_BYTES", 4 * block)
    monkeypatch.setattr(table_file, "_BLOCK_CELLS", block // 2)
    table = every_type(40, np.random.default_rng(block))
    astrobnn.write_results(table_file.as_qtable(table), tmp_path / name)
    again = astrobnn.read_results(tmp_path / name)
    assert again.colnames == table.colnames
    for column in table.columns.values():
        assert plain(again[column.name]) == plain(column), column.name
        assert again[column.name].unit == column.unit
        assert column.dtype.kind in "OU" or again[column.name].dtype.name == column.dtype.name
    assert plain(Table.read(tmp_path / name)["int8"]) == plain(table["int8"])
    if name == "t.fits":
        with fits.open(tmp_path / name) as hdus:
            hdus.verify("exception")


MIXINS = QTable(
    {
        "宿主": SkyCoord([1.5, 200], [-4, 5], unit="deg", frame="fk5", equinox="J2010"),
        "seen": Time(["2024-01-02T03:04:05.123456789", "2025-01-01"], scale="tai"),
        "flags": ["", "edge"],
    }
)


@pytest.mark.parametrize("name", ["t.fits", "t.ecsv"])
def test_coordinates_and_times_come_back_as_such(name, tmp_path):
    astrobnn.write_results(MIXINS, tmp_path / name)
    again = astrobnn.read_results(tmp_path / name)
    assert all(again["宿主"] == MIXINS["宿主"]) and all(again["seen"] == MIXINS["seen"])
    assert (again["seen"].scale, again["seen"].format) == ("tai", "isot")
    assert isinstance(Table.read(tmp_path / name).columns[0], SkyCoord)


def test_a_csv_spells_out_coordinates_and_times(tmp_path):
    astrobnn.write_results(MIXINS, tmp_path / "t.csv")
    row = next(csv.DictReader((tmp_path / "t.csv").read_text("utf-8").splitlines()))
    assert (row["宿主.ra"], row["宿主.dec"], row["seen"]) == (
        "1.5",
        "-4.0",
        "2024-01-02T03:04:05.123",
    )


@pytest.mark.parametrize("name", ["t.fits", "t.ecsv", "t.csv"])
def test_a_damaged_table_opens_or_is_an_input_error(name, tmp_path):
    astrobnn.write_results(TABLE, path := tmp_path / name)
    whole, rng = path.read_bytes(), np.random.default_rng(0)
    cuts = [0, len(whole) // 2, len(whole) - 2880] if name == "t.fits" else [0, len(whole) - 8]
    for cut in cuts:
        path.write_bytes(whole[:cut])
        with pytest.raises(astrobnn.InputError):
            astrobnn.read_results(path)
    used = np.flatnonzero(~np.isin(np.frombuffer(whole, "u1"), [0, 32]))
    for at in rng.choice(used, 40):
        path.write_bytes(whole[:at] + bytes([rng.integers(33, 127)]) + whole[at + 1 :])
        with contextlib.suppress(astrobnn.InputError), warnings.catch_warnings():
            warnings.simplefilter("ignore")
            assert isinstance(astrobnn.read_results(path), QTable)


@pytest.mark.parametrize("name", ["t.fits", "t.ecsv", "t.csv"])
def test_a_long_table_is_compact_where_that_loses_nothing(name, tmp_path, monkeypatch):
    monkeypatch.setattr(summary, "LONG", 10)
    monkeypatch.setattr(summary, "MOST_TEXT", 100)
    monkeypatch.setattr(tables, "MOST_TEXT", 100)
    rng, units = np.random.default_rng(0), {"n": u.one, "ra": u.deg}
    posteriors = [
        astrobnn.Posterior(
            {"n": rng.normal(1, 0.1, 50), "ra": rng.normal(200, 1e-5, 50)},
            units,
            message="Sérsic" * (row % 2),
        )
        for row in range(20)
    ]
    table = astrobnn.summarize(posteriors)
    assert (table["n"].dtype, table["ra"].dtype, table["message"].dtype) == ("f4", "f8", object)
    astrobnn.write_results(table, tmp_path / name)
    again = astrobnn.read_results(tmp_path / name)
    for parameter, sigma in ("n", 0.1), ("ra", 1e-5):
        expected = [np.median(posterior.draws[parameter]) for posterior in posteriors]
        assert again[parameter].value == pytest.approx(expected, abs=1e-4 * sigma, rel=0)
    assert list(again["message"][:2]) == ["", "Sérsic"]


def test_a_table_of_failures_alone_has_its_parameters_masked():
    table = astrobnn.summarize(astrobnn.fit_many([None, None], Level(), Mean()))
    assert list(table["flags"]) == ["failed"] * 2
    for name in ("level", "level_lo", "level_hi", "double"):
        assert table[name].mask.all()
