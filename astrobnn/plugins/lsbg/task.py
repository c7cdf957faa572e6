"""The lsbg task: its options, and how its parts meet the plugin contract."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from numbers import Real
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
from astrobnn.plugins.lsbg import columns, derived, imfit, review, simulator
from astrobnn.plugins.lsbg.locate import guess
from astrobnn.plugins.lsbg.planning import Choices, make_plan
from astrobnn.plugins.lsbg.priors import default_priors, own_priors
from astrobnn.plugins.lsbg.profile import NUCLEUS, PLAIN_SCENE
from astrobnn.plugins.lsbg.recipe import FrameRecipe
from astrobnn.plugins.lsbg.tanoglidis import TanoglidisRecipe

#: Stars differ in width from the PSFs that surveys state for their images by about this share, rms.
#: ``benchmarks/psfs.py`` measures it.
PSF_ERROR = 0.025
#: Beyond this error, an image is far from linear in its PSF's width.
LARGEST_PSF_ERROR = 0.3


@dataclass(frozen=True)
class Lsbg(Task):
    """A galaxy's profile, total light and size, in one band or several."""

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
    #: The rms relative error of the PSF's width. The default is 0.025, or zero if the noise is
    #: ``"white"``.
    psf_error: float | None = None
    #: ``"sersic"`` for one profile, or ``"bulge_disc"`` for two.
    components: str = "sersic"

    contract: ClassVar[int] = 2
    parameters: ClassVar[tuple[Parameter, ...]] = columns.PARAMETERS
    multiband: ClassVar[bool] = True
    models: ClassVar[Path | None] = Path(__file__).parent

    def __post_init__(self) -> None:
        for name, allowed in (
            ("components", ("sersic", "bulge_disc")),
            ("noise", ("measured", "white")),
            ("nucleus", (None, True, False)),
            ("structure", (None, True, False)),
            ("mask_neighbors", (True, False)),
        ):
            if getattr(self, name) not in allowed:
                raise InputError(f"{name} is {getattr(self, name)!r}. Choose from {allowed}")
        if self.two_parts:
            object.__setattr__(self, "parameters", columns.TWO_PARTS)
        error = self.psf_error
        if error is not None and not (isinstance(error, Real) and 0 <= error <= LARGEST_PSF_ERROR):
            raise InputError(
                f"psf_error is {error!r}. Give the relative error of the PSF's width, from 0 to "
                f"{LARGEST_PSF_ERROR}: 0.05 for 5%"
            )
        object.__setattr__(self, "ranges", simulator.read_ranges(self.ranges))
        if self.bands is not None:
            names = (
                self.bands.replace(",", " ").split() if isinstance(self.bands, str) else self.bands
            )
            object.__setattr__(self, "bands", tuple(names))

    @property
    def two_parts(self) -> bool:
        """Whether the galaxy is a bulge and a disc."""
        return self.components == "bulge_disc"

    @property
    def structured(self) -> bool:
        """Whether the galaxy may depart from a Sérsic profile."""
        return self.noise != "white" if self.structure is None else self.structure

    def columns(self, observation: Observation) -> tuple[Parameter, ...]:
        """Each band has its own photometry."""
        return columns.columns(self.parameters, observation)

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
        measured = self.noise != "white"
        psf_error = PSF_ERROR * measured if self.psf_error is None else self.psf_error
        choices = Choices(
            self.mask_neighbors, measured, self.structured, self.nucleus, psf_error, self.two_parts
        )
        return make_plan(
            observation, own_priors(given, observation, self.two_parts), choices, exact
        )

    def derive(self, estimate: Estimate, observation: Observation) -> Values:
        """The total light, and sizes and magnitudes on the sky."""
        totals = derived.totals(estimate, observation)
        return totals | derived.on_the_sky(estimate.draws | totals, observation)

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
