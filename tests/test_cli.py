import numpy as np
import pytest
from astropy.io import fits
from astropy.table import Table
from click.testing import CliRunner
from mocks import galaxy, kernel, light

import astrobnn
from astrobnn.cli import main


@pytest.fixture
def run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    galaxy().write("a.fits")
    return lambda line: CliRunner().invoke(main, line, catch_exceptions=False)


@pytest.mark.parametrize("command", list(main.commands))
def test_every_command_has_an_example(command, run):
    assert f"  astrobnn {command}" in run(f"{command} --help").output.split("Example")[1]


def test_fit_gives_what_python_gives(run):
    assert (
        run(
            "fit a.fits --prior n=0.5,2 --prior sky=0 --set nucleus=False -o t.ecsv --posteriors "
            "kept"
        ).exit_code
        == 0
    )
    expected = astrobnn.fit(galaxy(), priors={"n": (0.5, 2), "sky": 0}, nucleus=False)
    assert astrobnn.read_results("t.ecsv")["n"][0].value == pytest.approx(
        np.median(expected.draws["n"])
    )
    assert astrobnn.Posterior.read("kept/a.posterior.fits").draws["n"] == pytest.approx(
        expected.draws["n"]
    )


def test_one_bad_file_among_several_gives_a_failed_row_and_exit_code_1(run):
    assert run("fit a.fits missing.fits -o t.fits").exit_code == 1
    assert list(astrobnn.read_results("t.fits")["flags"]) == ["", "failed"]


def test_bands_come_from_several_files(run):
    fits.writeto("psf.fits", kernel())
    galaxy(1, flux=5000).write("b.fits")
    assert run("fit a.fits b.fits --bands g,r --psf psf.fits -o t.csv").exit_code == 0
    row = Table.read("t.csv")[0]
    sigma = (row["g-r_hi"] - row["g-r_lo"]) / 2
    assert row["g-r"] == pytest.approx(0.753, abs=3 * sigma) and sigma < 0.04


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("fit missing.fits", "no file"),
        ("fit a.fits --task nope", "unknown task"),
        ("fit a.fits --set seed=x", "whole number"),
        ("fit a.fits -o a.fits --overwrite", "is an input"),
        ("fit a.fits --posteriors a.fits", "not a folder"),
        ("catalog a.fits c.csv -o t.fits --contact-sheet s.doc", ".png"),
        ("catalog a.fits c.csv -o t.fits --positions ra=A", "ra and dec"),
        ("calibrate --figure c.doc", ".png"),
        ("fit a.fits -o t.xlsx", ".ecsv"),
        ("fit a.fits -o nowhere/t.fits", "folder is missing"),
        ("fit a.fits --task lens --backend pyimfit", "would work: bnn, emcee"),
        ("catalog a.fits missing.csv -o t.fits", "cannot read"),
        ("train --recipe nope", "tanoglidis2022"),
        ("train --steps 0", "steps"),
        ("simulate -o mocks --set ranges=3", "ranges"),
    ],
)
def test_a_mistake_is_one_line_and_exit_code_2(line, message, run):
    result = run(line)
    assert result.exit_code == 2
    assert message in result.stderr and result.stderr.count("\n") == 1


def test_simulated_files_can_be_fitted(run):
    ranges = '{"snr": [200, 300], "r_eff_pix": [4, 6], "n": [1, 1.5]}'
    assert run(f"simulate -o mocks --count 2 --set 'ranges={ranges}'").exit_code == 0
    truth = astrobnn.read_results("mocks/truth.ecsv")[1]
    assert astrobnn.fit("mocks/" + truth["file"])["mag"].pdf_median().value == pytest.approx(
        truth["mag"].value, abs=0.15
    )


def test_calibrate_writes_a_table_and_a_figure(run, tmp_path):
    assert (
        "cover_68"
        in run(
            "calibrate --count 12 --set refine=false --set mask_neighbors=false -o c.ecsv "
            "--figure c.png"
        ).output
    )
    assert astrobnn.read_results("c.ecsv").meta["fits"] == 12
    assert (tmp_path / "c.png").stat().st_size > 10_000


def test_the_demo_recovers_its_truth_and_replaces_nothing(run, tmp_path):
    (tmp_path / "demo.png").write_text("mine")
    output = run("demo").output
    _, truth, median, low, high, _ = next(
        line for line in output.splitlines() if " r_eff " in line
    ).split()
    assert abs(float(median) - float(truth)) < 1.5 * (float(high) - float(low))
    assert "Flags: none" in output
    assert (tmp_path / "demo.png").read_text() == "mine" and (tmp_path / "demo-2.png").exists()


@pytest.mark.parametrize(
    "line",
    [
        "fit a.fits --psf b.fits -o b.fits",
        "fit a.fits --mask link.fits -o ./b.fits",
        "fit a.fits --weight b.fits -o link.fits",
        "fit a.fits a.posterior.fits --posteriors .",
        "catalog a.fits c.csv --psf b.fits -o b.fits",
        "catalog a.fits c.csv --error b.fits -o b.fits",
        "catalog a.fits c.csv -o c.csv",
        "catalog 0.fits c.csv -o t.fits --posteriors .",
        "calibrate b.fits -o b.fits",
        "calibrate a.fits --psf b.fits -o link.fits",
        "train --task lens --set sources=b.fits -o b.fits",
        "simulate --task lens --set sources=. -o .",
    ],
)
def test_no_command_replaces_an_input(line, run, tmp_path):
    (tmp_path / "c.csv").write_text("x,y\n30,30\n")
    for name in "b", "0", "a.posterior", "mock_000000":
        fits.writeto(f"{name}.fits", light((64, 64)))
    (tmp_path / "link.fits").symlink_to("b.fits")
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    assert "is an input" in run(line + " --overwrite").stderr
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before


def test_a_figure_without_an_ending_does_not_replace_the_png(run, tmp_path):
    (tmp_path / "c.png").write_text("mine")
    assert "c.png exists" in run("calibrate --figure c").stderr


def test_a_smaller_simulation_leaves_no_mock_without_a_truth(run, tmp_path):
    run("simulate -o mocks --count 2")
    assert run("simulate -o mocks --count 1").exit_code == 2
    run("simulate -o mocks --count 1 --overwrite")
    assert {path.name for path in (tmp_path / "mocks").iterdir()} == {
        "mock_000000.fits",
        "truth.ecsv",
    }


def test_a_catalogue_may_have_flags_and_name_its_positions(run, tmp_path):
    (tmp_path / "c.csv").write_text("column,row,FLAGS\n-90,30,3\n")
    result = run("catalog a.fits c.csv --positions x=column,y=row --workers 1 -o t.fits")
    assert "Flags: 1 failed" in result.output
    assert astrobnn.read_results("t.fits")["FLAGS"][0] == 3


def test_a_table_of_failed_files_has_its_columns(run):
    assert run("fit missing.fits gone.fits --workers 1 -o t.fits").exit_code == 1
    assert astrobnn.read_results("t.fits")["r_eff_hi"].mask.all()
