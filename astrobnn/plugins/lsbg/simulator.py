"""Mock galaxies, on mock skies or on real ones."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
from astropy import units as u
from scipy import ndimage

from astrobnn.contract.priors import Values
from astrobnn.errors import InputError
from astrobnn.images.observation import Observation
from astrobnn.images.psf import PSF
from astrobnn.plugins.lsbg.profile import PLAIN_SCENE
from astrobnn.scene.rendering import model_images
from astrobnn.scene.sersic import effective_area

#: What is simulated unless ``ranges=`` says otherwise. Sizes are in pixels. All but ellip and
#: offset are uniform in their logarithm. r_eff is also kept below 0.7 of the stamp's side.
RANGES = {
    "size": (24, 144),
    "r_eff_pix": (0.5, 100),
    "n": (0.2, 8),
    "ellip": (0, 0.9),
    "snr": (6, 1500),
    "psf_fwhm": (1.4, 9),
    "offset": (0, 0.15),
}
#: The simulations of Tanoglidis et al. (2022), in which every range is uniform.
PAPER = "tanoglidis2022"
PAPER_RANGES = {"r_eff": (2.5, 6.0), "n": (0.5, 1.5), "ellip": (0.05, 0.7), "mu_eff": (24.3, 25.5)}
SCALE, ZEROPOINT = 0.263, 30.0
PAPER_SKY = 10 ** (0.4 * (ZEROPOINT - 22.23)) * SCALE**2
#: Nodes for a render in training, where an error of a percent in one pixel does no harm.
QUICK = 48


def read_ranges(ranges: Any) -> Any:
    """Check the ``ranges`` option, and make it hashable."""
    if ranges == PAPER:
        return ranges
    try:
        pairs = {name: tuple(map(float, pair)) for name, pair in dict(ranges).items()}
        if all(name in RANGES and 0 <= low <= high for name, (low, high) in pairs.items()):
            return tuple(sorted(pairs.items()))
    except (TypeError, ValueError):
        pass
    raise InputError(
        f"ranges is {ranges!r}. Give {PAPER!r}, or (low, high) for any of {', '.join(RANGES)}"
    )


def _log_uniform(rng: np.random.Generator, low: float, high: float) -> float:
    return float(np.exp(rng.uniform(np.log(low), np.log(high))))


def moffat(rng: np.random.Generator, fwhm: float) -> PSF:
    """A slightly elliptical Moffat PSF, from nearly Gaussian to broad-winged."""
    beta, (stretch, skew) = _log_uniform(rng, 2.2, 8), rng.normal(0, 0.08, 2)
    axis = np.arange(-int(2 * fwhm) - 4, int(2 * fwhm) + 5)
    r2 = (
        (1 + stretch) * axis**2
        + (1 - stretch) * axis[:, None] ** 2
        + 2 * skew * np.outer(axis, axis)
    )
    image = (1 + r2 * 4 * (2 ** (1 / beta) - 1) / fwhm**2) ** -beta
    return PSF(image / image.sum())


def blank(shape: tuple[int, ...], psf: PSF | None = None) -> Observation:
    """An empty image with unit noise, and the scale and zero point of DES."""
    return Observation(
        np.zeros(shape),
        np.ones(shape),
        np.zeros(shape, bool),
        psf,
        SCALE,
        ZEROPOINT,
        unit=u.electron,
    )


def unit_galaxy(
    rng: np.random.Generator, sky: Observation, ranges: Mapping[str, Any], nodes: int | None
) -> tuple[np.ndarray, Values]:
    """A random galaxy of unit flux on the pixels of `sky`."""
    height, width = sky.data.shape
    low, high = ranges["r_eff_pix"]
    offset = rng.uniform(*ranges["offset"]) * np.exp(2j * np.pi * rng.random())
    truth = {
        "x_0": (width - 1) / 2 + width * offset.real,
        "y_0": (height - 1) / 2 + height * offset.imag,
        "r_eff_pix": _log_uniform(rng, low, max(min(high, 0.7 * min(height, width)), low)),
        "n": _log_uniform(rng, *ranges["n"]),
        "ellip": rng.uniform(*ranges["ellip"]),
        "theta": rng.uniform(0, 180),
    }
    return model_images(PLAIN_SCENE, truth | {"flux" + sky.suffix: 1.0}, sky, nodes=nodes)[0], truth


def brighten(
    rng: np.random.Generator, shape: np.ndarray, sigma: Any, ranges: Mapping[str, Any]
) -> float:
    """The flux that gives a random matched-filter signal-to-noise ratio."""
    return _log_uniform(rng, *ranges["snr"]) / float(np.linalg.norm(shape / sigma))


def injected(
    rng: np.random.Generator, sky: Observation, ranges: Mapping[str, Any]
) -> tuple[Observation, Values]:
    """A real stamp with a random galaxy added, which is about as significant in every band."""
    first, truth = unit_galaxy(rng, replace(sky, others=()), ranges, None)
    snr, bands = _log_uniform(rng, *ranges["snr"]), []
    for band in sky.bands:
        name, alone = "flux" + band.suffix, replace(band, others=())
        shape = first if band is sky else model_images(PLAIN_SCENE, truth | {name: 1.0}, alone)[0]
        truth[name] = snr * float(np.median(band.sigma[~band.mask]) / np.linalg.norm(shape))
        light = np.maximum(truth[name] * shape, 0)
        light = rng.poisson(light * band.gain) / band.gain if band.gain else light
        bands.append(replace(band, data=band.data + light))
    return sky.with_bands(bands), truth


def _holes(rng: np.random.Generator, shape: tuple[int, ...]) -> np.ndarray:
    """Masked neighbours, dead pixels and the edge of a chip."""
    y, x = np.ogrid[: shape[0], : shape[1]]
    mask = rng.random(shape) < rng.choice([0, 0, 0.02])
    for _ in range(rng.poisson(5)):
        y0, x0 = rng.uniform(0, shape)
        mask |= (y - y0) ** 2 + (x - x0) ** 2 < _log_uniform(rng, 1.5, min(shape) / 6) ** 2
    if rng.random() < 0.15:
        mask[:, : int(rng.uniform(0, 0.35) * shape[1])] = True
    return mask


def survey_mocks(
    rng: np.random.Generator,
    count: int,
    ranges: Mapping[str, Any],
    nodes: int | None,
    uses: int = 1,
) -> Iterator[tuple[Observation, Values]]:
    """Galaxies as any survey might see them. Each shape is observed `uses` times."""
    for index in range(count):
        if index % uses == 0:
            low, high = ranges["size"]
            side = _log_uniform(rng, low, high)
            sides = np.clip(side * np.array([1, rng.choice([1, rng.uniform(0.6, 1.6)])]), low, high)
            widths = ranges["psf_fwhm"]
            seeing = widths[1] > 0 and (widths != RANGES["psf_fwhm"] or rng.random() < 0.8)
            psf = moffat(rng, _log_uniform(rng, max(widths[0], 1), widths[1])) if seeing else None
            sky = blank(tuple(np.round(sides).astype(int)), psf)
            shape, truth = unit_galaxy(rng, sky, ranges, nodes)
        flux, level = brighten(rng, shape, 1.0, ranges), rng.normal(0, 0.5)
        sigma = np.sqrt(
            1 + np.maximum(flux * shape, 0) * rng.choice([0, 0, _log_uniform(rng, 1e-3, 0.1)])
        )
        data = flux * shape + level + sigma * rng.standard_normal(shape.shape)
        mask = _holes(rng, shape.shape) if rng.random() < 0.4 else sky.mask
        yield replace(sky, data=data, sigma=sigma, mask=mask), truth | {"flux": flux, "sky": level}


def paper_mocks(
    rng: np.random.Generator, count: int, nodes: int | None
) -> Iterator[tuple[Observation, Values]]:
    """Poisson counts on 64² pixels, with no PSF and with a known centre and sky."""
    sky = replace(blank((64, 64)), gain=1.0)
    for _ in range(count):
        drawn = {name: rng.uniform(*limits) for name, limits in PAPER_RANGES.items()}
        truth = {"x_0": 31.0, "y_0": 31.0, "r_eff_pix": drawn["r_eff"] / SCALE}
        truth |= {"n": drawn["n"], "ellip": drawn["ellip"], "theta": rng.uniform(0, 180)}
        intensity = 10 ** (0.4 * (ZEROPOINT - drawn["mu_eff"])) * SCALE**2
        truth |= {"flux": float(intensity * effective_area(truth)), "sky": PAPER_SKY}
        counts = rng.poisson(model_images(PLAIN_SCENE, truth, sky, nodes=nodes)[0]).astype(float)
        yield replace(sky, data=counts, sigma=np.sqrt(ndimage.uniform_filter(counts, 5))), truth


def showcase(rng: np.random.Generator) -> tuple[Observation, Values]:
    """A diffuse dwarf among stars and small galaxies, on a sloping sky with correlated noise."""
    sky = blank((128, 128), moffat(rng, 3.8))
    truth = {
        "x_0": 65.3,
        "y_0": 62.1,
        "r_eff_pix": 17.0,
        "n": 0.9,
        "ellip": 0.3,
        "theta": 55.0,
        "flux": 16000.0,
    }
    scene = [truth]
    for distance in np.linspace(14, 70, 16):
        place = complex(truth["x_0"], truth["y_0"]) + distance * np.exp(2j * np.pi * rng.random())
        shape = {
            "r_eff_pix": _log_uniform(rng, 0.3, 3),
            "n": 1.0,
            "ellip": rng.uniform(0, 0.6),
            "theta": rng.uniform(0, 180),
        }
        scene.append(
            {"x_0": place.real, "y_0": place.imag, **shape, "flux": _log_uniform(rng, 300, 5000)}
        )
    light = sum(model_images(PLAIN_SCENE, source, sky)[0] for source in scene)
    noise = ndimage.gaussian_filter(rng.standard_normal((128, 128)), 0.45)
    data = light + 4 * noise / noise.std() + np.linspace(-1, 1, 128)
    return replace(sky, data=data, sigma=4 * sky.sigma), truth
