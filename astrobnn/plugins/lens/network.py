"""The lens network: a trunk on the polar image, and a Flipout head for each source family."""

from typing import Any

import numpy as np

from astrobnn.networks.backend import keras
from astrobnn.networks.layers import Layers
from astrobnn.plugins.lens.features import ANGLES, CHANNELS, CONDITIONS, RADII


def polar_network(seed: int, heads: list[int]) -> Any:
    """Convolutions that wrap around the ring, then one Flipout head for each size in `heads`."""
    ops, make = keras.ops, Layers(seed, bayesian=False)
    polar = keras.Input((len(RADII), len(ANGLES), CHANNELS), name="polar")
    conditions = keras.Input((CONDITIONS,), name="conditions")
    context = make.dense(32, "silu")(conditions)

    def stage(x: Any, units: int, **options: Any) -> Any:
        x = make.conv(units, wrap=True, **options)(x)
        return ops.relu(x + make.dense(units, gain=0.1)(context)[:, None, None])

    def residual(x: Any, **options: Any) -> Any:
        return x + make.conv(x.shape[-1], "relu", wrap=True, gain=0.5, **options)(x)

    def with_opposite(x: Any) -> Any:
        # The other image of the same source lies across the ring.
        return ops.concatenate([x, ops.roll(x, x.shape[2] // 2, axis=2)], axis=-1)

    def pooled(x: Any) -> list[Any]:
        return [ops.mean(x, axis=(1, 2)), 0.3 * ops.max(x, axis=(1, 2))]

    x = stage(polar, 24, size=(4, 4), strides=(2, 2))
    x = stage(x, 32, strides=(1, 2))
    fine = residual(stage(x, 48, strides=(2, 2)))
    coarse = residual(stage(fine, 64, strides=(2, 2)))
    # Each sector of the ring becomes one vector, which keeps the radius of what it holds.
    x = ops.reshape(ops.transpose(coarse, (0, 2, 1, 3)), (-1, 1, 10, 5 * 64))
    x = stage(x, 96, size=(1, 1))
    for _ in range(2):
        x = x + make.conv(96, "relu", size=(1, 3), wrap=True, gain=0.5)(with_opposite(x))
    x = ops.concatenate([*pooled(x), *pooled(coarse), ops.mean(fine, axis=(1, 2)), context], -1)
    x = make.dense(160, "silu")(keras.layers.LayerNormalization()(x))
    outputs = [
        make.dense(size, bayesian=True, gain=0.01)(make.dense(64, "silu", bayesian=True)(x))
        for size in heads
    ]
    return keras.Model({"polar": polar, "conditions": conditions}, ops.concatenate(outputs, -1))


def se_resnet18(seed: int, size: int, bins: int) -> Any:
    """The Flipout SE-ResNet-18 of Fagin et al. (2024, section 4.2), with its two plain heads."""
    ops, make = keras.ops, Layers(seed, log_sigma=-4.5, prior_sigma=1.0)
    image = keras.Input((size, size, 1), name="image")

    def normed(x: Any, units: int, **options: Any) -> Any:
        return keras.layers.GroupNormalization(8)(make.conv(units, **options)(x))

    x = ops.relu(normed(image, 32, size=(7, 7), strides=(2, 2)))
    x = keras.layers.MaxPooling2D(3, 2, "same")(x)
    for units in np.repeat([32, 64, 128, 256], 2).tolist():
        strides = (1, 1) if units == x.shape[-1] else (2, 2)
        y = normed(ops.relu(normed(x, units, strides=strides)), units)
        squeezed = make.dense(units // 8, "relu")(ops.mean(y, axis=(1, 2)))
        y = y * make.dense(units, "sigmoid")(squeezed)[:, None, None]
        x = ops.relu(
            y + (x if strides == (1, 1) else normed(x, units, size=(1, 1), strides=strides))
        )
    heads = make.dense(2 * bins, bayesian=False, gain=0.01)(keras.layers.Flatten()(x))
    return keras.Model({"image": image}, heads)
