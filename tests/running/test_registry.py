import subprocess
import sys
from dataclasses import dataclass

import numpy as np
import pytest
from toy import Level, Mean, RenderedLevel

import astrobnn
from astrobnn.running import registry
from astrobnn.testing import CHECKS, check_calibration

IMAGE = np.random.default_rng(0).normal(0.3, 1, (20, 20))


@pytest.mark.parametrize("check", CHECKS)
def test_a_strangers_task_and_backend_conform(check):
    check(Level(), Mean())


@pytest.mark.parametrize("confidence", [2, 0.4])
def test_a_backend_with_wrong_error_bars_fails(confidence):
    with pytest.raises(AssertionError, match="68% intervals of level"):
        check_calibration(Level(), Mean(), confidence=confidence)


def test_the_core_gives_a_strangers_model_its_closed_form_posterior():
    draws = astrobnn.fit(IMAGE, RenderedLevel(), "emcee").draws["level"]
    assert draws.mean() == pytest.approx(IMAGE.mean(), abs=0.01)
    assert draws.std() == pytest.approx(1 / 20, rel=0.12)


@pytest.fixture
def installed(tmp_path, monkeypatch):
    (info := tmp_path / "stranger-1.0.dist-info").mkdir()
    tasks = "level = toy:Level\nbroken = no_such_module:Task\nlens = toy:Level"
    (info / "entry_points.txt").write_text(
        f"[astrobnn.tasks]\n{tasks}\n[astrobnn.backends]\nmean = toy:Mean\n"
    )
    monkeypatch.syspath_prepend(tmp_path)
    registry.plugins.cache_clear()
    yield
    registry.plugins.cache_clear()


def test_broken_and_clashing_plugins_leave_the_rest_working(installed):
    with pytest.raises(astrobnn.InputError, match=r"failed to import.*no_such_module"):
        astrobnn.fit(IMAGE, "broken")
    with pytest.raises(astrobnn.InputError, match="both claim the task 'lens'"):
        astrobnn.fit(IMAGE, "lens")
    assert astrobnn.fit(IMAGE, "level", "mean").meta["backend"] == "mean"
    assert "lsbg.poor_fit" in registry.all_flags()


def test_a_plugin_for_another_contract_is_refused():
    class Old(Level):
        contract = 0

    with pytest.raises(astrobnn.InputError, match="contract 0"):
        astrobnn.fit(IMAGE, Old(), Mean())


def test_an_option_that_both_declare_needs_configured_objects():
    @dataclass(frozen=True)
    class Clashing(Level):
        confidence: float = 0

    with pytest.raises(astrobnn.InputError, match="configured objects"):
        astrobnn.fit(IMAGE, Clashing(), Mean(), confidence=2)
    assert astrobnn.fit(IMAGE, Clashing(), Mean(2)).draws["level"].std() == pytest.approx(
        1 / 40, rel=0.12
    )


@pytest.mark.parametrize(
    "code",
    ["import astrobnn", "from astrobnn.cli import main; main(['list'], standalone_mode=False)"],
)
def test_importing_and_listing_load_nothing_heavy(code):
    check = "import sys; assert not {'jax', 'keras', 'matplotlib', 'scipy'} & sys.modules.keys()"
    result = subprocess.run(
        [sys.executable, "-c", f"{code}; {check}"], capture_output=True, text=True
    )
    assert (result.returncode, result.stderr) == (0, "")
    assert ("lsbg" in result.stdout) if "list" in code else not result.stdout


def test_every_public_name_exists():
    assert all(getattr(astrobnn, name) for name in astrobnn.__all__)
