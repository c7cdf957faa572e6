import bz2
import gzip

import numpy as np
import pytest
from astropy import units as u
from astropy.coordinates import SkyCoord
from astropy.io import fits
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
        "# columns: id, ra, dec\nid,ra,dec\n007,150.25,-30.5\n008,15,0.25\n",
        "| id | ra | dec |\n|----|----|----|\n| 007 | 150.25 | -30.5 |\n| 008 | 15 | 0.25 |\n",
        'note,id,ra,dec\n"two\nlines",007,150.25,-30.5\n5" wide,008,15,0.25\n',
        'id ra dec note\n007 150.25 -30.5 ""\n008\t15 0.25 "a dwarf"\n',
        "id,ra_deg,dec_deg\n007,150:15:00,-30:30:00\n008,15:00:00,00:15:00\n",
        "id,RA [deg],Dec [deg]\n007,150 15 00,-30 30 00\n008,15 00 00,00 15 00\n",
        "```\nid\u00a0ra dec\n- - -\n007 150.25 -30.5\n008 15 0.25\n```\n",
        "id,ra_hours,dec\n007,10.0166666667,-30.5\n008,1,0.25\n",
        "id,world_centroid_alpha,world_centroid_delta\n007,150.25,-30.5\n008,15,0.25\n",
        # As VizieR writes tab-separated values, and IRSA its own tables.
        "#Column\tmag\t(F4.1)\tMagnitude\n" * 80
        + '_RAJ2000\t_DEJ2000\tid\tRAJ2000\tDEJ2000\ndeg\tdeg\t \t"h:m:s"\t"d:m:s"\n'
        + "---\t---\t---\t---\t---\n150.25\t-30.5\t007\t10 01\t-30 30\n"
        + "015.00\t+00.25\t008\t01 00\t+00 15\n",
        "\\fixlen = T\n\\ ra (deg)\n|  id|     ra|    dec|  mag|\n|char| double| double| real|\n"
        "|    |    deg|    deg|  mag|\n|null|   null|   null| null|\n"
        "  007  150.25   -30.5  null\n  008      15    0.25  21.5\n",
    ],
    ids=lambda text: text[:30],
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
    (path := tmp_path / "c.csv").write_text(f"id,x,y,note\n{identifier},1,2\n,3,4\n", "utf-8")
    assert str(read_table(path, HEADINGS)["id"][0]) == identifier


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a,b\n1,2\n", "position columns"),
        ("ra,dec\n1,2,3\n", "more in the row"),
        ("ra,RA,dec\n1,2,3\n", "both ra and RA"),
        ("x;y\n1,234;2,500\n", "two ways"),
        ("x;y\n1.500,25;2\n15,5;3\n", "two ways"),
        ("x,y\ndeg,deg\n15,3\n", "not in pixels"),
        ("ra,dec\nfoo,bar\n", "no position can be read"),
        ('x,y,note\n1,2,ok\n3,4,"big\n5,6,ok\n', "line 3 .* quote"),
        ('x,y,note\n1,2,"big\n3,4,ok\n5,6,about 5"\n7,8,ok\n', "line 2 .* quote"),
        ('x,y,note\n1,2,ok\n3,4,"big', "line 3 .* quote"),
        ('x,y,note\n1,2,"big\n' + "3,4,ok\n" * 30_000, "line 2 .* quote"),
        ("id mag x y\n1 20 3 4\n\n2    5 6\n", "line 4 .* blank"),
        ("# made today\nid mag x y\n1    3 4\n2 20 5 6\n", "line 3 .* blank"),
        ("ra,dec\n10:00:00,1\n150:15:00,2\n", "beyond 24 hours"),
        ("RA (B1950),Dec (B1950)\n10,1\n", "1950"),
    ],
    ids=lambda value: value[:30],
)
def test_an_ambiguous_file_names_the_cause(text, message, tmp_path):
    (path := tmp_path / "c.csv").write_text(text)
    with pytest.raises(astrobnn.InputError, match=message):
        positions(path)


@pytest.mark.parametrize("module", [gzip, bz2])
@pytest.mark.parametrize("kind", ["csv", "ecsv", "fits", "vot", "tbl", "txt"])
def test_a_compressed_table_is_read_unless_it_is_cut_short(kind, module, tmp_path):
    table = Table(np.random.default_rng(0).uniform(0, 90, (50, 2)), names=["ra", "dec"])
    named = {"vot": "votable", "tbl": "ascii.ipac", "txt": "ascii.mrt"}
    table.write(whole := tmp_path / f"c.{kind}", format=named.get(kind))
    packed = module.compress(whole.read_bytes())
    (path := tmp_path / f"c.{kind}.{'gz' if module is gzip else 'bz2'}").write_bytes(packed)
    assert positions(path) == pytest.approx(np.array([table["ra"], table["dec"]]).T)
    path.write_bytes(packed[:-40])
    with pytest.raises(astrobnn.InputError):
        positions(path)


def test_all_chips_of_a_mosaic_are_read_or_none(tmp_path):
    hdus = [fits.PrimaryHDU()]
    for ras in [1.0, 2.0], [], [3.0]:
        hdus.append(fits.BinTableHDU(Table({"Field Header Card": ["END"]}), name="LDAC_IMHEAD"))
        objects = Table({"ALPHA_J2000": ras, "DELTA_J2000": ras})
        hdus.append(fits.BinTableHDU(objects, name="LDAC_OBJECTS"))
    fits.HDUList(hdus).writeto(path := tmp_path / "c.cat")
    assert positions(path)[:, 0].tolist() == [1, 2, 3]
    assert list(read_table(path, HEADINGS)["EXT_NUMBER"]) == [1, 1, 3]
    path.write_bytes(path.read_bytes()[:-4000])
    with pytest.raises(astrobnn.InputError, match="cut short"):
        positions(path)


@pytest.mark.parametrize("kind", ["ecsv", "fits"])
def test_photutils_catalogues_give_their_pixels_and_their_sky(kind, tmp_path):
    from mocks import wcs
    from photutils.segmentation import SegmentationImage, SourceCatalog

    image = np.zeros((20, 30))
    image[4:7, 10:13] = 1
    sources = SourceCatalog(image, SegmentationImage(image.astype(int)), wcs=wcs())
    (table := sources.to_table()).meta.clear()
    table.write(path := tmp_path / f"c.{kind}")
    sky = wcs().pixel_to_world(11, 5).icrs
    assert positions(path)[0] == pytest.approx([sky.ra.deg, sky.dec.deg], abs=1e-8)
    pixels = read_positions(read_table(path, HEADINGS), False)
    assert (pixels.first[0], pixels.second[0]) == (11, 5)


@pytest.mark.parametrize(
    ("names", "named", "first"),
    [
        ("pixel_centroid_x pixel_centroid_y", None, 9),  # SourceXtractor++ adds 1 for FITS
        ("x_fit y_fit", None, 10),
        ("ra dec", None, 10),
        ("XPEAK_IMAGE YPEAK_IMAGE", {"x": "xpeak_image", "y": "YPEAK_IMAGE"}, 9),
        ("col row", {"y": "row", "x": "col"}, 10),
        ("host_ra_h host_dec", {"ra": "host_ra_h", "dec": "host_dec"}, 150),
        ("ra dec", "host", 1),
    ],
)
def test_the_columns_that_are_meant_beat_a_hosts_coordinates(names, named, first):
    table = Table({"host": SkyCoord([1], [2], unit="deg"), **dict.fromkeys(names.split(), (10,))})
    assert read_positions(table, True, named).first[0] == pytest.approx(first)


def test_a_first_row_without_a_position_is_not_taken_for_a_rule(tmp_path):
    (path := tmp_path / "c.csv").write_text("id,x,y\nlost,--,--\nfound,1,2\n")
    assert list(read_table(path, HEADINGS)["id"]) == ["lost", "found"]
