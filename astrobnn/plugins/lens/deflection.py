"""Deflection angles of the smooth lens, in JAX. Lengths are in arcsec and angles in radians."""

from typing import Any

import jax.numpy as jnp

#: Terms of the angular series. The error falls by (1 - q) / (1 + q), a third or less, with each.
TERMS = 8


def power_law(x: Any, y: Any, b: Any, q: Any, angle: Any, slope: Any) -> tuple[Any, Any]:
    """An elliptical power law (Tessore & Metcalf 2015, eqs. 22 and 29).

    At ``slope=2`` it is the isothermal ellipsoid with convergence b / (2 sqrt(q² x² + y²)),
    whose Einstein radius is b / sqrt(q).
    """
    cos, sin = jnp.cos(angle), jnp.sin(angle)
    major, minor = q * (cos * x + sin * y), cos * y - sin * x
    radius = jnp.sqrt(major**2 + minor**2 + 1e-12)
    real, imag = major / radius, minor / radius
    cos2, sin2 = real**2 - imag**2, 2 * real * imag
    along, across = real, imag
    for k in range(1, TERMS):
        ratio = (q - 1) / (q + 1) * (2 * k - 3 + slope) / (2 * k + 3 - slope)
        real, imag = ratio * (real * cos2 - imag * sin2), ratio * (real * sin2 + imag * cos2)
        along, across = along + real, across + imag
    strength = 2 * b / (1 + q) * jnp.exp((slope - 2) * jnp.log(b / radius))
    return strength * (cos * along - sin * across), strength * (sin * along + cos * across)


def shear(x: Any, y: Any, gamma: Any, angle: Any) -> tuple[Any, Any]:
    """External shear of strength `gamma`."""
    plus, cross = gamma * jnp.cos(2 * angle), gamma * jnp.sin(2 * angle)
    return plus * x + cross * y, cross * x - plus * y


def multipole(x: Any, y: Any, order: int, even: Any, odd: Any) -> tuple[Any, Any]:
    """The convergence (even cos mφ + odd sin mφ) / 2r (Xu et al. 2015, appendix B)."""
    radius = jnp.sqrt(x**2 + y**2 + 1e-12)
    cos, sin = x / radius, y / radius
    cos_m, sin_m = cos, sin
    for _ in range(order - 1):
        cos_m, sin_m = cos_m * cos - sin_m * sin, sin_m * cos + cos_m * sin
    radial = (even * cos_m + odd * sin_m) / (1 - order**2)
    tangential = order * (odd * cos_m - even * sin_m) / (1 - order**2)
    return radial * cos - tangential * sin, radial * sin + tangential * cos
