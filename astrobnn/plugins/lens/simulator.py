"""Mock HST images of galaxy-galaxy lenses with substructure."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.ndimage import map_coordinates
from scipy import fft, ndimage

from astrobnn.plugins.lens import sources
from astrobnn.plugins.lens.deflection import multipole, power_law, shear
from astrobnn.plugins.lens.field import RANGES, SCALE, SIDE, SIZE, random_field
from astrobnn.scene.sersic import sersic

#: Lenses that share a source, each at its own size, angle and place. Sources are slow to draw.
SOURCE_USES = 4
#: How often each departure from the paper's tidy lenses is present.
UNTIDY = 0.6

_pixels = (np.arange(SIZE, dtype=np.float32) - (SIZE - 1) / 2) * SCALE
_rays = (np.arange(2 * SIZE, dtype=np.float32) - (SIZE - 0.5)) * SCALE / 2
_to_rays = np.array([np.interp(_rays, _pixels, row) for row in np.eye(SIZE)], np.float32)
_MARGIN = (128 - SIZE) // 2


@dataclass(frozen=True)
class Mock:
    """A simulated image, its stated error and PSF, the pixels to leave out, and the truth."""

    image: np.ndarray
    error: np.ndarray
    psf: np.ndarray
    mask: np.ndarray
    truth: dict[str, float]


def draw_lens(rng: np.random.Generator, untidy: bool) -> dict[str, float]:
    """The paper's Table 1 and, if `untidy`, what real lenses add to it."""
    uniform = rng.uniform

    def sometimes(value: Any, otherwise: Any = 0.0) -> Any:
        return value if untidy and rng.random() < UNTIDY else otherwise

    p = {name: uniform(*limits) for name, limits in RANGES.items()}
    p |= {"b": uniform(0.75, 1.85), "q": uniform(0.5, 1), "angle": uniform(0, np.pi)}
    p |= {"slope": sometimes(uniform(1.7, 2.5), 2.0), "einstein_radius": p["b"] / p["q"] ** 0.5}
    p |= {"gamma": uniform(0, 0.12), "phi": uniform(0, np.pi)}
    p["x"], p["y"] = uniform(-1, 1, 2) * sometimes(0.25, 0.1)
    # Isophotes of massive ellipticals depart from ellipses by up to about 1%.
    multipoles = rng.normal(0, 1, 4) * (0.004, 0.004, 0.007, 0.007) * p["b"] * sometimes(1.0)
    p["even3"], p["odd3"], p["even4"], p["odd4"] = multipoles
    offset = 0.38 * np.sqrt(uniform()) * np.exp(2j * np.pi * uniform())
    p |= {"source_x": offset.real, "source_y": offset.imag, "source_angle": uniform(0, 2 * np.pi)}
    p["light_x"], p["light_y"] = rng.normal((p["x"], p["y"]), 0.005)
    loose = sometimes(uniform(1, 6), 1.0)  # real light follows the mass less closely
    p["light_q"] = float(np.clip(rng.normal(p["q"], 0.0125 * loose), 0.45, 1.05))
    p["light_angle"] = rng.normal(p["angle"], 0.04 * loose)
    p |= {"light_r": p["b"] * uniform(0.5, 2.6), "light_n": uniform(3 - sometimes(1.0), 8)}
    p |= {"disc": sometimes(uniform(0, 0.6)), "disc_r": p["light_r"] * uniform(0.3, 1.6)}
    p |= {"disc_n": uniform(0.6, 2.2), "disc_q": uniform(0.5, 1)}
    p |= {"disc_angle": rng.normal(p["angle"], 0.35), "arcs": 10 ** -uniform(-0.1, 2)}
    p |= {"noise": 10 ** uniform(-3.25 - sometimes(0.3), -2.25), "correlation": uniform(0, 1)}
    p |= {"photon": sometimes(10 ** -uniform(3.2, 4.4)), "blur": sometimes(uniform(-0.7, 0.7))}
    p |= {"holes": sometimes(rng.poisson(0.6)), "sky": sometimes(rng.normal(0, 0.5))}
    return p


@jax.jit
def _scene(p: dict[str, Any], source: Any, potential: Any) -> Any:
    """Lens light and arcs before the PSF, with the lens light's peak at one."""
    x, y = _pixels - p["x"], _pixels[:, None] - p["y"]
    terms = [
        power_law(x, y, p["b"], p["q"], p["angle"], p["slope"]),
        shear(x, y, p["gamma"], p["phi"]),
        multipole(x, y, 3, p["even3"], p["odd3"]),
        multipole(x, y, 4, p["even4"], p["odd4"]),
        jnp.gradient(potential, SCALE)[::-1],
    ]
    beta_x = x - sum(term[0] for term in terms) - p["source_x"]
    beta_y = y - sum(term[1] for term in terms) - p["source_y"]
    cells = sources.RADIUS / p["source_r"]
    cos, sin = cells * jnp.cos(p["source_angle"]), cells * jnp.sin(p["source_angle"])
    landing = [
        _to_rays.T @ plane @ _to_rays + (sources.SIDE - 1) / 2
        for plane in (cos * beta_y - sin * beta_x, cos * beta_x + sin * beta_y)
    ]
    rays = map_coordinates(source, landing, order=1, mode="nearest")
    arcs = rays[::2, ::2] + rays[1::2, ::2] + rays[::2, 1::2] + rays[1::2, 1::2]

    x, y = _pixels - p["light_x"], _pixels[:, None] - p["light_y"]
    bulge, disc = (
        sersic(
            x, y, p[f"{part}_r"], p[f"{part}_n"], p[f"{part}_q"], p[f"{part}_angle"], 0.3 * SCALE
        )
        for part in ("light", "disc")
    )
    light = bulge / bulge.sum() + p["disc"] * disc / disc.sum()
    return light / light.max() + p["arcs"] * arcs / (arcs.max() + 1e-20)


def _overlap(width: float) -> np.ndarray:
    """Means of the scene's pixels over pixels `width` times as wide, which repeat its edge."""
    edges = (np.arange(SIZE + 1) - SIZE / 2) * width + SIZE / 2
    low, high = np.minimum(edges[:-1], SIZE - 1), np.maximum(edges[1:], 1)
    shares = np.clip(high[:, None] - np.arange(SIZE), 0, 1) - np.clip(
        low[:, None] - np.arange(SIZE), 0, 1
    )
    return (shares / shares.sum(1, keepdims=True)).astype(np.float32)


def observe(
    rng: np.random.Generator,
    p: dict[str, float],
    source: np.ndarray,
    psf: np.ndarray,
    resolution: float = SCALE,
) -> Mock:
    """Trace a source through a lens, and add the PSF, the noise and bad pixels."""
    potential = random_field(rng, p["log_variance"], p["beta"])
    scene = np.asarray(_scene({k: np.float32(v) for k, v in p.items()}, source, potential))
    outside = np.abs(_pixels * resolution / SCALE) > SIDE / 2
    if resolution != SCALE:
        overlap = _overlap(resolution / SCALE)
        scene = overlap @ scene @ overlap.T
    scene = np.pad(scene, _MARGIN, "edge")
    # Model PSFs are often sharper than the data, so the true PSF may be wider than the stated one.
    kernel = ndimage.gaussian_filter(psf, max(p["blur"], 0)).astype(np.float32)
    image = fft.irfft2(fft.rfft2(scene) * fft.rfft2(kernel, scene.shape))
    image = np.roll(image, -(_MARGIN + len(psf) // 2), (0, 1))[:SIZE, :SIZE]
    image /= image.max()

    def error(counts: np.ndarray) -> np.ndarray:
        return np.sqrt(float(p["noise"]) ** 2 + float(p["photon"]) * np.maximum(counts, 0))

    noise = ndimage.gaussian_filter(rng.standard_normal(image.shape, np.float32), p["correlation"])
    image += error(image) * noise / noise.std() + p["sky"] * p["noise"]
    mask = outside | outside[:, None]
    for _ in range(int(p["holes"])):
        x, y = rng.uniform(-2.7, 2.7, 2)
        mask |= np.hypot(_pixels - x, _pixels[:, None] - y) < rng.uniform(0.03, 0.3)
    # The stated error comes from the noisy image, as in a pipeline; the clean one must not leak.
    return Mock(image, error(image), psf, mask, p)


def simulate(
    rng: np.random.Generator,
    count: int,
    galaxies: str | None = None,
    psfs: str | None = None,
    resolution: float = SCALE,
    untidy: bool = True,
    without_arcs: float = 0.0,
) -> Iterator[Mock]:
    """Mocks with analytic sources and PSFs, mixed with real ones if a file or folder is named.

    A share `without_arcs` of them shows the foreground galaxy alone.
    """
    for index in range(count):
        if index % SOURCE_USES == 0:
            real = galaxies is not None and rng.random() < 0.5
            source = sources.draw_source(rng, galaxies if real else None, untidy)
        p = draw_lens(rng, untidy) | {"real": float(real)}
        p["source_r"] = np.exp(rng.uniform(*np.log((0.08, 0.45) if real else (0.05, 0.38))))
        p["arcs"] *= rng.random() >= without_arcs
        if psfs and rng.random() < 0.8:
            kernels = sources.read_psfs(psfs)
            psf = np.rot90(kernels[rng.integers(len(kernels))], int(rng.integers(4)))
        else:
            psf = sources.analytic_psf(rng)
        yield observe(rng, p, source, psf, resolution)
