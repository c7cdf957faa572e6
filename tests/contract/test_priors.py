import pickle

import numpy as np
import pytest
from astropy import units as u
from mocks import PLAIN, galaxy
from scipy import stats
from tensorflow_probability.substrates.jax import bijectors as tfb, distributions as tfd
from toy import RenderedLevel

import astrobnn
from astrobnn.contract.priors import log_prior, read_priors

FAINT = galaxy(flux=500)


@pytest.mark.parametrize("refine", [True, False])
@pytest.mark.parametrize(
    "priors",
    [
        {"n": (0.5, 1.0), "sky": 0},
        {"r_eff": (1.7, 1.9), "mu_eff": (23, 25)},
        {"mag": 20.25, "ellip": 0.4},
        {"mu_eff": 24.0, "r_eff": 1.75},
        {"theta": (-150, -140), "x_0": 32.3},
    ],
)
def test_ranges_and_fixed_values_hold_in_the_units_of_the_table(priors, refine):
    posterior = astrobnn.fit(FAINT, priors=priors, refine=refine, **PLAIN)
    for name, prior in priors.items():
        low, high = np.min(prior), np.max(prior)
        assert (
            low - 1e-9 <= posterior.draws[name].min() <= posterior.draws[name].max() <= high + 1e-9
        )
        assert (np.ptp(posterior.draws[name]) > 0.01) == (high > low)


def test_quantities_are_converted():
    draws = astrobnn.fit(FAINT, priors={"r_eff": (1700 * u.mas, 0.03 * u.arcmin)}, **PLAIN).draws[
        "r_eff"
    ]
    assert (draws.min(), draws.max()) == pytest.approx((1.7, 1.8), abs=0.01)


@pytest.mark.parametrize(
    ("name", "mean", "width"),
    [("n", 1.0, 0.01), ("sky", 0.0, 1e-3), ("mag", 20.25, 3e-3), ("r_eff", 1.75, 5e-3)],
)
def test_a_narrow_tfp_distribution_is_the_posterior(name, mean, width):
    posterior = astrobnn.fit(FAINT, priors={name: tfd.Normal(mean, width)}, **PLAIN)
    assert posterior.draws[name].mean() == pytest.approx(mean, abs=0.3 * width)
    assert posterior.draws[name].std() == pytest.approx(width, rel=0.15)
    assert {"name": "Normal", "loc": mean, "scale": width}.items() <= next(
        p for p in posterior.meta["priors"].values() if p["name"] == "Normal"
    ).items()


def test_with_no_signal_the_posterior_is_the_prior():
    # This fails if any Jacobian between the sampler's coordinates and the priors' is wrong.
    priors = {"mu_eff": (40, 42), "r_eff": (1, 3), "ellip": (0, 0.8), "x_0": (28, 34), "y_0": 31}
    noise = galaxy(flux=1e-6)
    draws = astrobnn.fit(noise, priors=priors, draws=4000, **PLAIN).draws
    flat = priors | {"theta": (0, 180), "log_n": (np.log(0.2), np.log(8))}
    draws = dict(draws) | {"theta": draws["theta"] % 180, "log_n": np.log(draws["n"])}
    for name in flat.keys() - {"y_0"}:
        assert (
            stats.kstest(
                draws[name], stats.uniform(flat[name][0], np.ptp(flat[name])).cdf
            ).statistic
            < 0.06
        ), name


def test_the_network_alone_is_flagged_when_few_of_its_draws_survive():
    assert (
        "few_draws"
        in astrobnn.fit(galaxy(), priors={"n": 4}, refine=False, mask_neighbors=False).flags
    )


ODDS = tfd.Categorical(probs=[0.3, 0.7])
#: Each with its two components in SciPy.
MIXTURES = {
    "normals": (
        tfd.MixtureSameFamily(ODDS, tfd.Normal([-0.5, 0.4], [0.1, 0.3])),
        (stats.norm(-0.5, 0.1), stats.norm(0.4, 0.3)),
    ),
    "a gap": (
        tfd.MixtureSameFamily(ODDS, tfd.Uniform([-1.0, 0.1], [-0.1, 2.0])),
        (stats.uniform(-1, 0.9), stats.uniform(0.1, 1.9)),
    ),
    "other supports": (
        tfd.Mixture(ODDS, [tfd.Normal(-0.3, 0.2), tfd.Exponential(3.0)]),
        (stats.norm(-0.3, 0.2), stats.expon(0, 1 / 3)),
    ),
    "transformed": (
        tfb.Exp()(tfd.MixtureSameFamily(ODDS, tfd.Normal([-2.0, -1.0], 0.3))),
        (stats.lognorm(0.3, 0, np.exp(-2)), stats.lognorm(0.3, 0, np.exp(-1))),
    ),
}


@pytest.mark.parametrize("name", MIXTURES)
def test_a_mixture_has_scipys_density_also_in_a_worker(name):
    mixture, (first, second) = MIXTURES[name]
    priors = read_priors({"level": mixture}, RenderedLevel.parameters)
    x = np.random.default_rng(0).uniform(-2, 3, 200)
    for each in (priors, pickle.loads(pickle.dumps(priors))):
        assert np.exp(log_prior(each, {"level": x})) == pytest.approx(
            0.3 * first.pdf(x) + 0.7 * second.pdf(x), rel=1e-3, abs=1e-9
        )


@pytest.mark.parametrize("name", ["normals", "a gap"])
def test_a_mixture_prior_gives_the_closed_form_posterior(name):
    mixture, (first, second) = MIXTURES[name]
    image = astrobnn.Observation(
        np.zeros((12, 12)), np.full((12, 12), 6.0), np.zeros((12, 12), bool)
    )
    posterior = astrobnn.fit(image, RenderedLevel(), "emcee", priors={"level": mixture})
    x = np.linspace(-3, 3, 6001)
    cumulative = np.cumsum((0.3 * first.pdf(x) + 0.7 * second.pdf(x)) * stats.norm(0, 0.5).pdf(x))
    distance = stats.kstest(
        posterior.draws["level"], lambda at: np.interp(at, x, cumulative / cumulative[-1])
    )
    assert distance.statistic < 0.1
    assert posterior.meta["priors"]["level"]["mixture_distribution"]["probs"] == [0.3, 0.7]


@pytest.mark.parametrize(
    ("prior", "message"),
    [
        (tfd.Poisson(2.0), "continuous"),
        (tfd.Deterministic(2.0), "continuous"),
        (tfd.Uniform(-2.0, -1.0), "beyond"),
    ],
)
def test_a_distribution_that_cannot_be_a_prior_is_refused(prior, message):
    with pytest.raises(astrobnn.InputError, match=message):
        astrobnn.fit(FAINT, priors={"n": prior})
