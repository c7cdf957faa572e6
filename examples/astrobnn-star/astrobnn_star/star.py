"""A task: a star with a Moffat profile."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any, ClassVar

import numpy as np

from astrobnn import (
    SKY,
    Component,
    Estimate,
    Focus,
    Grid,
    LogUniform,
    Observation,
    Parameter,
    Prior,
    Profile,
    Task,
    Uniform,
    model_images,
)


@dataclass(frozen=True)
class Moffat(Profile):
    """A round Moffat profile of unit flux."""

    beta: float

    parameters: ClassVar[tuple[str, ...]] = ("x_0", "y_0", "fwhm")

    def brightness(self, values: Mapping[str, Any], modes: Any, grid: Grid) -> Any:
        alpha2 = values["fwhm"] ** 2 / (4 * (2 ** (1 / self.beta) - 1))
        radius2 = (grid.x - values["x_0"]) ** 2 + (grid.y - values["y_0"]) ** 2
        return (self.beta - 1) / (np.pi * alpha2) * (1 + radius2 / alpha2) ** -self.beta

    def focus(self, values: dict[str, Any]) -> Focus:
        width = values["fwhm"]
        return Focus(values["x_0"], values["y_0"], core=width / 2, radius=width, reach=width)


@dataclass(frozen=True)
class Star(Task):
    """The position, width and flux of a star."""

    #: The Moffat exponent. A field is an option: ``fit(image, task="star", beta=2.5)``.
    beta: float = 3.0
    #: The rough (x, y) of a galaxy that lies under the star, if there is one.
    host: tuple[float, float] | None = None

    contract: ClassVar[int] = 2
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
        priors: dict[str, Prior] = {
            "x_0": Uniform(0, width),
            "y_0": Uniform(0, height),
            "fwhm": LogUniform(1, 20),
            "flux": LogUniform(noise, 1e4 * most),
            "sky": Uniform(-most, most),
        }
        if self.host:
            for name, at in zip(("x_0_host", "y_0_host"), self.host, strict=True):
                priors[name] = Uniform(at - 5, at + 5)
            priors |= {"fwhm_host": LogUniform(4, 60), "flux_host": Uniform(0, 1e6 * most)}
        return priors

    def derive(self, estimate: Estimate, observation: Observation) -> dict[str, Any]:
        if observation.zeropoint is None:
            return {}
        return {"mag": observation.zeropoint - 2.5 * np.log10(estimate.draws["flux"])}

    # These two make it `Renders`, from which the core builds a likelihood.

    def scene(self, observation: Observation) -> tuple[Component, ...]:
        star = Component(Moffat(self.beta), amplitude="flux")
        if not self.host:
            return star, SKY
        # A neighbour is fitted too, and widens the star's errors, but needs no columns.
        return star, SKY, Component(Moffat(2.0), "host", neighbor=True)

    def guess(self, observation: Observation) -> dict[str, Any]:
        y, x = np.indices(observation.data.shape)
        light = (observation.data - np.median(observation.data)) * ~observation.mask
        peak = np.argmax(light / (25 + observation.distance2(x, y)))
        host = (
            {"x_0_host": self.host[0], "y_0_host": self.host[1], "fwhm_host": 12.0}
            if self.host
            else {}
        )
        return {"x_0": x.flat[peak], "y_0": y.flat[peak], "fwhm": 3.0} | host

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
            (model,) = model_images(self.scene(blank), truth, blank)
            yield replace(blank, data=rng.normal(model)), truth
