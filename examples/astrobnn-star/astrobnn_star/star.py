"""A task: a star with a Moffat profile."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any, ClassVar

import numpy as np

from astrobnn import (
    Focus,
    Grid,
    LogUniform,
    Observation,
    Parameter,
    Prior,
    Task,
    Uniform,
    model_images,
)


@dataclass(frozen=True)
class Star(Task):
    """The position, width and flux of a star."""

    #: The Moffat exponent. A field is an option: ``fit(image, task="star", beta=2.5)``.
    beta: float = 3.0

    contract: ClassVar[int] = 1
    parameters: ClassVar[tuple[Parameter, ...]] = (
        Parameter("x_0", "pix", "Column of the centre", axis=0),
        Parameter("y_0", "pix", "Row of the centre", axis=1),
        Parameter("fwhm", "pix", "Full width at half maximum", limits=(0, np.inf)),
        Parameter("flux", "image", "Total flux"),
        Parameter("sky", "image", "Sky level"),
        Parameter("mag", "mag", "Magnitude"),
    )

    def default_priors(self, observation: Observation) -> dict[str, Prior]:
        height, width = observation.data.shape
        noise, most = observation.sigma.min(), np.abs(observation.data).max()
        return {
            "x_0": Uniform(0, width),
            "y_0": Uniform(0, height),
            "fwhm": LogUniform(1, 20),
            "flux": LogUniform(noise, 1e4 * most),
            "sky": Uniform(-most, most),
        }

    def derive(self, draws: dict[str, Any], observation: Observation) -> dict[str, Any]:
        if observation.zeropoint is None:
            return {}
        return {"mag": observation.zeropoint - 2.5 * np.log10(draws["flux"])}

    # These three make it `Renders`, from which the core builds a likelihood.

    def render(self, parameters: Mapping[str, Any], grid: Grid) -> dict[str, Any]:
        alpha2 = parameters["fwhm"] ** 2 / (4 * (2 ** (1 / self.beta) - 1))
        radius2 = (grid.x - parameters["x_0"]) ** 2 + (grid.y - parameters["y_0"]) ** 2
        star = (self.beta - 1) / (np.pi * alpha2) * (1 + radius2 / alpha2) ** -self.beta
        return {"flux": star, "sky": 1.0}

    def guess(self, observation: Observation) -> dict[str, Any]:
        y, x = np.indices(observation.data.shape)
        light = (observation.data - np.median(observation.data)) * ~observation.mask
        peak = np.argmax(light / (25 + observation.distance2(x, y)))
        return {"x_0": x.flat[peak], "y_0": y.flat[peak], "fwhm": 3.0}

    def focus(self, parameters: dict[str, Any]) -> Focus:
        width = parameters["fwhm"]
        return Focus(
            parameters["x_0"], parameters["y_0"], core=width / 2, radius=width, reach=width
        )

    # This makes it `Simulates`, with which the core trains networks and checks calibration.

    def simulate(
        self, rng: np.random.Generator, count: int
    ) -> Iterator[tuple[Observation, dict[str, Any]]]:
        blank = Observation(np.zeros((24, 24)), np.ones((24, 24)), np.zeros((24, 24), bool))
        for _ in range(count):
            truth = {
                "x_0": rng.uniform(10, 13),
                "y_0": rng.uniform(10, 13),
                "fwhm": np.exp(rng.uniform(np.log(2), np.log(5))),
                "flux": np.exp(rng.uniform(np.log(200), np.log(2000))),
                "sky": rng.uniform(-1, 1),
            }
            yield replace(blank, data=rng.normal(model_images(self, truth, blank)[0])), truth
