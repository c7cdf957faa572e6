"""The lsbg task: its options, and how its parts meet the plugin contract."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, ClassVar

import numpy as np

from astrobnn.contract.chart import Chart
from astrobnn.contract.estimator import Estimate
from astrobnn.contract.priors import Priors, Uniform, Values
from astrobnn.contract.task import Parameter, Task
from astrobnn.errors import InputError
from astrobnn.images.observation import Observation
from astrobnn.networks.recipe import Recipe
from astrobnn.plugins.lsbg import columns, imfit, preparation, review, simulator
from astrobnn.plugins.lsbg.locate import locate
from astrobnn.plugins.lsbg.priors import default_priors, own_priors
from astrobnn.plugins.lsbg.profile import Profile, ShearChart
from astrobnn.plugins.lsbg.recipe import FrameRecipe
from astrobnn.plugins.lsbg.tanoglidis import TanoglidisRecipe
from astrobnn.scene.canvas import EXACT_NODES


@dataclass(frozen=True)
class Lsbg(Profile, Task):
    """The Sérsic profile of a galaxy, in one band or several."""

    #: Whether to find and mask other sources.
    mask_neighbors: bool = True
    #: ``"measured"`` from the residual, or ``"white"`` to trust the stated errors as independent.
    noise: str = "measured"
    #: Whether to fit a central point source. By default, one is fitted if the data call for it.
    nucleus: bool | None = None
    #: The bands to read from a file that has several.
    bands: Any = None
    #: The band that alone decides the centre and the shape.
    reference_band: str | None = None
    #: What the simulator draws: ``(low, high)`` by name, or ``"tanoglidis2022"``.
    ranges: Any = ()

    contract: ClassVar[int] = 1
    parameters: ClassVar[tuple[Parameter, ...]] = columns.PARAMETERS
    multiband: ClassVar[bool] = True
    models: ClassVar[Path | None] = Path(__file__).parent

    def __post_init__(self) -> None:
        for name, allowed in (
            ("noise", ("measured", "white")),
            ("nucleus", (None, True, False)),
            ("mask_neighbors", (True, False)),
        ):
            if getattr(self, name) not in allowed:
                raise InputError(f"{name} is {getattr(self, name)!r}. Choose from {allowed}")
        object.__setattr__(self, "ranges", simulator.read_ranges(self.ranges))
        if self.bands is not None:
            names = (
                self.bands.replace(",", " ").split() if isinstance(self.bands, str) else self.bands
            )
            object.__setattr__(self, "bands", tuple(names))

    def columns(self, observation: Observation) -> tuple[Parameter, ...]:
        """Each band has its own photometry."""
        return columns.columns(observation)

    def default_priors(self, observation: Observation) -> Priors:
        """Uniform in the centre, log flux, log r_eff, log n, ellip, theta and the sky."""
        return default_priors(
            observation, bool(self.nucleus or observation.diagnostics.get("nucleus"))
        )

    def priors(self, observation: Observation, given: Priors) -> Priors:
        """A prior on r_eff, mag or mu_eff takes the place of that on r_eff_pix or flux."""
        own, allowed = (
            own_priors(given, observation),
            default_priors(observation, True) if given else {},
        )
        for name in own.keys() - allowed.keys():
            raise InputError(
                f"{name} is derived, and takes no prior. Use r_eff, mag, "
                f"mu_eff or {', '.join(allowed)}"
            )
        if any("nucleus" in name for name in own) and not self.nucleus:
            raise InputError("a prior on the nucleus needs nucleus=True")
        return self.default_priors(observation) | own

    def guess(self, observation: Observation) -> Values:
        """An exponential disc with the moments of the image."""
        band = preparation.clearest(observation)
        blob, linear = locate(band), band.to_first[:, :2]
        seeing = np.trace(band.psf.covariance) / 2 if band.psf else 0
        stretch = min(np.hypot(blob.e1, blob.e2), 0.6)
        radius = 1.4 * np.sqrt(max(blob.width**2 - seeing, 0.1 * blob.width**2) / (1 - stretch))
        angle = np.arctan2(blob.e2, blob.e1) / 2
        (x, y), (dx, dy) = (
            band.to_first @ (blob.x, blob.y, 1),
            linear @ (np.cos(angle), np.sin(angle)),
        )
        theta = np.degrees(np.arctan2(dy, dx)) % 180
        return {
            "x_0": x,
            "y_0": y,
            "r_eff_pix": radius * np.hypot(dx, dy),
            "n": 1.0,
            "ellip": stretch,
            "theta": theta,
        }

    def chart(self, priors: Priors, start: Values) -> Chart:
        """Two components of ellipticity instead of an angle."""
        return ShearChart(priors, start, {"theta": 180})

    def prepare(self, observation: Observation, given: Priors, exact: bool) -> Observation:
        """Check the errors, mask the neighbours and look for a nucleus."""
        return preparation.prepare(self, observation, given, exact)

    def derive(self, draws: Values, observation: Observation) -> Values:
        """Sizes and magnitudes on the sky."""
        return columns.derive(draws, observation)

    def review(self, estimate: Estimate, observation: Observation) -> Estimate:
        """Flag what an astronomer would doubt."""
        return review.review(estimate, observation)

    def simulate(
        self, rng: np.random.Generator, count: int, quick: bool = False
    ) -> Iterator[tuple[Observation, Values]]:
        """Mocks over `ranges`. If `quick`, they are rendered coarsely and share their shapes."""
        nodes = simulator.QUICK if quick else EXACT_NODES
        if self.ranges == simulator.PAPER:
            return simulator.paper_mocks(rng, count, nodes)
        return simulator.survey_mocks(
            rng, count, simulator.RANGES | dict(self.ranges), nodes, 3 if quick else 1
        )

    def inject(self, rng: np.random.Generator, sky: Observation) -> tuple[Observation, Values]:
        """Add a galaxy like those that LSBG samples hold, unless `ranges` says otherwise."""
        ranges = simulator.RANGES | {
            "snr": (30, 300),
            "n": (0.5, 2.5),
            "ellip": (0, 0.7),
            "offset": (0, 0.03),
        }
        ranges |= {"r_eff_pix": (4, max(min(sky.data.shape) / 4, 4))}
        ranges |= {} if self.ranges == simulator.PAPER else dict(self.ranges)
        shape, truth = simulator.unit_galaxy(rng, sky, ranges, EXACT_NODES)
        flux = simulator.brighten(rng, shape, np.median(sky.sigma[~sky.mask]), ranges)
        light = np.maximum(flux * shape, 0)
        light = rng.poisson(light * sky.gain) / sky.gain if sky.gain else light
        return replace(sky, data=sky.data + light), truth | {"flux": flux}

    def showcase(self, rng: np.random.Generator) -> tuple[Observation, Values]:
        """The image of ``astrobnn demo``, and its truth."""
        observation, truth = simulator.showcase(rng)
        return observation, self.complete(truth, observation)

    def training_priors(self, observation: Observation) -> tuple[Priors, Mapping[str, Any]]:
        """The priors that a network trained on `ranges` stands for, and its ranges of shape."""
        priors = default_priors(observation, False)
        if self.ranges != simulator.PAPER:
            return priors, {
                name: dict(self.ranges)[name] for name in dict(self.ranges).keys() & priors.keys()
            }
        ranges = {name: simulator.PAPER_RANGES[name] for name in ("n", "ellip")}
        ranges["r_eff_pix"] = tuple(r / simulator.SCALE for r in simulator.PAPER_RANGES["r_eff"])  # type: ignore[assignment]
        return priors | {name: Uniform(*priors[name].bounds({})) for name in ranges}, ranges

    def recipes(self) -> Mapping[str, type[Recipe]]:
        """Ours, and the paper's."""
        return {"default": FrameRecipe, "tanoglidis2022": TanoglidisRecipe}

    imfit_functions = staticmethod(imfit.functions)
    to_imfit = staticmethod(imfit.to_imfit)
    from_imfit = staticmethod(imfit.from_imfit)
