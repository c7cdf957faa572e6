"""Reading TensorFlow Probability's distributions, also those made of others, such as mixtures."""

import io
from collections.abc import Callable, Mapping
from typing import Any

import cloudpickle
import numpy as np

#: Stands for infinity, of which some bijectors make NaN.
HUGE = 1e30


def _is_tfp(value: Any) -> bool:
    """Whether this is a distribution or a bijector, without importing TFP."""
    ours = type(value).__module__.startswith("tensorflow_probability.")
    return ours and isinstance(getattr(value, "parameters", None), Mapping)


def support(distribution: Any) -> tuple[float, float]:
    """The least and the greatest value. A discrete distribution raises `ValueError`."""
    if hasattr(distribution, "components_distribution"):  # MixtureSameFamily, as one batch
        return support(distribution.components_distribution)
    if hasattr(distribution, "components"):  # Mixture
        ends = np.array([support(component) for component in distribution.components])
        return ends.min(), ends.max()
    try:
        bijector = distribution.experimental_default_event_space_bijector()
    except NotImplementedError:  # it does not say, and so its density decides
        return -HUGE, HUGE
    if bijector is None and hasattr(distribution, "bijector"):  # a transformed mixture
        inner, bijector = support(distribution.distribution), distribution.bijector
    elif bijector is None:
        raise ValueError("the distribution is discrete")
    elif bijector.inverse_min_event_ndims != bijector.forward_min_event_ndims:
        raise ValueError("the distribution has one value")
    else:
        inner = -HUGE, HUGE
    ends = np.array([bijector.forward(np.full(distribution.batch_shape, x, "f4")) for x in inner])
    return float(ends.min()), float(ends.max())


def log_density(distribution: Any) -> Callable[[Any], Any]:
    """The distribution's ``log_prob``, with each component of a mixture cut to its own support.

    Beyond it, TFP may give NaN or any number, which would spoil the other components' density.
    """
    if not hasattr(distribution, "components"):
        return distribution.log_prob
    import jax
    import jax.numpy as jnp

    log_weights = jax.nn.log_softmax(distribution.cat.logits_parameter())
    parts = [(log_density(each), *support(each)) for each in distribution.components]

    def log_prob(x: Any) -> Any:
        terms = [
            jnp.where((x >= low) & (x <= high), part(x), -jnp.inf) for part, low, high in parts
        ]
        return jax.nn.logsumexp(jnp.stack(terms, -1) + log_weights, -1)

    return log_prob


def describe(distribution: Any) -> dict[str, Any]:
    """The class name, and the parameters that are numbers or other distributions."""
    found: dict[str, Any] = {"name": type(distribution).__name__}
    for key, value in distribution.parameters.items():
        if _is_tfp(value):
            found[key] = describe(value)
        elif isinstance(value, list | tuple) and value and all(map(_is_tfp, value)):
            found[key] = [describe(item) for item in value]
        elif (numbers := np.asarray(value)).dtype.kind in "iuf":
            found[key] = numbers.tolist()
    return found


def _rebuild(kind: type, parameters: Mapping[str, Any]) -> Any:
    return kind(**parameters)


class _Pickler(cloudpickle.Pickler):
    def reducer_override(self, value: Any) -> Any:
        if _is_tfp(value):
            return _rebuild, (type(value), dict(value.parameters))
        return super().reducer_override(value)


def dumps(distribution: Any) -> bytes:
    """A pickle of the constructor's arguments. TFP's own pickle of a mixture cannot be loaded."""
    _Pickler(file := io.BytesIO()).dump(distribution)
    return file.getvalue()
