"""Samplers on scenes of many blobs, against errors from a Fisher matrix made here with NumPy."""

from dataclasses import dataclass

import jax.numpy as jnp
import numpy as np
import pytest
from scipy import special

import astrobnn
from astrobnn import SKY, Component, Focus, Parameter, Profile, Task, Uniform
from astrobnn.backends.bnn import refine
from astrobnn.inference.mcmc import run_chain
from astrobnn.inference.proposals import Student

SIDE, NAMES = 32, ("x_0", "y_0", "width", "flux")


@dataclass(frozen=True)
class Blob(Profile):
    parameters = NAMES[:3]

    def brightness(self, values, modes, grid):
        radius2 = (grid.x - values["x_0"]) ** 2 + (grid.y - values["y_0"]) ** 2
        return jnp.exp(-radius2 / (2 * values["width"] ** 2)) / (2 * np.pi * values["width"] ** 2)

    def focus(self, values):
        return Focus(values["x_0"], values["y_0"], 3.0, 16.0, 2.0)


def truth_of(count):
    places = [(3.3 + 6.3 * (i % 5), 4.1 + 7.7 * (i // 5)) for i in range(count)]
    return np.array([(x, y, 1.3 + 0.01 * i, 150.0) for i, (x, y) in enumerate(places)])


def image_of(table):
    edges = np.arange(SIDE + 1) - 0.5
    along = [np.diff(special.ndtr((edges - table[:, [i]]) / table[:, [2]])) for i in (1, 0)]
    return (along[0].T * table[:, 3]) @ along[1]


def blobs(count, neighbors=False):
    named = [
        {f"{name}_b{i}": value for name, value in zip(NAMES, row, strict=True)}
        for i, row in enumerate(truth_of(count))
    ]
    truth = {name: value for each in named for name, value in each.items()}

    @dataclass(frozen=True)
    class Blobs(Task):
        contract = 2
        parameters = tuple(Parameter(name) for name in (*truth, "sky"))

        def default_priors(self, observation):
            reach = {"x": 2, "y": 2, "w": 0.9, "f": 140}
            priors = {k: Uniform(v - reach[k[0]], v + reach[k[0]]) for k, v in truth.items()}
            return priors | {"sky": Uniform(-5, 5)}

        def scene(self, observation):
            return (
                *(Component(Blob(), f"b{i}", neighbor=neighbors and i > 0) for i in range(count)),
                SKY,
            )

        def guess(self, observation):
            return {name: value + 0.1 for name, value in truth.items() if "flux" not in name}

    return Blobs, truth


@dataclass(frozen=True)
class Importance(astrobnn.Estimator):
    """What the bnn backend does after its network."""

    contract = 2

    def estimate(self, task, plan, draws, rng):
        return refine(astrobnn.optimize(plan), draws, rng)


def fisher_errors(table):
    steps = 1e-4 * np.eye(table.size).reshape(-1, *table.shape)
    slopes = [(image_of(table + step) - image_of(table - step)).ravel() / 2e-4 for step in steps]
    slopes = np.array([*slopes, np.ones(SIDE**2)])
    return np.sqrt(np.diag(np.linalg.inv(slopes @ slopes.T)))[:-1]


@pytest.mark.parametrize(
    ("count", "backend", "neighbors"),
    [(20, Importance, False), (12, "emcee", False), (7, Importance, True)],
)
def test_samplers_vouch_for_dozens_of_parameters_and_are_right(count, backend, neighbors):
    task, truth = blobs(count, neighbors)
    data = np.random.default_rng(0).normal(image_of(truth_of(count)))
    image = astrobnn.Observation(data, np.ones(data.shape), np.zeros(data.shape, bool))
    posterior = astrobnn.fit(image, task=task, backend=backend)
    draws = np.array([posterior.draws[name] for name in truth])
    assert not posterior.flags and posterior.diagnostics["ess"] >= 400
    assert posterior.diagnostics["sampler"] == ("mcmc" if backend == "emcee" else "importance")
    ratios = draws.std(1) / fisher_errors(truth_of(count))
    assert ratios.mean() == pytest.approx(1, abs=0.05) and np.abs(np.log(ratios)).max() < 0.3
    pulls = (draws.mean(1) - list(truth.values())) / draws.std(1)
    assert pulls.std() == pytest.approx(1, abs=0.3)


def test_a_wrong_guide_does_not_bias_a_chain():
    rng = np.random.default_rng(0)
    guide = [
        (Student(np.full(3, 1.0), 2 * np.eye(3)), 0.7),
        (Student(np.zeros(3), np.eye(3) / 3), 0.3),
    ]

    def evaluate(points):
        return -np.sum(points**2, 1) / 2, points

    chain = run_chain(evaluate, rng.normal(size=(64, 3)), 20_000, 3000, rng, guide)
    assert chain.converged and chain.draws.mean(0) == pytest.approx([0] * 3, abs=0.04)
    assert chain.draws.std(0) == pytest.approx([1] * 3, abs=0.03)
