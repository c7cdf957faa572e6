"""The priors of the linear terms, chosen by the evidence."""

from __future__ import annotations

from dataclasses import replace

import numpy as np
from scipy import linalg

from astrobnn.inference.separable import inverse_root
from astrobnn.plugins.lens.modelling.pixels import FIRST_COMPANION
from astrobnn.plugins.lens.modelling.system import Solution

UPDATES = 5
#: How many well-measured terms a first guess is worth: for a harmonic of the light, and otherwise.
LIGHT_FIRMNESS, FIRMNESS = 3, 0.01
#: A blob is dropped if its prior allows it less than this signal-to-noise ratio.
USELESS = 0.3


def tuned(solution: Solution, light: bool) -> Solution:
    """With the blobs' priors, and perhaps the other terms', updated as in MacKay (1992).

    Neighbours pool what they measure, so that the source is free only where it has structure.
    """
    fit, blobs, groups = solution.fit, solution.system.blobs, solution.pixels.terms.groups
    count, first = len(blobs.sizes), fit.widths
    together = (groups == groups[:, None]) & (groups > 0) & light
    pools = linalg.block_diag(blobs.neighbours(), together)
    firmness = np.append(
        [FIRMNESS] * count, np.where(groups < FIRST_COMPANION, LIGHT_FIRMNESS, FIRMNESS)
    )
    for _ in range(UPDATES):
        power = pools @ (fit.weights / fit.widths) ** 2 + firmness * (first / fit.widths) ** 2
        fit = replace(fit, widths=fit.widths * np.sqrt(power / (pools @ fit.measured + firmness)))
    useful = (fit.widths * fit.gram.diagonal() ** 0.5 > USELESS)[:count]
    useful[0] = True
    return solution.with_priors(fit.widths, useful)


def positive(solution: Solution) -> Solution:
    """Without the blobs that would be negative, so that the source cannot cancel other light."""
    fit, count = solution.fit, len(solution.images)
    kept, overlap = np.ones(len(fit.widths), bool), fit.columns @ fit.data
    for _ in range(UPDATES):
        root = inverse_root(fit.gram[np.ix_(kept, kept)], fit.widths[kept])[0]
        kept[kept] = root.T @ (root @ overlap[kept]) > -0.5 * np.linalg.norm(root, axis=0)
        kept[0] = kept[count:] = True
    return solution.with_priors(fit.widths, kept[:count])
