"""Whether a lens's fit can be trusted."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from astrobnn.contract.estimate import Estimate
from astrobnn.contract.parameters import Values
from astrobnn.flags import declare
from astrobnn.plugins.lens import field
from astrobnn.plugins.lens.grid import cell_centres
from astrobnn.plugins.lens.modelling import mass
from astrobnn.plugins.lens.modelling.misfit import broad_slack
from astrobnn.plugins.lens.modelling.search import Rough
from astrobnn.plugins.lens.modelling.system import Solution
from astrobnn.plugins.lens.recipe import NO_ARCS, RADII

POOR_FIT = declare(
    "lens.poor_fit",
    "The model leaves much of the light on the ring unexplained, and a wrong smooth model reads as "
    "substructure. Look at the fit, and mask what is not lensed or give einstein_radius a prior.",
)
AMBIGUOUS = declare(
    "lens.ambiguous",
    "The arcs do not single out one lens: no counter-image is seen, or another Einstein radius "
    "fits about as well. Look at the fit, and give einstein_radius a prior if you know it.",
)
CONTRADICTED = declare(
    "lens.network_disagrees",
    "The network finds another Einstein radius than the fit, or a much weaker field. Look at the "
    "fit, as a wrong smooth model reads as substructure.",
)

#: The source can make arcs with up to this signal-to-noise ratio out of noise and the lens's light.
FAINTEST_ARCS = 14
#: A fit is poor if its arcs are wrong by this share, if chi² on the ring is this much a pixel, or
#: if what is not lensed there has this share of the arcs' signal.
WORST_SLACK, WORST_CHI2, MOST_FOREIGN = 0.12, 1.6, 1.0
#: The ring, in Einstein radii.
RING = 0.6, 1.6
#: Einstein radii differ if they are this far apart in their logarithm.
OTHER_RADIUS = 0.1
#: A rival with another radius must cost this much more, and a counter-image be this significant.
CLEAR_LEAD, COUNTER_IMAGE = 15, 6
#: Any lens can explain light that it does not image twice, and two images magnify at least so much.
LEAST_MAGNIFICATION = 1.8
#: The network contradicts a fit from which it differs by this many of their joint errors.
TENSION = 3


def measures(solution: Solution) -> dict[str, float]:
    """How strong a fit's arcs are, and how well it fits them."""
    pixels, frame, point = solution.pixels, solution.pixels.frame, solution.point
    radius = np.hypot(*(frame.positions - point[mass.CENTRE, None])) / abs(point[mass.RADIUS])
    ring = (radius > RING[0]) & (radius < RING[1]) & frame.usable
    weights = frame.usable / np.hypot(pixels.noise.white * frame.sigma, pixels.slack)
    seen, fitted = solution.arcs.clip(0) * weights * ~pixels.mask, ring & ~pixels.mask
    foreign = solution.companions.sum(0) + solution.residual * pixels.mask
    # In logarithms, so that one bright neighbour does not outweigh a whole ring.
    signal, other = (np.sum(np.log1p(each[ring] ** 2)) for each in (seen, foreign * weights))
    errors = np.hypot(pixels.noise.level * frame.sigma, pixels.slack)
    return {
        "arc_snr": float(np.linalg.norm(seen)),
        "counter_image_snr": float(
            min(np.linalg.norm(seen[side]) for side in (radius < 1, radius >= 1))
        ),
        "arc_misfit": broad_slack(solution),
        "ring_chi2": float(
            np.sum((solution.residual / errors)[fitted] ** 2) / max(fitted.sum(), 1)
        ),
        "foreign_share": float(other / (signal + 1)),
    }


def doubts(found: dict[str, float], draws: Values, rough: list[Rough]) -> Iterator[tuple[str, str]]:
    """Flags that a fit earns by itself, each with a note. `found` are its `measures`."""
    if found["arc_snr"] < FAINTEST_ARCS:
        yield NO_ARCS, f"The arcs have a signal-to-noise ratio of only {found['arc_snr']:.0f}."
    if found["arc_misfit"] > WORST_SLACK or found["ring_chi2"] > WORST_CHI2:
        yield POOR_FIT, "The residuals on the ring are well above the noise."
    if found["foreign_share"] > MOST_FOREIGN:
        yield POOR_FIT, "More of the light on the ring is masked or unlensed than is lensed."
    if found["counter_image_snr"] < COUNTER_IMAGE:
        yield AMBIGUOUS, "No counter-image is seen."
    if np.median(draws["magnification"]) < LEAST_MAGNIFICATION:
        yield AMBIGUOUS, "The source is hardly magnified, so its light is seen only once."
    radius = np.median(draws["einstein_radius"])
    for each in rough:
        other = abs(each.solution.point[mass.RADIUS])
        if (
            abs(np.log(other / abs(radius))) > OTHER_RADIUS
            and each.cost < rough[0].cost + CLEAR_LEAD
        ):
            yield AMBIGUOUS, f"An Einstein radius of {other:.2f} arcsec fits about as well."
            break


def _log_power(grid: np.ndarray) -> tuple[float, float]:
    """The mean and the variance of the log power at one arcsec."""
    log_variance, beta = cell_centres(len(grid))
    log_power = np.log10(field.power(log_variance, beta, 1))
    mean = np.average(log_power, weights=grid)
    return float(mean), float(np.average((log_power - mean) ** 2, weights=grid))


def contradictions(network: Estimate, draws: Values, grid: np.ndarray) -> Iterator[tuple[str, str]]:
    """Flags from a network that knows such images. `grid` is the likelihood's."""
    ours = np.log(np.abs(draws["einstein_radius"]))
    if "einstein_radius" in network.draws and RADII[0] < np.exp(np.median(ours)) < RADII[1]:
        low, middle, high = np.log(np.percentile(network.draws["einstein_radius"], [16, 50, 84]))
        allowed = max(TENSION * np.hypot((high - low) / 2, ours.std()), OTHER_RADIUS)
        if abs(middle - np.median(ours)) > allowed:
            yield CONTRADICTED, f"The network's Einstein radius is {np.exp(middle):.2f} arcsec."
    (theirs, their_variance), (own, variance) = map(_log_power, (network.arrays["grid"], grid))
    if own - theirs > TENSION * (variance + their_variance) ** 0.5:
        yield CONTRADICTED, f"The fit has {10 ** (own - theirs):.0f} times the network's power."
