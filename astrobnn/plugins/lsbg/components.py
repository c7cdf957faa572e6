"""Choosing a target's components: its structure, a nucleus, or a point source alone."""

from __future__ import annotations

from dataclasses import dataclass, replace

from astrobnn.contract.plan import Plan
from astrobnn.contract.priors import Priors
from astrobnn.contract.scene import Component, Field
from astrobnn.inference.optimum import Optimum
from astrobnn.plugins.lsbg import centre
from astrobnn.plugins.lsbg.profile import NUCLEUS, Galaxy
from astrobnn.plugins.lsbg.stars import as_star
from astrobnn.plugins.lsbg.structure_prior import Doubt, structure_field, with_core
from astrobnn.running.fitting import optimize, rough_optimum

NUCLEUS_NOTE = "The data call for a nucleus, so one was fitted. nucleus=False leaves it out."
#: The rings of the structure are placed by the first fit's radius, up to this share of the stamp.
WIDEST_FRAME = 0.3


@dataclass(frozen=True, eq=False)
class Chooser:
    """Turns the plan of a plain Sérsic profile into that of what the target is."""

    plain: Plan
    #: The user's priors.
    given: Priors
    structure: bool
    #: None if the data are to decide.
    nucleus: bool | None
    doubt: Doubt

    def choose(self, fit: Optimum | None, fitted: Plan) -> Plan:
        """`fit` is a rough one of `fitted`, if there is one. That may have a larger mask."""
        if self.nucleus:
            nucleated = centre.with_nucleus(self.plain, self.given)
            return self._dressed(nucleated, rough_optimum(nucleated), core=False)
        seeing = all(band.psf for band in self.plain.observation.bands)
        if not (self.structure or (seeing and self.nucleus is None)):
            return self.plain
        fit = fit or rough_optimum(fitted)
        if not seeing:
            return self._dressed(self.plain, fit, core=False)

        galaxies = [(fitted, fit)]
        if centre.gain_from(fit, NUCLEUS) > centre.needed_gain(fitted) / 2:
            trial = centre.with_nucleus(replace(fitted, start=fit.anchor), self.given)
            galaxies.append((trial, rough_optimum(trial, beside=fit)))
        if star := as_star(galaxies):
            return replace(
                self.plain, scene=star.scene, priors=star.priors, start=star.start
            ).adding(star.flags)
        peaked = galaxies[-1][1]
        if self.nucleus is False or fit.cost - peaked.cost < centre.needed_gain(fitted):
            return self._dressed(self.plain, fit, core=self.nucleus is None)
        return self._with_peak(fit, *galaxies[-1])

    def _dressed(self, plan: Plan, fit: Optimum, core: bool) -> Plan:
        """A plan that starts from a rough fit, and whose galaxy has its field."""
        field = Field()
        if self.structure:
            radius = min(fit.values["r_eff_pix"], WIDEST_FRAME * max(plan.observation.data.shape))
            field = structure_field(radius, fit.values["n"], self.doubt)
        field = with_core(field) if core else field
        galaxy = Component(Galaxy(detailed=bool(field.variances)), field=field)
        return replace(plan, scene=(galaxy, *plan.scene[1:]), start=fit.anchor)

    def _with_peak(self, fit: Optimum, trial: Plan, peaked: Optimum) -> Plan:
        """For a galaxy whose rough fit is better with a point source: a nucleus, or a bulge."""
        dominant = centre.nucleus_share(self.plain, peaked) > centre.LARGEST_CORE
        if not (self.structure and centre.is_bulge(trial, centre.strict_fit(trial, peaked))):
            plan = self._dressed(centre.with_nucleus(self.plain, self.given), peaked, core=False)
            best = optimize(plan)
            if dominant or centre.gain_from(best, NUCLEUS) > centre.needed_gain(plan):
                return replace(plan, start=best.anchor).adding(notes=[NUCLEUS_NOTE])
        if dominant:
            return self._dressed(self.plain, fit, core=True)
        plan = self._dressed(self.plain, peaked, core=True)
        return replace(plan, start=centre.as_core(plan, peaked))
