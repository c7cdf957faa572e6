import numpy as np
import pytest
from astropy import units as u
from astropy.table import Table

import astrobnn
from astrobnn.results.tables import read_table
from astrobnn.survey.catalog.positions import HEADINGS, read_positions


def positions(path):
    found = read_positions(read_table(path, HEADINGS), True)
    return np.array([found.first, found.second]).T


@pytest.mark.parametrize(
    "text",
    [
        "id,ra,dec\n007,150.25,-30.5\n008,15,0.25\n",
        "\ufeffid,RA (deg),Dec [deg],,\r\n007,150.25,-30.5,,\r\n,,,,\r\n\r\n008,15,0.25,,\r\n",
        "My dwarfs, with ra and dec\n\nid;RAJ2000;DEJ2000\n007;150,25;-30,5\n008;15;0,25\n",
        "id|ra|dec\n|h|deg\n---|---|---\n007|10.0166666667|-30.5\n008|1|0.25\n",
        "# made on Monday\n# id ra dec\n007  150.25 -30.5\n# a remark\n008 15 0.25\n",
        "id\tALPHA_J2000\tDELTA_J2000\n007\t10:01:00\t-30:30:00\n008\t01h00m00s\t+00d15m00s\n",
        'id,ra,dec\n"007", "10 01 00", "−30 30 00"\n008,1 00 00,00 15 00',
    ],
)
def test_text_as_people_save_it(text, tmp_path):
    (path := tmp_path / "c.csv").write_text(text, "utf-8", newline="")
    assert positions(path) == pytest.approx(np.array([[150.25, -30.5], [15, 0.25]]))
    assert list(read_table(path, HEADINGS)["id"]) == ["007", "008"]


@pytest.mark.parametrize(
    ("name", "kind"),
    [
        ("c.fits", "fits"),
        ("c.cat", "fits"),
        ("c.ECSV", "ascii.ecsv"),
        ("c.vot", "votable"),
        ("c.parquet", "parquet"),
    ],
)
def test_other_formats_keep_their_units(name, kind, tmp_path):
    Table({"coord_ra": [np.pi / 2] * u.rad, "coord_dec": [-30] * u.deg}).write(
        tmp_path / name, format=kind
    )
    assert positions(tmp_path / name) == pytest.approx(np.array([[90, -30]]))


def test_source_extractor_counts_from_one(tmp_path):
    (path := tmp_path / "test.cat").write_text(
        "#   1 NUMBER  Running number\n#   2 X_IMAGE  Position  [pixel]\n#   3 Y_IMAGE  Position "
        " [pixel]\n 1 11.5 21.0\n"
    )
    assert positions(path).tolist() == [[10.5, 20]]


@pytest.mark.parametrize(
    "identifier",
    ["0012", "12345678901234567890123", "9007199254740993", "1E5", "+12", "1_000", "#1", "Sérsic"],
)
def test_identifiers_keep_every_character(identifier, tmp_path):
    (path := tmp_path / "c.csv").write_text(f"id,x,y\n{identifier},1,2\n,3,4\n", "utf-8")
    assert str(read_table(path, HEADINGS)["id"][0]) == identifier


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a,b\n1,2\n", "position columns"),
        ("ra,dec\n1,2,3\n", "more in the row"),
        ("ra,RA,dec\n1,2,3\n", "both ra and RA"),
        ("x;y\n1,234;2,500\n", "two ways"),
        ("ra,dec\nfoo,bar\n", "no position can be read"),
    ],
)
def test_an_ambiguous_file_names_the_cause(text, message, tmp_path):
    (path := tmp_path / "c.csv").write_text(text)
    with pytest.raises(astrobnn.InputError, match=message):
        positions(path)
