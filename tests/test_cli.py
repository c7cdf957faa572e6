import numpy as np
import pytest
from astropy.io import fits
from astropy.table import Table
from click.testing import CliRunner
from mocks import galaxy, kernel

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
    assert Table.read("t.csv")["g-r"][0] == pytest.approx(0.753, abs=0.03)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("fit missing.fits", "no file"),
        ("fit a.fits --task nope", "unknown task"),
        ("fit a.fits --set seed=x", "whole number"),
        ("fit a.fits -o a.fits --overwrite", "one of the images"),
        ("fit a.fits -o t.xlsx", ".ecsv"),
        ("fit a.fits -o nowhere/t.fits", "folder is missing"),
        ("fit a.fits --task lens --backend emcee", "would work: bnn"),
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
