"""Source galaxies and PSFs for the lens simulator: analytic ones, or the user's own."""

from functools import cache
from pathlib import Path

import numpy as np
from astropy.io import fits
from astropy.stats import mad_std
from scipy import ndimage, special

from astrobnn.errors import InputError
from astrobnn.images.psf import PSF
from astrobnn.scene.sersic import sersic_b

#: A source is drawn on SIDE² cells, with RADIUS cells to its characteristic radius.
SIDE, RADIUS = 128, 12.0
PSF_SIDE = 31

_axis = ((np.arange(SIDE) - (SIDE - 1) / 2) / RADIUS).astype(np.float32)
_taper = np.clip((_axis[-1] - np.hypot(_axis[:, None], _axis)) / 1.5, 0, 1)


def _images(location: str) -> list[tuple[np.ndarray, fits.Header]]:
    """Every 2-D image in a FITS file, or in a folder of them."""
    path = Path(location).expanduser()
    files = sorted(path.glob("*.[fF][iI][tT]*")) if path.is_dir() else [path]
    found = []
    for file in files:
        try:
            with fits.open(file) as hdus:
                planes = [hdu for hdu in hdus if hdu.is_image and len(hdu.shape) == 2]
                found += [(np.nan_to_num(hdu.data.astype(float)), hdu.header) for hdu in planes]
        except OSError as error:
            raise InputError(f"cannot read {file} as FITS: {error}") from error
    if not found:
        raise InputError(f"{location} holds no FITS images")
    return found


@cache
def read_galaxies(location: str) -> list[tuple[np.ndarray, np.ndarray, float]]:
    """Real galaxies with their sky noise removed: (image, centre, mean radius) for each."""
    galaxies = []
    for image, header in _images(location):
        noise = header.get("NOISERMS") or mad_std(image)
        smooth = ndimage.gaussian_filter(image, 1.8)
        islands, count = ndimage.label(smooth > 0.6 * noise)
        if not count:
            raise InputError(f"an image in {location} shows no galaxy above its noise")
        brightest = 1 + np.argmax(ndimage.sum_labels(image, islands, np.arange(1, count + 1)))
        image = np.maximum(
            image * ndimage.gaussian_filter((islands == brightest) * 1.0, 1.8), -noise
        )
        light = np.maximum(image, 0)
        centre = np.array(ndimage.center_of_mass(light))
        distance = np.linalg.norm(np.indices(image.shape).T - centre, axis=-1).T
        galaxies.append((image, centre, float(np.average(distance, weights=light))))
    return galaxies


@cache
def read_psfs(location: str) -> list[np.ndarray]:
    """PSFs at the simulator's scale: the HDUs named PSF if there are any, or else all images."""
    images = _images(location)
    named = [item for item in images if str(item[1].get("EXTNAME")).upper() == "PSF"]
    return [PSF(image).kernel(PSF_SIDE // 2) for image, _ in named or images]


def analytic_psf(rng: np.random.Generator) -> np.ndarray:
    """A slightly elliptical core with a faint halo, as wide as HST's optical PSFs."""
    axis = np.arange(PSF_SIDE) - PSF_SIDE // 2
    stretch, skew = rng.normal(0, 0.05, 2)
    r2 = (1 + stretch) * axis**2 + (1 - stretch) * axis[:, None] ** 2 + skew * np.outer(axis, axis)
    core = np.exp(-r2 / (2 * rng.uniform(0.55, 1.2) ** 2))
    halo = (1 + r2 / rng.uniform(2, 4) ** 2) ** -rng.uniform(1.5, 2.5)
    share = rng.uniform(0.2, 0.5)
    return (1 - share) * core / core.sum() + share * halo / halo.sum()


def _blob(x: float, y: float, width: float) -> np.ndarray:
    rows, columns = (np.exp(-0.5 * ((_axis - centre) / width) ** 2) for centre in (y, x))
    return np.outer(rows, columns)


def analytic_galaxy(rng: np.random.Generator, clumpy: bool) -> np.ndarray:
    """A Sérsic profile plus random shapelets (Refregier 2003), and star-forming knots if asked."""
    n, q = rng.uniform(0.5, 2.3), rng.uniform(0.35, 1)
    radius = np.hypot(q * _axis, _axis[:, None])
    image = np.exp(-float(sersic_b(n, np)) * radius ** (1 / n))
    image /= image.max()
    order = np.arange(rng.integers(3, 13))[:, None]
    x = _axis / rng.uniform(0.4, 1.1)
    modes = special.eval_hermite(order, x) * np.exp(-(x**2) / 2)
    modes /= np.linalg.norm(modes, axis=1, keepdims=True)
    degree = order + order.T
    spread = np.where(degree < len(order), (1.0 + degree) ** -rng.uniform(0.6, 1.4), 0)
    shapelets = modes.T @ rng.normal(0, spread) @ modes
    image = image + rng.uniform(0.03, 0.65) * shapelets / np.abs(shapelets).max()
    for _ in range(rng.integers(1, 9) if clumpy else 0):
        x0, y0 = rng.normal(0, 0.8, 2) * (1, q)
        image += rng.uniform(0.05, 0.6) * _blob(x0, y0, rng.uniform(0.07, 0.3))
    return np.maximum(image, 0)


def real_galaxy(rng: np.random.Generator, location: str) -> np.ndarray:
    """One of the user's galaxies, changed enough that a network cannot learn it by heart."""
    galaxies = read_galaxies(location)
    image, centre, radius = galaxies[rng.integers(len(galaxies))]
    image = np.maximum(ndimage.gaussian_filter(image, rng.uniform(0.5, 1.0)), 0)
    matrix = (np.eye(2) + rng.normal(0, 0.15, (2, 2))) * (1, rng.choice([-1, 1])) * radius / RADIUS
    offset = centre - matrix @ np.full(2, (SIDE - 1) / 2)
    image = ndimage.affine_transform(image, matrix, offset, (SIDE, SIDE), order=1)
    patches = ndimage.gaussian_filter(rng.normal(size=image.shape), rng.uniform(2, 8))
    image = (image / image.max()) ** rng.uniform(0.85, 1.2)
    return image * np.exp(rng.uniform(0, 0.3) * patches / patches.std())


def draw_source(rng: np.random.Generator, galaxies: str | None, untidy: bool) -> np.ndarray:
    """A source: real if `galaxies` names a file or folder. If `untidy`, it may be a pair."""

    def galaxy() -> np.ndarray:
        if galaxies:
            return real_galaxy(rng, galaxies)
        return analytic_galaxy(rng, clumpy=untidy and rng.random() < 0.25)

    image = galaxy()
    if untidy and rng.random() < 0.15:
        small = np.pad(galaxy().T[::2, ::2], SIDE // 4)
        image = image + rng.uniform(0.1, 0.8) * np.roll(small, rng.integers(-30, 31, 2), (0, 1))
    return (image * _taper).astype(np.float32)
