"""The lsbg task: its options, and how its parts meet the plugin contract."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar

import numpy as np

from astrobnn.contract.estimate import Estimate
from astrobnn.contract.parameters import Parameter
from astrobnn.contract.plan import Plan
from astrobnn.contract.priors import Priors, Uniform, Values
from astrobnn.contract.scene import Scene
from astrobnn.contract.task import Task
from astrobnn.errors import InputError
from astrobnn.images.observation import Observation
from astrobnn.networks.recipe import Recipe
from astrobnn.plugins.lsbg import columns, imfit, review, simulator
from astrobnn.plugins.lsbg.locate import guess
from astrobnn.plugins.lsbg.planning import Choices, make_plan
from astrobnn.plugins.lsbg.priors import default_priors, own_priors
from astrobnn.plugins.lsbg.profile import NUCLEUS, PLAIN_SCENE
from astrobnn.plugins.lsbg.recipe import FrameRecipe
from astrobnn.plugins.lsbg.tanoglidis import TanoglidisRecipe


@dataclass(frozen=True)
class Lsbg(Task):
    """A galaxy's Sérsic profile, total light and size, in one band or several."""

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
    #: Whether the galaxy may have a bulge, arms and lumps. The default is yes, unless the noise is
    #: ``"white"``.
    structure: bool | None = None

    contract: ClassVar[int] = 2
    parameters: ClassVar[tuple[Parameter, ...]] = columns.PARAMETERS
    multiband: ClassVar[bool] = True
    models: ClassVar[Path | None] = Path(__file__).parent

    def __post_init__(self) -> None:
        for name, allowed in (
            ("noise", ("measured", "white")),
            ("nucleus", (None, True, False)),
            ("structure", (None, True, False)),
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

    @property
    def structured(self) -> bool:
        """Whether the galaxy may depart from a Sérsic profile."""
        return self.noise != "white" if self.structure is None else self.structure

    def columns(self, observation: Observation) -> tuple[Parameter, ...]:
        """Each band has its own photometry."""
        return columns.columns(observation)

    def default_priors(self, observation: Observation) -> Priors:
        """Uniform in the centre, log flux, log r_eff, log n, ellip, theta and the sky."""
        return default_priors(observation, bool(self.nucleus))

    def scene(self, observation: Observation) -> Scene:
        """A plain Sérsic galaxy, a nucleus and the sky. `plan` chooses what an image needs."""
        return (*PLAIN_SCENE, NUCLEUS)

    def guess(self, observation: Observation) -> Values:
        """An exponential disc with the moments of the image."""
        return guess(observation)

    def plan(self, observation: Observation, given: Priors, exact: bool) -> Plan:
        """Check the errors, mask the neighbours, and choose the components."""
        choices = Choices(self.mask_neighbors, self.noise != "white", self.structured, self.nucleus)
        return make_plan(observation, own_priors(given, observation), choices, exact)

    def derive(self, estimate: Estimate, observation: Observation) -> Values:
        """The total light, and sizes and magnitudes on the sky."""
        totals = columns.totals(estimate, observation)
        return totals | columns.on_the_sky(estimate.draws | totals, observation)

    def review(self, estimate: Estimate, plan: Plan) -> Estimate:
        """Flag what an astronomer would doubt."""
        return review.review(estimate, plan)

    def simulate(
        self, rng: np.random.Generator, count: int, quick: bool = False
    ) -> Iterator[tuple[Observation, Values]]:
        """Mocks over `ranges`. If `quick`, they are rendered coarsely and share their shapes."""
        nodes = simulator.QUICK if quick else None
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
        return simulator.injected(rng, sky, ranges)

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
