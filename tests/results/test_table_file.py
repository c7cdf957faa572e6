import csv

import pytest
from astropy import units as u
from astropy.table import QTable, Table

import astrobnn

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
