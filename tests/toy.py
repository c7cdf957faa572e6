"""A task and a backend that use public names alone: the level of a flat image."""

from dataclasses import dataclass

import numpy as np

from astrobnn import Component, Estimate, Estimator, Flat, Observation, Parameter, Task, Uniform


@dataclass(frozen=True)
class Level(Task):
    contract = 2
    parameters = (Parameter("level", "image"), Parameter("double", "image"))

    def default_priors(self, observation):
        return {"level": Uniform(-10, 10)}

    def derive(self, estimate, observation):
        return {"double": 2 * estimate.draws["level"]}

    def simulate(self, rng, count):
        for level in rng.uniform(-1, 1, count):
            yield (
                Observation(
                    rng.normal(level, 1, (12, 12)), np.ones((12, 12)), np.zeros((12, 12), bool)
                ),
                {"level": level},
            )


@dataclass(frozen=True)
class RenderedLevel(Level):
    def scene(self, observation):
        return (Component(Flat(), amplitude="level"),)

    def guess(self, observation):
        return {}


@dataclass(frozen=True)
class Mean(Estimator):
    confidence: float = 1.0
    contract = 2

    def estimate(self, task, plan, draws, rng):
        observation = plan.observation
        mean = np.average(observation.data, weights=observation.weight)
        return Estimate(
            {"level": rng.normal(mean, observation.weight.sum() ** -0.5 / self.confidence, draws)}
        )
