"""A galaxy as a bulge and a disc with one centre."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, ClassVar

import numpy as np

from astrobnn.contract.grid import Grid
from astrobnn.contract.likelihood import Anchor
from astrobnn.contract.parameters import Key, Values
from astrobnn.contract.plan import Plan
from astrobnn.contract.priors import Priors
from astrobnn.contract.scene import Component, Field
from astrobnn.flags import declare
from astrobnn.inference.optimum import Optimum
from astrobnn.plugins.lsbg import centre
from astrobnn.plugins.lsbg.priors import part_priors, shares_flux
from astrobnn.plugins.lsbg.profile import BULGE, DISC, Galaxy
from astrobnn.plugins.lsbg.shear import ShearChart
from astrobnn.plugins.lsbg.structure_prior import Doubt, disc_field
from astrobnn.running.fitting import rough_optimum

ONE_COMPONENT = declare(
    "lsbg.one_component",
    "A single Sérsic profile fits about as well as a bulge and a disc, so the split between them "
    "rests on their assumed shapes. mag_total and r_half still hold.",
)

#: The radii of the bulge and of the disc from which fits start, in those of a single profile. The
#: first is for a disc with a small bulge, and the second for a bulge with a faint disc around it.
STARTS = (0.2, 1.0), (0.6, 1.8)
#: A single profile's radius is no guide beyond this share of the stamp's side.
WIDEST_START = 0.2
#: The gain in chi² over one profile that calls for two, for each parameter that they add. It is
#: twice Akaike's, which none of 100 mocks of one profile reached.
GAIN_PER_PARAMETER = 4.0
#: A disc with less than this share of the light is given the doubt of one that has so much.
FAINTEST_DISC = 0.2
#: A bulge may be as large as its disc from this index up, and proportionally smaller below it.
#: A large component with a low index would be a second disc.
CLASSICAL = 3.0
#: The log of a bulge's radius over that limit counts in these widths, as other bounds do in theirs.
ORDER_WIDTH = 2.0
#: A fit whose bulge has an index below this, and over half of the light, has swapped the two.
DISC_LIKE = 1.5


@dataclass(frozen=True)
class Part(Galaxy):
    """A bulge or a disc whose flux is its share of the whole galaxy's."""

    is_bulge: bool = False

    parameters: ClassVar[tuple[str, ...]] = (*Galaxy.parameters, "bulge_fraction")

    def brightness(self, values: Mapping[str, Any], modes: Any, grid: Grid) -> Any:
        """Its light, for a unit flux of the whole galaxy."""
        share = values["bulge_fraction"] if self.is_bulge else 1 - values["bulge_fraction"]
        return share * super().brightness(values, modes, grid)


class OrderedChart(ShearChart):
    """Allows no bulge that is as large as its disc, so that the two cannot swap."""

    def decode(self, points: np.ndarray) -> tuple[Values, np.ndarray]:
        """As in any chart, but there is no volume where the bulge is too large."""
        values, log_volume = super().decode(points)
        return values, np.where(_log_size_ratio(values) > 0, -np.inf, log_volume)

    def inside(self, values: Values) -> Values:
        """The nearest values that the priors and the order allow."""
        result = super().inside(values)
        too_large = np.exp(np.maximum(_log_size_ratio(result) + 0.01, 0))
        result["r_eff_pix_bulge"] = result["r_eff_pix_bulge"] / too_large
        return super().inside(result)

    def excess(self, values: Values) -> np.ndarray:
        """How far each bound is passed, and then the order."""
        return np.column_stack([super().excess(values), _log_size_ratio(values) / ORDER_WIDTH])


def _log_size_ratio(values: Values) -> Any:
    """The log of the bulge's radius over the largest that it may have."""
    largest = values["r_eff_pix_disc"] * np.minimum(values["n_bulge"] / CLASSICAL, 1)
    return np.log(values["r_eff_pix_bulge"] / largest)


def _parts(given: Priors, plan: Plan) -> tuple[Component, Component]:
    """The disc and the bulge. Each has its own flux, unless a prior is on their sum or ratio."""
    if not shares_flux(given, plan.observation):
        return DISC, BULGE
    borrowed = {**DISC.borrowed, "bulge_fraction": "", "flux": ""}
    return (
        replace(DISC, profile=Part(), borrowed=borrowed),
        replace(BULGE, profile=Part(is_bulge=True), borrowed=borrowed),
    )


def _split(plan: Plan, given: Priors, single: Values) -> Plan:
    """A plan of one profile, with two in its place. `single` is the fit of that one."""
    own = {
        *Galaxy.parameters[2:],
        *(plan.scene[0].amplitude_in(b.band) for b in plan.observation.bands),
    }
    priors = {name: prior for name, prior in plan.priors.items() if name not in own}
    # A prior on the bulge's radius says which is which already.
    labelled = "r_eff_pix_bulge" in given
    return replace(
        plan,
        scene=(*_parts(given, plan), *plan.scene[1:]),
        priors=priors | part_priors(plan.observation, given, single),
        periods={"theta_bulge": 180, "theta_disc": 180},
        chart=ShearChart if labelled else OrderedChart,
    )


def _starts(plan: Plan, single: Values) -> list[Anchor]:
    radius = min(single["r_eff_pix"], WIDEST_START * max(plan.observation.data.shape))
    shared = {name: single[name] for name in ("x_0", "y_0")} | {
        "n_bulge": 3.0,
        "n_disc": 1.0,
        "ellip_bulge": single["ellip"] / 2,
        "ellip_disc": single["ellip"],
        "theta_bulge": single["theta"],
        "theta_disc": single["theta"],
        "bulge_fraction": 0.3,
    }
    return [
        Anchor(shared | {"r_eff_pix_bulge": bulge * radius, "r_eff_pix_disc": disc * radius})
        for bulge, disc in STARTS
    ]


def _swapped(fit: Optimum, plan: Plan) -> bool:
    bulge, disc = part_fluxes(fit.values, plan.observation.band)
    return bool(fit.values["n_bulge"] < DISC_LIKE and bulge > disc)


def _free(plan: Plan) -> int:
    return sum(not prior.fixed for prior in plan.priors.values())


def _gain(one: Optimum, two: Optimum) -> float:
    """The gain in chi², in units of what the better fit leaves in a bin if that is over one."""
    bins = np.count_nonzero(two.residuals[0])
    return float((one.cost - two.cost) / max(min(one.cost, two.cost) / bins, 1))


def as_bulge_and_disc(
    plain: Plan, fitted: Plan, given: Priors, structure: bool, doubt: Doubt
) -> Plan:
    """The plan for a bulge and a disc, from that of one profile.

    `fitted` is the same plan with the mask for rough fits, which covers the galaxy's knots too.
    """
    single = rough_optimum(fitted)
    trial = _split(fitted, given, single.values)
    # Its bins are as fine as a bulge needs, and the other fits use them too.
    first, *others = (replace(trial, start=start) for start in _starts(trial, single.values))
    fits = [rough_optimum(first)]
    fits += [rough_optimum(other, beside=fits[0]) for other in others]
    two = centre.strict_fit(trial, min(fits, key=lambda fit: (_swapped(fit, trial), fit.cost)))
    gain = _gain(centre.strict_fit(fitted, single, beside=two), two)
    called_for = gain > GAIN_PER_PARAMETER * max(_free(trial) - _free(fitted), 1)

    plan = replace(_split(plain, given, single.values), start=two.anchor)
    disc, *rest = plan.scene
    field = (
        disc_field(two.values["r_eff_pix_disc"], _of_disc(doubt, plan)) if structure else Field()
    )
    disc = replace(disc, profile=replace(disc.profile, detailed=structure), field=field)  # type: ignore[call-arg]
    return replace(plan, scene=(disc, *rest)).adding(
        [] if called_for else [ONE_COMPONENT], two_components=called_for, two_component_gain=gain
    )


def _of_disc(doubt: Doubt, plan: Plan) -> Doubt:
    """Doubt in shares of the whole galaxy's flux, in shares of its disc's."""
    band = plan.observation.band
    bulge, disc = part_fluxes(plan.start.values, band)
    share = max(disc / (bulge + disc or 1), FAINTEST_DISC)
    return Doubt(doubt.mean / share, doubt.width / share)


def part_fluxes(values: Values, band: str) -> tuple[Any, Any]:
    """The fluxes of the bulge and of the disc in a band, however they were fitted."""
    if BULGE.amplitude_in(band) in values:
        return values[BULGE.amplitude_in(band)], values[DISC.amplitude_in(band)]
    flux, share = values[Key("flux", band=band).column], values["bulge_fraction"]
    return flux * share, flux * (1 - share)
