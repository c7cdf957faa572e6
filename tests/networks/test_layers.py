import numpy as np
import pytest
from scipy import signal
from tensorflow_probability.substrates.jax import distributions as tfd

from astrobnn.networks.layers import Conv2DFlipout, DenseFlipout


def correlate(image, kernel, boundary):
    kernel = kernel.reshape(3, 3, 2, 3)
    padded = np.pad(np.pad(image, ((1, 1), (0, 0), (0, 0))), ((0, 0), (1, 1), (0, 0)), boundary)
    return np.dstack(
        [signal.correlate(padded, kernel[..., k], "valid", "direct") for k in range(3)]
    )


@pytest.mark.parametrize(
    ("make", "shape", "explicit"),
    [
        (DenseFlipout, (5,), lambda x, w: x @ w),
        (Conv2DFlipout, (4, 4, 2), lambda x, w: correlate(x, w, "constant")),
        (
            lambda *a, **k: Conv2DFlipout(*a, wrap=True, **k),
            (4, 4, 2),
            lambda x, w: correlate(x, w, "wrap"),
        ),
    ],
)
def test_flipout_has_the_distribution_of_explicit_weight_sampling(make, shape, explicit):
    rng, layer = np.random.default_rng(0), make(3, log_sigma=-1.0)
    x = rng.normal(size=shape).astype("f4")
    found = np.vstack([np.reshape(layer(np.repeat(x[None], 16, 0)), (16, -1)) for _ in range(300)])
    weights = rng.normal(np.asarray(layer.kernel), np.exp(-1), (3000, *layer.kernel.shape))
    expected = np.array([explicit(x, w).ravel() for w in weights])
    assert found.mean(0) == pytest.approx(expected.mean(0), abs=0.12 * expected.std(0).max())
    assert np.cov(found.T) == pytest.approx(np.cov(expected.T), abs=0.2 * expected.var(0).max())
    # The examples of one batch get uncorrelated draws, which is the point of Flipout.
    assert abs(np.corrcoef(found[::2, 0], found[1::2, 0])[0, 1]) < 0.08


def test_the_loss_is_the_kl_divergence_from_the_prior():
    layer = DenseFlipout(3, log_sigma=-2.0, prior_sigma=0.5)
    layer(np.ones((1, 4), "f4"))
    expected = tfd.kl_divergence(
        tfd.Normal(layer.kernel.value, np.exp(-2, dtype="f4")), tfd.Normal(0.0, 0.5)
    ).sum()
    assert float(layer.losses[0]) == pytest.approx(float(expected), rel=1e-5)
