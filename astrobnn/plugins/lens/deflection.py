"""Deflection angles, for arrays of NumPy or JAX. Lengths are in arcsec and angles in radians."""

from typing import Any

#: Terms of the angular series. The error falls by (1 - q) / (1 + q), a third or less, with each.
TERMS = 8


def power_law(x: Any, y: Any, b: Any, q: Any, angle: Any, slope: Any) -> tuple[Any, Any]:
    """An elliptical power law (Tessore & Metcalf 2015, eqs. 22 and 29).

    At ``slope=2`` it is the isothermal ellipsoid with convergence b / (2 sqrt(q² x² + y²)),
    whose Einstein radius is b / sqrt(q).
    """
    xp = x.__array_namespace__()
    cos, sin = xp.cos(angle), xp.sin(angle)
    major, minor = q * (cos * x + sin * y), cos * y - sin * x
    radius = xp.sqrt(major**2 + minor**2 + 1e-12)
    real, imag = major / radius, minor / radius
    cos2, sin2 = real**2 - imag**2, 2 * real * imag
    along, across = real, imag
    for k in range(1, TERMS):
        ratio = (q - 1) / (q + 1) * (2 * k - 3 + slope) / (2 * k + 3 - slope)
        real, imag = ratio * (real * cos2 - imag * sin2), ratio * (real * sin2 + imag * cos2)
        along, across = along + real, across + imag
    strength = 2 * b / (1 + q) * xp.exp((slope - 2) * xp.log(b / radius))
    return strength * (cos * along - sin * across), strength * (sin * along + cos * across)


def shear(x: Any, y: Any, gamma: Any, angle: Any) -> tuple[Any, Any]:
    """External shear of strength `gamma`."""
    xp = x.__array_namespace__()
    plus, cross = gamma * xp.cos(2 * angle), gamma * xp.sin(2 * angle)
    return plus * x + cross * y, cross * x - plus * y


def multipole(x: Any, y: Any, order: int, even: Any, odd: Any) -> tuple[Any, Any]:
    """The convergence (even cos mφ + odd sin mφ) / 2r (Xu et al. 2015, appendix B)."""
    radius = (x**2 + y**2 + 1e-12) ** 0.5
    cos, sin = x / radius, y / radius
    cos_m, sin_m = cos, sin
    for _ in range(order - 1):
        cos_m, sin_m = cos_m * cos - sin_m * sin, sin_m * cos + cos_m * sin
    radial = (even * cos_m + odd * sin_m) / (1 - order**2)
    tangential = order * (odd * cos_m - even * sin_m) / (1 - order**2)
    return radial * cos - tangential * sin, radial * sin + tangential * cos


def dipole(x: Any, y: Any, scale: Any, even: Any, odd: Any) -> tuple[Any, Any]:
    """The first multipole, whose potential is r ln(r / scale) (even cos φ + odd sin φ) / 2."""
    squared = x**2 + y**2 + 1e-12
    logarithm = x.__array_namespace__().log(squared / scale**2) / 2
    along = (even * x + odd * y) / squared
    return (even * logarithm + along * x) / 2, (odd * logarithm + along * y) / 2


def curvature(x: Any, y: Any, ring: Any) -> tuple[Any, Any]:
    """A bend in the radial profile, which leaves the deflection and its slope alone on the ring."""
    radius = (x**2 + y**2 + 1e-12) ** 0.5
    size = 2 * ring * ((radius - ring) / (radius + ring)) ** 2 / radius
    return size * x, size * y


def pseudo_jaffe(x: Any, y: Any, strength: Any, cut: Any) -> tuple[Any, Any]:
    """An isothermal halo of Einstein radius `strength`, cut at a radius (Muñoz et al. 2001).

    Its convergence is strength (1 / r - 1 / sqrt(r² + cut²)) / 2, which adds up to π strength cut.
    """
    radius = (x**2 + y**2 + 1e-12) ** 0.5
    size = 2 * strength * cut / (radius * (radius + cut + (radius**2 + cut**2) ** 0.5))
    return size * x, size * y


def tidal_radius(strength: Any, ring: Any) -> Any:
    """Where tides cut such a halo, if it is on the ring of an isothermal lens."""
    return (strength * ring) ** 0.5
