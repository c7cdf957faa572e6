"""The images that a lens's posterior keeps, and the panels that show them."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np

from astrobnn.contract.estimate import BandFit
from astrobnn.images.observation import Observation
from astrobnn.images.stamps import shifted
from astrobnn.plugins.lens.modelling import mass
from astrobnn.plugins.lens.modelling.frame import cut
from astrobnn.plugins.lens.modelling.substructure import Linearised
from astrobnn.plugins.lens.modelling.system import Solution
from astrobnn.plugins.lens.modelling.target import Target

#: The source's image has so many pixels a side, and reaches this many of its sizes from its centre.
SOURCE_SIDE, SOURCE_REACH = 101, 3.0


def stamp(whole: Observation, target: Target, solution: Solution) -> tuple[Observation, BandFit]:
    """The pixels that were fitted, with the errors and the mask that they had, and their model."""
    pixels, frame = solution.pixels, solution.pixels.frame
    sigma = np.hypot(pixels.noise.level * frame.sigma, pixels.slack)
    sigma, model, arcs = (
        frame.square(each).astype(float) * target.unit
        for each in (sigma, solution.light + solution.arcs, solution.arcs)
    )
    left, top = target.corner + frame.corner
    wcs, side = whole.wcs, frame.side * frame.binning
    if wcs is not None:
        wcs = shifted(wcs, left, top, (side, side))
        if frame.binning > 1:
            wcs = None if wcs.has_distortion else wcs[:: frame.binning, :: frame.binning]
    fitted = replace(
        whole,
        data=cut(whole.data, (left, top), frame.side, frame.binning, None),
        sigma=sigma,
        mask=frame.square(pixels.mask | ~frame.usable),
        psf=frame.psf,
        pixel_scale=frame.scale,
        wcs=wcs,
        gain=None,
        position=tuple(frame.pixels(solution.point[mass.CENTRE])),
    )
    return fitted, BandFit(model, arcs)


def _extent(first: np.ndarray, step: float, side: int) -> list[float]:
    """The edges of a square image, from the (x, y) of its first pixel."""
    return [float(at + step * edge) for at in first for edge in (-0.5, side - 0.5)]


def _source(solution: Solution) -> tuple[np.ndarray, np.ndarray, float]:
    """Its image, the (x, y) of the first pixel in arcsec, and the pixels' size."""
    blobs, amounts = solution.system.blobs, solution.amounts
    shares = solution.system.rays.shares
    centre = solution.traced.warp.landings @ shares
    size = np.sqrt(np.sum((solution.traced.warp.landings.T - centre) ** 2, 1) @ shares)
    steps = np.linspace(-1, 1, SOURCE_SIDE) * SOURCE_REACH * max(size, blobs.sizes.min())
    image = blobs.picture(amounts, centre[0] + steps, centre[1] + steps)
    return image, centre + steps[0], float(steps[1] - steps[0])


def _jacobian(solution: Solution) -> np.ndarray:
    """The determinant of the lens's mapping, which is zero on the critical curves."""
    frame = solution.pixels.frame
    landings = frame.square(solution.traced.warp.landings)
    (xy, yy), (xx, yx) = np.gradient(landings, frame.scale, axis=(1, 2))
    return xx * yy - xy * yx


def _panels(on_image: list[float], on_source: list[float]) -> list[dict[str, Any]]:
    """Those of ``plot_fit``, for images of these extents."""

    def panel(title: str, image: str, style: str, **more: Any) -> dict[str, Any]:
        placing = {"extent": on_image, "axes": "arcsec from the lens"}
        return {"title": title, "image": image, "style": style} | placing | more

    smooth, spectrum = ["einstein_radius", "slope", "q"], ["log_variance", "beta"]
    plane = {"extent": on_source, "axes": "arcsec on the source plane"}
    return [
        panel("Data and mask", "data", "light", masked=True),
        panel("Without lens light", "data", "light", less="lens_light", range="arcs", masked=True),
        panel("Lensed source, critical curve", "arcs", "light", curve="jacobian", values=smooth),
        panel("(data − model) / σ", "data", "residual", less="model", masked=True),
        panel("Source", "source", "linear", values=["magnification"], **plane),
        panel("Convergence of the field", "convergence", "signed", values=spectrum),
    ]


def pictures(
    linear: Linearised, target: Target, unit: str
) -> tuple[dict[str, np.ndarray], dict[str, Any]]:
    """Arrays, and what a posterior's ``meta`` says of them. `unit` is the image's."""
    solution, frame = linear.solution, linear.solution.pixels.frame
    centre = solution.point[mass.CENTRE]
    source, first, step = _source(solution)
    convergence = linear.waves.convergence(linear.likeliest_field, frame.positions)
    arrays = {
        "arcs": frame.square(solution.arcs * frame.inside) * target.unit,
        "lens_light": frame.square(solution.light) * target.unit,
        "source": source * target.unit,
        "convergence": frame.square(np.where(frame.inside, convergence, np.nan)),
        "jacobian": _jacobian(solution),
    }
    on_image = _extent(frame.positions[:, 0] - centre, frame.scale, frame.side)
    on_source = _extent(first - centre, step, SOURCE_SIDE)
    on_stamp = {"arcs": unit, "lens_light": unit, "convergence": "", "jacobian": ""}
    images: dict[str, Any] = {name: {"unit": each} for name, each in on_stamp.items()}
    images["source"] = {"unit": unit, "pixel_scale": step, "extent": on_source}
    corner = (target.corner + frame.corner).tolist()
    meta = {
        "panels": _panels(on_image, on_source),
        "images": images,
        "stamp": {
            "corner": corner,
            "binning": frame.binning,
            "lens": target.on_input(centre).tolist(),
        },
    }
    return {name: each.astype("f4") for name, each in arrays.items()}, meta
