"""The Sérsic (1963) profile, in JAX."""

from collections.abc import Mapping
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax.scipy.special import gammaln
from scipy import special

#: A floor on the log of a brightness, which keeps it clear of subnormal numbers: they are slow.
FAINTEST = -50


def sersic_b(n: Any, xp: Any = jnp) -> Any:
    """The b for which r_eff holds half of the light: the median of a gamma distribution.

    Ciotti & Bertin (1999, eq. 18) above n = 0.36, and MacArthur et al. (2003, eq. A2) below.
    `xp` is NumPy or JAX's copy of it.
    """
    m = 1 / n
    series = 2 * n - 1 / 3 + m * (4 / 405 + m * (46 / 25515 + m * (131 / 1148175 - m * 7.15e-5)))
    small = 0.01945 + n * (-0.8902 + n * (10.95 + n * (-19.67 + n * 13.43)))
    return xp.where(n > 0.36, series, small)


def log_central_brightness(r_eff: Any, n: Any, q: Any) -> Any:
    """The log of the surface brightness at the centre, for unit total flux."""
    return 2 * n * jnp.log(sersic_b(n)) - gammaln(2 * n + 1) - jnp.log(jnp.pi * q * r_eff**2)


def sersic(dx: Any, dy: Any, r_eff: Any, n: Any, q: Any, angle: Any, core: Any) -> Any:
    """Surface brightness for unit total flux, at offsets from the centre.

    `r_eff` is along the major axis, which lies `angle` radians from +x towards +y. Inside the
    radius `core` the profile is held flat, which stands for its mean over a cell at the cusp.
    """
    cos, sin = jnp.cos(angle) / r_eff, jnp.sin(angle) / r_eff
    major, minor = cos * dx + sin * dy, cos / q * dy - sin / q * dx
    radius2 = jnp.maximum(major**2 + minor**2, (core / r_eff) ** 2 / q)
    depth = sersic_b(n) * jnp.exp(jnp.log(radius2) * (0.5 / n))
    return jnp.exp(jnp.maximum(log_central_brightness(r_eff, n, q) - depth, FAINTEST))


def effective_area(values: Mapping[str, Any]) -> Any:
    """The total flux over the brightness at r_eff, in pixels (Graham & Driver 2005, eq. 4)."""
    n, b = values["n"], sersic_b(values["n"], np)
    shape = np.exp(special.gammaln(2 * n + 1) + b - 2 * n * np.log(b))
    return np.pi * values["r_eff_pix"] ** 2 * (1 - values["ellip"]) * shape
