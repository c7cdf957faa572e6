"""The lens task: its options, and how its parts meet the plugin contract."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, ClassVar

import numpy as np

from astrobnn.contract.estimate import Estimate
from astrobnn.contract.parameters import Parameter
from astrobnn.contract.plan import Plan
from astrobnn.contract.priors import Priors, Uniform, Values
from astrobnn.contract.task import Task
from astrobnn.errors import InputError
from astrobnn.flags import OUTSIDE_TRAINING
from astrobnn.images.observation import Observation
from astrobnn.images.psf import PSF, arcsec
from astrobnn.inference.solving import Sampler, Solved
from astrobnn.networks.recipe import Recipe
from astrobnn.plugins.lens import field
from astrobnn.plugins.lens.fagin import FaginRecipe
from astrobnn.plugins.lens.masses import check_redshifts
from astrobnn.plugins.lens.recipe import PolarRecipe
from astrobnn.plugins.lens.simulator import simulate
from astrobnn.plugins.lens.stamp import is_near, lens_stamp, require_near, with_psf

CONVENTIONS = {
    "log_variance": "log10 of the potential's variance in arcsec^4, "
    f"on a periodic field {field.SIDE:g} arcsec a side",
    "amplitude": "A in P(k) = A k^-beta, in arcsec^6, with k = 2 pi / wavelength in 1/arcsec",
}
SPECTRUM = (
    Parameter(
        "log_variance",
        "",
        "Log variance of the substructure's potential",
        field.RANGES["log_variance"],
    ),
    Parameter("beta", "", "Slope of its power spectrum", field.RANGES["beta"]),
    Parameter("amplitude", "arcsec6", "Its power at k = 1 per arcsec"),
    Parameter("power", "arcsec6", "Its power at the wavelength power_scale"),
)


def spectrum_columns(draws: Values, power_scale: float) -> Values:
    """The amplitude, and the power at a wavelength in arcsec."""
    spectrum = draws["log_variance"], draws["beta"]
    return {"amplitude": field.amplitude(*spectrum), "power": field.power(*spectrum, power_scale)}


@dataclass(frozen=True, eq=False)
class LensPlan(Plan):
    """A plan whose observation is the network's stamp."""

    #: The image at its own pixel scale, which the likelihood fits.
    image: Observation = dataclasses.field(kw_only=True)


@dataclass(frozen=True)
class Lens(Task):
    """The mass, the source and the substructure of a galaxy-galaxy lens."""

    #: The wavelength at which the column ``power`` is given, as an angle or in arcsec.
    power_scale: Any = 1.0
    #: The arcsec per pixel of the images that the model is trained on.
    resolution: float = field.SCALE
    #: For the simulator: FITS files, or folders of them, with real galaxies and with PSFs.
    sources: Any = None
    psfs: Any = None
    #: The redshifts, which `subhaloes` and `physical` then need not be given.
    z_lens: float | None = None
    z_source: float | None = None

    contract: ClassVar[int] = 2
    parameters: ClassVar[tuple[Parameter, ...]] = (
        *SPECTRUM,
        Parameter(
            "einstein_radius",
            "arcsec",
            "Radius within which the mean convergence is one",
            (0, np.inf),
        ),
        Parameter("slope", "", "Of the density in three dimensions: 2 is isothermal", (1.1, 2.9)),
        Parameter("q", "", "Axis ratio of the mass", (0, 1)),
        Parameter("theta", "deg", "Angle of its major axis, from +x towards +y", period=180),
        Parameter("shear", "", "External shear", (0, np.inf)),
        Parameter(
            "shear_angle",
            "deg",
            "Its angle, at right angles to a mass that would cause it",
            period=180,
        ),
        Parameter("magnification", "", "Flux of the arcs over that of the source", (0, np.inf)),
    )
    #: One lens seldom rules out an end of the range.
    flags_bounds: ClassVar[bool] = False
    models: ClassVar[Path | None] = Path(__file__).parent

    def __post_init__(self) -> None:
        for name in ("power_scale", "resolution"):
            object.__setattr__(self, name, arcsec(getattr(self, name), name))
        for name in ("sources", "psfs"):
            object.__setattr__(self, name, getattr(self, name) and str(getattr(self, name)))
        if self.z_lens is not None or self.z_source is not None:
            check_redshifts(self.z_lens, self.z_source)

    def default_priors(self, observation: Observation) -> Priors:
        """Uniform over the paper's ranges."""
        return {name: Uniform(*limits) for name, limits in field.RANGES.items()}

    def plan(self, observation: Observation, given: Priors, exact: bool) -> Plan:
        """Find the lens, and crop, pad or resample."""
        allowed = [*field.RANGES, *(["einstein_radius", "slope"] if exact else [])]
        for name in given.keys() - allowed:
            raise InputError(f"{name} takes no prior here. Give one for {' or '.join(allowed)}")
        image = with_psf(observation)
        if not exact:
            require_near(image, self.resolution)
        stamp, (x, y) = lens_stamp(image, self.resolution)
        plan = LensPlan(**vars(super().plan(stamp, given, exact)), image=image)
        return plan.adding(lens_x=x, lens_y=y)

    def solve(
        self,
        plan: Plan,
        draws: int,
        rng: np.random.Generator,
        network: Estimate | None = None,
        sampler: Sampler | None = None,
    ) -> Solved:
        """Fit the light, the mass, the source and the field."""
        from astrobnn.plugins.lens.modelling.solving import solve

        assert isinstance(plan, LensPlan)
        if network and not is_near(plan.image, self.resolution):
            network = network.adding([OUTSIDE_TRAINING])
        return solve(plan.image, plan, draws, rng, network, sampler)

    def derive(self, estimate: Estimate, observation: Observation) -> Values:
        """The spectrum in other terms."""
        return spectrum_columns(estimate.draws, self.power_scale)

    def review(self, estimate: Estimate, plan: Plan) -> Estimate:
        """Record the conventions, without which the numbers cannot be compared with others."""
        return replace(estimate, meta={**estimate.meta, "conventions": CONVENTIONS})

    def simulate(
        self, rng: np.random.Generator, count: int
    ) -> Iterator[tuple[Observation, Values]]:
        """Mocks as untidy as real lenses."""
        for mock in simulate(rng, count, self.sources, self.psfs, self.resolution):
            observation = Observation(
                mock.image.astype(float),
                mock.error.astype(float),
                mock.mask,
                PSF(mock.psf),
                self.resolution,
            )
            yield (
                observation,
                {
                    name: mock.truth[name]
                    for name in (*field.RANGES, "einstein_radius", "slope", "q")
                },
            )

    def recipes(self) -> Mapping[str, type[Recipe]]:
        """Ours, and the paper's."""
        return {"default": PolarRecipe, "fagin2024": FaginRecipe}
