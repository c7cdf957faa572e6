"""Is an uneven patch of light one galaxy, or two that overlap with no dip between them?

Two smooth profiles leave almost nothing of a pair unexplained, and one of them is where the target
was expected. A lumpy galaxy has lumps all over, of which a second profile can take only one.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import special

from astrobnn.contract.parameters import Values
from astrobnn.contract.scene import Component
from astrobnn.images.observation import Observation
from astrobnn.plugins.lsbg.detection import Smoother
from astrobnn.plugins.lsbg.joint import Blend
from astrobnn.plugins.lsbg.neighbours import Neighbour
from astrobnn.plugins.lsbg.pointing import BEST_FITNESS, log_fitness, pointing_error
from astrobnn.plugins.lsbg.residual import places
from astrobnn.scene.sky import fit_plane

#: A residual is smoothed by this share of the galaxy's circular radius, but by at least so many
#: pixels and at most this share of the stamp. It is judged out to so many effective radii.
SCALE, FINEST, COARSEST, BODY = 0.3, 2.5, 1 / 16, 3.5
#: A second profile is tried at a bump that is this significant, and so many radii from the centre.
LEAST_BUMP, NEAREST_BUMP = 4.0, 0.4
#: A fit whose `log_fitness` is this far below the best may be of a neighbour. The second profile is
#: then tried within so many pointing errors of where the target was expected.
ASTRAY, NEAR = 3.0, 2.0
#: No model is expected to match the light to better than this share.
FLOOR = 0.01
#: The odds of a pair are even if a second profile divides the residual's power by this, and go as
#: this power of that ratio, up to the last. The lumps of real galaxies seldom reach the first.
EVEN_RATIO, RATIO_POWER, LARGEST_RATIO = 25.0, 1.5, 300.0
#: Power that two profiles still leave shows that the light is lumpy, and lowers the ratio by up to
#: this factor. A pair of lumpy galaxies can then be told only by its place.
LUMPIEST = 5.0
#: Centres that are closer than this share of the two radii together are seldom those of a pair, and
#: a bump with less than this share of the other's flux is left to the mask and the structure.
CLOSEST, SMALLEST = 0.5, 0.1
#: The odds fall as this power of the shortfall in either.
STEEPNESS = 8
#: Two galaxies touch within this many times their radii together.
TOUCHING = 2.2


@dataclass(frozen=True, eq=False)
class Lumps:
    """What the fit of one profile leaves over, on the scale of a galaxy's lumps."""

    #: One band, with all that is known to be another's masked or subtracted.
    band: Observation
    #: The image whose target is meant, the fit of one profile, and that fit's image in the band.
    observation: Observation
    shape: Values
    target: np.ndarray

    @cached_property
    def _smooth(self) -> Smoother:
        radius = self.shape["r_eff_pix"] * (1 - self.shape["ellip"]) ** 0.5 / self.band.pixel_size
        width = min(max(SCALE * radius, FINEST), COARSEST * max(self.band.data.shape))
        return Smoother(self.band, width)

    @cached_property
    def _offness(self) -> float:
        """How much better another centre could agree with the target's expected place."""
        return BEST_FITNESS - log_fitness(self.observation, self.shape)

    @cached_property
    def _radius(self) -> np.ndarray:
        return places(self._smooth, self.shape)[0]

    @cached_property
    def _near(self) -> np.ndarray:
        """The pixels where the target was expected, if the fit is not there."""
        rows, columns = np.indices(self.band.data.shape)
        x, y = np.tensordot(self.band.to_first, [columns, rows, np.ones_like(rows)], 1)
        reach = NEAR * pointing_error(self.observation) * (self._offness > ASTRAY)
        return (self.observation.distance2(x, y) < reach**2) & ~self.band.mask

    @cached_property
    def _body(self) -> np.ndarray:
        return ((self._radius < BODY) & ~self.band.mask) | self._near

    @cached_property
    def _noise(self) -> np.ndarray:
        """That of the smoothed image, with the least error of a model."""
        return np.hypot(1, FLOOR * self._smooth(self.target))

    def _significance(self, model: np.ndarray) -> np.ndarray:
        """The smoothed residual of a model, in sigmas."""
        residual = self.band.data - model
        return self._smooth(residual - fit_plane(residual, self.band.weight)) / self._noise

    @cached_property
    def _left(self) -> np.ndarray:
        return self._significance(self.target)

    def _power(self, significance: np.ndarray) -> float:
        """The mean square on the galaxy, and no less than the noise's."""
        return max(float(np.mean(significance**2, where=self._body)), 1.0)

    def bump(self) -> Neighbour | None:
        """Where a second galaxy could be, if anywhere."""
        for region in self._near, self._body & (self._radius > NEAREST_BUMP):
            row, column = np.unravel_index(np.argmax(self._left * region), region.shape)
            if region[row, column] and self._left[row, column] > LEAST_BUMP:
                radius = 2 * self._smooth.width * self.band.pixel_size
                x, y = self.band.to_first @ (column, row, 1)
                return Neighbour.at(x, y, radius, loose=True)
        return None

    def best_chance(self) -> float:
        """The most that `chance_of_pair` could be."""
        return float(special.expit(_log_odds(self._power(self._left), 1) + self._offness))

    def chance_of_pair(self, model: np.ndarray, shapes: list[Values], fluxes: list[float]) -> float:
        """From a fit of two profiles: its image, and their shapes and fluxes, target first."""
        evidence = _log_odds(self._power(self._left), self._power(self._significance(model)))
        one, other = shapes
        apart = np.hypot(one["x_0"] - other["x_0"], one["y_0"] - other["y_0"])
        radii = one["r_eff_pix"] + other["r_eff_pix"]
        pointing = log_fitness(self.observation, one) - log_fitness(self.observation, self.shape)
        # A faint target may lie well inside a giant's radius, so its place can make up for that.
        margins = [apart / radii / CLOSEST, min(fluxes) / max(*fluxes, 1e-300) / SMALLEST]
        if pointing > ASTRAY:
            margins = [apart / one["r_eff_pix"] / CLOSEST, 1.0 * (min(fluxes) > 0)]
        shortfall = STEEPNESS * np.log(np.clip(margins, 1e-3, 1)).sum()
        return float(special.expit(evidence + pointing + shortfall))


def as_one(blend: Blend, target: Component) -> tuple[float, float]:
    """The most that the target's `log_fitness` would gain if a galaxy that touches it were its own.

    That galaxy's flux over the target's comes second.
    """
    own, gains = target.own(blend.values) if blend.neighbours else {}, [(0.0, 0.0)]
    for component, neighbour in zip(blend.scene, blend.neighbours, strict=True):
        ratio, other = blend.flux(component) / blend.flux(target), neighbour.shape
        steps = {name: other[name] - own[name] for name in ("x_0", "y_0")}
        reach = TOUCHING * (own["r_eff_pix"] + other.get("r_eff_pix", -np.inf))
        if np.hypot(*steps.values()) < reach:
            middle = own | {
                name: own[name] + step * ratio / (1 + ratio) for name, step in steps.items()
            }
            gain = log_fitness(blend.observation, middle) - log_fitness(blend.observation, own)
            gains.append((gain, ratio))
    return max(gains)


def _log_odds(before: float, after: float) -> float:
    """Of a pair, from the residual's power with one profile and with two."""
    ratio = min(before / after, LARGEST_RATIO) / min(after, LUMPIEST)
    return float(RATIO_POWER * np.log(ratio / EVEN_RATIO))
