"""How well a centre agrees with the place where the target was expected."""

from __future__ import annotations

import numpy as np

from astrobnn.contract.parameters import Values
from astrobnn.images.observation import Observation

#: A target's position is known to so many pixels, to this share of the stamp's side, or to this
#: share of its own radius, whichever is most.
PIXELS, SIDE_SHARE, RADIUS_SHARE = 2.5, 0.02, 0.25
#: But this share of all targets are further off, and could be anywhere within this many errors.
STRAYS, STRAY_ERRORS = 0.1, 5.0
#: The `log_fitness` of a centre which is just where it was expected.
BEST_FITNESS = float(np.log(1 - STRAYS + STRAYS / STRAY_ERRORS**2))
#: Counts of field sources above a flux fall as this power of it.
COUNT_SLOPE = 0.7


def pointing_error(observation: Observation, radius: float = 0.0) -> float:
    """In pixels, for a galaxy of this radius."""
    return max(PIXELS, SIDE_SHARE * min(observation.data.shape), RADIUS_SHARE * radius)


def log_fitness(observation: Observation, shape: Values) -> float:
    """The log density of the target being where this shape is, up to a constant."""
    error2 = pointing_error(observation, shape.get("r_eff_pix", 0)) ** 2
    offset2 = observation.distance2(shape["x_0"], shape["y_0"]) / error2
    density = (1 - STRAYS) * np.exp(-offset2 / 2) + STRAYS / STRAY_ERRORS**2
    return float(np.log(density))


def log_odds_of_rival(
    observation: Observation, rival: Values, target: Values, ratio: float
) -> float:
    """That another object is the one meant. `ratio` is its flux over the supposed target's.

    Faint objects are common, so one is more easily in the right place by chance.
    """
    common = COUNT_SLOPE * np.log(np.clip(ratio, 1e-9, 1))
    return log_fitness(observation, rival) - log_fitness(observation, target) + float(common)
