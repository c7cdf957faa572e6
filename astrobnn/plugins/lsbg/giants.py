"""Taking out a neighbour that outshines the target. No mask could cover its wings."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from astrobnn.contract.likelihood import Anchor
from astrobnn.contract.parameters import Values
from astrobnn.contract.plan import Plan
from astrobnn.contract.priors import LogUniform, Uniform
from astrobnn.contract.scene import Noise
from astrobnn.images.observation import Observation
from astrobnn.plugins.lsbg.priors import default_priors
from astrobnn.running.fitting import rough_optimum
from astrobnn.scene.rendering import model_images

NOTE = "A much brighter neighbour was fitted with a Sérsic profile, which is part of the model."
#: The share of a giant's light that its profile is expected to miss. Its fit allows for that, so
#: that it follows the wings, and it stays masked where that is more than the noise of a pixel.
UNEVEN = 0.1
#: Its index, which wings alone would let run off.
INDICES = 0.4, 6.0


@dataclass(frozen=True, eq=False)
class Giant:
    """A neighbour's Sérsic profile, and its light in each band."""

    values: Values
    light: list[np.ndarray]

    @classmethod
    def fit(cls, plan: Plan, observation: Observation, start: Values) -> Giant:
        """Fit it to an image in which all else is masked or subtracted. It may be off the stamp."""
        height, width = observation.data.shape
        priors = default_priors(observation, nucleus=False) | {
            "x_0": Uniform(-width, 2 * width),
            "y_0": Uniform(-height, 2 * height),
            "n": LogUniform(*INDICES),
        }
        own = replace(plan, observation=observation, priors=priors, noise=Noise(uneven=UNEVEN))
        values = rough_optimum(replace(own, start=Anchor(start))).values
        return cls(values, model_images(plan.scene[:1], values, observation))

    def taken_from(self, plan: Plan) -> Plan:
        """A plan whose image is without it."""
        bands = subtracted(plan.observation, self.light).bands
        masked = [
            replace(band, mask=band.mask | (UNEVEN * light > band.sigma))
            for band, light in zip(bands, self.light, strict=True)
        ]
        observation = plan.observation.with_bands(masked)
        return replace(plan, observation=observation, whole=plan.observation).adding(notes=[NOTE])


def subtracted(observation: Observation, images: Sequence[np.ndarray]) -> Observation:
    """An observation less an image in each band."""
    pairs = zip(observation.bands, images, strict=True)
    return observation.with_bands([replace(band, data=band.data - image) for band, image in pairs])
