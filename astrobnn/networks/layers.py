"""Flipout layers for Keras 3 (Wen et al. 2018, arXiv:1803.04386)."""

import itertools
import math
from typing import Any

import jax
import jax.numpy as jnp

from astrobnn.networks.backend import keras


class Flipout(keras.layers.Layer):
    """A linear layer whose weights have independent Gaussian posteriors.

    One perturbation of the kernel is drawn for a batch, and random signs on the inputs and
    outputs make it a different draw for each example. The KL divergence from the prior is added
    to the layer's losses.

    Parameters
    ----------
    units
        Output channels.
    activation
        A Keras activation, by name.
    bayesian
        If false, the weights are plain numbers, at half the cost.
    gain
        The initial kernel's variance, times its fan-in.
    log_sigma
        The initial log standard deviation of each weight.
    prior_sigma
        The standard deviation of the zero-mean prior.
    seed
        Seeds the initial kernel and the perturbations.
    """

    def __init__(
        self,
        units: int,
        activation: str | None = None,
        *,
        bayesian: bool = True,
        gain: float = 2.0,
        log_sigma: float = -5.5,
        prior_sigma: float = 0.2,
        seed: int = 0,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.units, self.bayesian, self.gain, self.seed = units, bayesian, gain, seed
        self.initial_log_sigma, self.prior_sigma = log_sigma, prior_sigma
        self.activation = keras.activations.get(activation)
        self.generator = keras.random.SeedGenerator(seed)

    def fan_in(self, channels: int) -> int:
        """How many inputs each output sees."""
        return channels

    def linear(self, inputs: jax.Array, kernel: jax.Array) -> jax.Array:
        """The layer's linear map, for one value of the kernel."""
        return inputs @ kernel

    def build(self, input_shape: tuple[int, ...]) -> None:
        """Create the weights. Kernels are matrices, the only shape that Muon orthogonalises."""
        shape = self.fan_in(input_shape[-1]), self.units
        normal = keras.initializers.RandomNormal(0, (self.gain / shape[0]) ** 0.5, self.seed)
        self.kernel = self.add_weight(shape, normal, name="kernel")
        self.bias = self.add_weight((self.units,), "zeros", name="bias")
        if self.bayesian:
            constant = keras.initializers.Constant(self.initial_log_sigma)
            self.log_sigma = self.add_weight((math.prod(shape),), constant, name="log_sigma")

    def divergence(self) -> jax.Array:
        """KL(posterior || prior), summed over the kernel."""
        log_ratio = self.log_sigma.value - math.log(self.prior_sigma)
        mean = self.kernel.value.ravel() / self.prior_sigma
        return jnp.sum((jnp.exp(2 * log_ratio) + mean**2 - 1) / 2 - log_ratio)

    def call(self, inputs: jax.Array) -> jax.Array:
        """Apply one draw of the weights to each example."""
        outputs = self.linear(inputs, self.kernel.value) + self.bias.value
        if self.bayesian:
            keys = jax.random.split(self.generator.next(), 3)
            noise = jax.random.normal(keys[0], self.log_sigma.shape) * jnp.exp(self.log_sigma.value)
            flipped = inputs * _signs(keys[1], inputs.shape)
            change = self.linear(flipped, noise.reshape(self.kernel.shape))
            outputs += change * _signs(keys[2], outputs.shape)
            self.add_loss(self.divergence())
        return self.activation(outputs)

    def compute_output_shape(self, input_shape: tuple[int, ...]) -> tuple[int, ...]:
        """The shape of the outputs."""
        return *input_shape[:-1], self.units


def _signs(key: jax.Array, shape: tuple[int, ...]) -> jax.Array:
    """One sign for each example and channel, shared by all positions."""
    return jax.random.rademacher(key, (shape[0], *[1] * (len(shape) - 2), shape[-1]), jnp.float32)


class DenseFlipout(Flipout):
    """A fully connected Flipout layer. See `Flipout` for the arguments."""


class Conv2DFlipout(Flipout):
    """A Flipout convolution with "same" padding, on channels-last images.

    With ``wrap=True`` the columns are periodic, as the angle of a polar image is. See `Flipout`
    for the other arguments.
    """

    def __init__(
        self,
        units: int,
        activation: str | None = None,
        *,
        size: tuple[int, int] = (3, 3),
        strides: tuple[int, int] = (1, 1),
        wrap: bool = False,
        **kwargs: Any,
    ) -> None:
        super().__init__(units, activation, **kwargs)
        self.size, self.strides, self.wrap = size, strides, wrap

    def fan_in(self, channels: int) -> int:
        """How many inputs each output sees."""
        return math.prod(self.size) * channels

    def linear(self, inputs: jax.Array, kernel: jax.Array) -> jax.Array:
        """Cross-correlate the inputs with one value of the kernel."""
        rows, columns = jax.lax.padtype_to_pads(inputs.shape[1:3], self.size, self.strides, "SAME")
        if self.wrap:
            inputs, columns = jnp.pad(inputs, ((0, 0), (0, 0), columns, (0, 0)), "wrap"), (0, 0)
        return jax.lax.conv_general_dilated(
            inputs,
            kernel.reshape(*self.size, -1, self.units),
            self.strides,
            (rows, columns),
            dimension_numbers=("NHWC", "HWIO", "NHWC"),
        )

    def compute_output_shape(self, input_shape: tuple[int, ...]) -> tuple[int, ...]:
        """The shape of the outputs."""
        sides = (
            -(-side // step) for side, step in zip(input_shape[1:3], self.strides, strict=True)
        )
        return input_shape[0], *sides, self.units


class Layers:
    """Makes the layers of one network, each with a seed of its own."""

    def __init__(self, seed: int, **shared: Any) -> None:
        self._seeds = itertools.count(1000 * seed)
        self._shared = shared

    def dense(self, units: int, activation: str | None = None, **options: Any) -> DenseFlipout:
        """A `DenseFlipout` layer."""
        return DenseFlipout(units, activation, seed=next(self._seeds), **self._shared | options)

    def conv(self, units: int, activation: str | None = None, **options: Any) -> Conv2DFlipout:
        """A `Conv2DFlipout` layer."""
        return Conv2DFlipout(units, activation, seed=next(self._seeds), **self._shared | options)
