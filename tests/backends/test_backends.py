import importlib.util

import numpy as np
import pytest
from mocks import PLAIN, TRUTH, assert_agree, assert_recovers, galaxy, light, star
from tensorflow_probability.substrates.jax import distributions as tfd

import astrobnn
from astrobnn.backends import bnn
from astrobnn.testing import CHECKS, check_calibration

needs_imfit = pytest.mark.skipif(
    not importlib.util.find_spec("pyimfit"), reason="needs the extra [imfit]"
)
EASY = {
    "ranges": {
        "snr": (80, 200),
        "r_eff_pix": (3, 5),
        "n": (0.7, 1.5),
        "ellip": (0.2, 0.6),
        "size": (32, 32),
        "psf_fwhm": (0, 0),
    }
} | PLAIN


@pytest.mark.parametrize("check", CHECKS)
@pytest.mark.parametrize(
    ("task", "backend", "keywords"),
    [
        ("lsbg", "bnn", {"ranges": {"snr": (30, 500), "r_eff_pix": (2, 12), "size": (48, 80)}}),
        ("lsbg", "bnn", {"refine": False, "mask_neighbors": False}),
        ("lsbg", "emcee", EASY | {"max_steps": 60}),
        pytest.param("lsbg", "pyimfit", EASY | {"rounds": 25}, marks=needs_imfit),
        ("lens", "bnn", {"refine": False}),
    ],
)
def test_our_own_plugins_conform(check, task, backend, keywords):
    slow = check is check_calibration and backend != "bnn"
    check(task, backend, **keywords, **({"count": 20} if slow else {}))


@pytest.mark.parametrize("check", [check for check in CHECKS if check is not check_calibration])
def test_the_lens_likelihood_conforms(check):
    check("lens", "bnn")


def test_bnn_and_emcee_agree():
    first, second = (
        astrobnn.fit(galaxy(flux=600), backend=backend) for backend in ("bnn", "emcee")
    )
    assert_agree(first, second, TRUTH)
    assert first.diagnostics["ess"] >= 400 and first.diagnostics["pareto_k"] < 0.7
    assert not first.flags and not second.flags


def test_mcmc_takes_over_when_the_weights_cannot_be_trusted(monkeypatch):
    expected = astrobnn.fit(galaxy())
    monkeypatch.setattr(bnn, "WORST_K", -9)
    found = astrobnn.fit(galaxy())
    assert found.diagnostics["sampler"] == "mcmc"
    assert_agree(expected, found)


def test_a_short_chain_is_flagged():
    assert "not_converged" in astrobnn.fit(galaxy(), backend="emcee", max_steps=20).flags


def test_an_objects_answer_depends_on_its_row_and_not_on_its_company():
    first, second = (
        astrobnn.fit_many([galaxy(1), galaxy()]),
        astrobnn.fit_many([None, galaxy(), galaxy()]),
    )
    assert first[1].draws["n"] == pytest.approx(second[1].draws["n"])
    assert second[2].draws["n"] != pytest.approx(second[1].draws["n"])


@needs_imfit
def test_imfit_agrees_honours_mask_and_fixed_values_and_is_silent(capfd):
    image = galaxy(extra=star(40, 40, 900))
    image.mask = np.hypot(*(np.indices(image.shape) - 40)) < 9
    keywords = PLAIN | {"priors": {"sky": 0, "x_0": 32.3, "r_eff": (1, 3)}}
    found = astrobnn.fit(image, backend="pyimfit", rounds=40, **keywords)
    assert_agree(
        astrobnn.fit(image, **keywords),
        found,
        ["r_eff", "n", "ellip", "theta", "y_0", "mag"],
        0.6,
        0.4,
    )
    assert set(found.draws["x_0"]) == {32.3}
    assert "correlated" in found.message and found.diagnostics["failed_rounds"] == 0
    assert capfd.readouterr() == ("", "")


@needs_imfit
def test_imfit_uses_the_poisson_likelihood():
    # With errors from the data, three photons a pixel would put the sky a whole photon low.
    counts = np.random.default_rng(0).poisson(light(psf=None).clip(0) + 3)
    assert_recovers(
        astrobnn.fit(counts / 2, backend="pyimfit", gain=2, rounds=25, **PLAIN),
        TRUTH | {"sky": 1.5, "flux": 1250},
    )


@needs_imfit
def test_imfit_fits_a_nucleus_and_further_bands():
    bands = {
        "g": galaxy(1, star(32.3, 30.8, 100), flux=1250),
        "r": galaxy(0, star(32.3, 30.8, 200)),
    }
    found = astrobnn.fit(
        bands, backend="pyimfit", rounds=15, reference_band="r", **PLAIN | {"nucleus": True}
    )
    assert_recovers(
        found, {"flux_nucleus_r": 200, "flux_nucleus_g": 100, "g-r": 0.753, "n": 1.2}, 4
    )


@needs_imfit
@pytest.mark.parametrize("priors", [{"n": tfd.Normal(1.0, 0.1)}, {"mag": (18, 19)}, {"flux": 2500}])
def test_imfit_refuses_a_prior_that_it_cannot_express(priors):
    with pytest.raises(astrobnn.InputError, match="cannot express"):
        astrobnn.fit(galaxy(), backend="pyimfit", priors=priors)


def test_without_imfit_the_error_gives_the_install_command(monkeypatch):
    monkeypatch.setattr(importlib.util, "find_spec", lambda name: None)
    with pytest.raises(astrobnn.InputError, match=r"pip install .*\[imfit\]"):
        astrobnn.fit(galaxy(), backend="pyimfit")


@pytest.mark.parametrize("backend", ["bnn", "emcee"])
def test_a_mixture_prior_keeps_only_the_mode_that_the_data_allow(backend):
    modes = tfd.MixtureSameFamily(tfd.Categorical(probs=[0.5, 0.5]), tfd.Normal([1.2, 4.0], 0.02))
    n = astrobnn.fit(galaxy(), backend=backend, priors={"n": modes}, **PLAIN).draws["n"]
    assert n.mean() == pytest.approx(1.2, abs=0.02) and n.std() < 0.025


@needs_imfit
def test_imfit_says_what_it_leaves_out():
    assert (
        "leaves out their structure" in astrobnn.fit(galaxy(), backend="pyimfit", rounds=10).message
    )
