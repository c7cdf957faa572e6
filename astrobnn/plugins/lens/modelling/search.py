"""Finding the lens: its light, and the masses that best explain the arcs, on coarse pixels."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from astrobnn.plugins.lens.modelling import mass
from astrobnn.plugins.lens.modelling.frame import Frame
from astrobnn.plugins.lens.modelling.light import Light, without_light
from astrobnn.plugins.lens.modelling.misfit import description
from astrobnn.plugins.lens.modelling.noise import PixelNoise, grown, smoothed
from astrobnn.plugins.lens.modelling.pixels import Pixels
from astrobnn.plugins.lens.modelling.scan import Candidate, scan
from astrobnn.plugins.lens.modelling.system import Solution, System
from astrobnn.plugins.lens.modelling.target import Target
from astrobnn.plugins.lens.modelling.tuning import positive, tuned

#: The search bins pixels up to this many arcsec, and further if a frame would have more a side.
COARSE_SCALE, COARSE_SIDE = 0.105, 150
#: The Einstein radius of a typical galaxy in arcsec, and the scatter in its logarithm.
USUAL_RADIUS, RADIUS_SCATTER = 1.15, 0.4
#: The scan's best peaks are fitted: at most so many, whose radii differ by this share, and which
#: have this share of the best score.
CANDIDATES, APART, WORTH = 3, 0.1, 0.4
#: A rough model is wrong by this share of the arcs, and of the galaxy's light.
ARC_SLACK, LIGHT_SLACK = 0.1, 0.01
#: Its most blobs, and its steps between one weighing of the pixels and the next.
BLOBS, STEPS = 110, (2, 4, 3)
#: In Einstein radii: the reach of its frame, and of its source. Beyond one, light is seen only
#: once, and cannot be told from a companion.
REACH, SOURCE_REACH = 2.15, 0.95
#: Without a galaxy, the lens's centre is looked for on a grid of this step and reach, in arcsec.
DARK_STEP, DARK_REACH = 0.15, 0.46


@dataclass(frozen=True, eq=False)
class View:
    """A frame with the lens's light taken out, before there is any model of the arcs."""

    frame: Frame
    light: Light
    noise: PixelNoise
    arcs: np.ndarray

    @classmethod
    def of(cls, frame: Frame, light: Light) -> View:
        """Fit the light, from a guess or from its fit on another frame."""
        noise = PixelNoise.measure(frame, frame.data, frame.usable)
        weights = noise.weights(frame, frame.bad, 0)
        light = light.fitted(frame, frame.data, weights, 3 if light.peaks.any() else 7)
        arcs = without_light(frame, light, noise)
        lit = grown(frame, np.abs(noise.significance(frame, arcs, 1.0)) > 3.5)
        # Binned pixels correlate little, and are taken as white.
        white = PixelNoise.measure(frame, arcs, frame.usable & ~lit).white
        return cls(frame, light, PixelNoise(white), arcs)

    @property
    def slack(self) -> np.ndarray:
        """The error of the light that was taken out."""
        return np.hypot(self.light.slack(self.frame), LIGHT_SLACK * self.light.galaxy(self.frame))


class Rough(NamedTuple):
    """A rough fit, and a cost by which those on one frame can be compared."""

    cost: float
    solution: Solution


def _coarse_frame(target: Target, reach: float) -> Frame:
    scale = target.scale
    binning = max(int(COARSE_SCALE / scale), int(np.ceil(2 * reach / scale / COARSE_SIDE)))
    return Frame.around(target.cleaned, target.origin, reach, binning)


def _surprise(radius: float) -> float:
    """-2 log prior of an Einstein radius."""
    return float(np.log(radius / USUAL_RADIUS) / RADIUS_SCATTER) ** 2


def _candidates(view: View, target: Target, hint: float | None) -> list[Candidate]:
    """The peaks of the scan, and its best lens at the radius that is hinted at."""
    light, frame = view.light, view.frame
    centres = light.shape[None, :2]
    if not light.present:
        steps = DARK_STEP * np.mgrid[-3:4, -3:4].reshape(2, -1).T
        centres = centres + steps[np.hypot(*steps.T) < DARK_REACH]
    weights = view.noise.weights(frame, frame.bad, view.slack)
    ladder = scan(frame, view.arcs, weights, light.shape[2:], centres, target.radii)
    # The score is no true evidence, so the prior scales it and is not added to it.
    scores = np.array([each.score / (1 + _surprise(each.radius) / 4) for each in ladder])
    chosen: list[Candidate] = []

    def is_new(radius: float, apart: float) -> bool:
        return all(abs(np.log(radius / other.radius)) > apart for other in chosen)

    for i in np.argsort(-scores):
        peak = scores[i] >= max(scores[max(i - 1, 0) : i + 2].max(), WORTH * scores.max())
        if not chosen or (peak and len(chosen) < CANDIDATES and is_new(ladder[i].radius, APART)):
            chosen.append(ladder[i])
    if hint and is_new(hint, APART / 2):
        chosen.append(min(ladder, key=lambda each: abs(each.radius - hint)))
    return chosen


def _with_outer_images(system: System) -> System:
    """Without the blobs whose outer image would be off the data.

    A lens that is far too large could otherwise explain all the arcs as inner images.
    """
    point, frame, centres = system.rays.start, system.pixels.frame, system.blobs.centres
    offsets = centres - point[mass.CENTRE, None]
    outer = centres + point[mass.RADIUS] * offsets / (np.hypot(*offsets) + 1e-9)
    column, row = np.rint(frame.pixels(outer)).astype(int).clip(0, frame.side - 1)
    seen = grown(frame, frame.usable)[row * frame.side + column]
    seen[0] = True
    return replace(system, blobs=system.blobs.only(seen))


def rough_fit(view: View, candidate: Candidate, target: Target) -> Rough:
    """A nearly isothermal lens with a positive source, which ignores light that it cannot make."""
    frame = view.frame
    mean, widths = target.prior(candidate.radius, view.light)
    mean[mass.CENTRE] = candidate.centre
    widths[mass.SLOPE] /= 2
    widths[len(mass.SMOOTH) :] /= 4
    point = mean.copy()
    point[mass.SHEAR] = candidate.shear
    slack = usual = np.hypot(view.slack, ARC_SLACK * smoothed(frame, view.arcs, 0.7).clip(0))
    sigma = np.hypot(view.noise.white * frame.sigma, usual)
    for steps in STEPS:
        pixels = Pixels(frame, view.noise, view.light, frame.bad, slack)
        system = _with_outer_images(System.seeded(pixels, point, view.arcs, BLOBS, SOURCE_REACH))
        best = tuned(positive(system.solve(point)), light=False)
        best = best.improved((mean, widths), steps, 1)
        point = best.point
        slack = np.hypot(usual, (smoothed(frame, best.residual, 0.7) - sigma / 2).clip(0))
    prior = np.sum(((point - mean) / widths) ** 2) + _surprise(abs(point[mass.RADIUS]))
    misfit = description(frame, best.residual / sigma * frame.usable)
    return Rough(float(misfit + best.fit.complexity + prior), best)


def find(target: Target, hint: float | None) -> list[Rough]:
    """Rough fits of the likeliest lenses, best first. `hint` is an Einstein radius to try too."""
    reach = min(REACH * target.radii[1], target.extent)
    frame = _coarse_frame(target, reach)
    views = [View.of(frame, light) for light in target.lights]
    trials = [(view.light, _candidates(view, target, hint)) for view in views]
    needed = max(REACH * c.radius + np.hypot(*c.centre) for _, some in trials for c in some)
    frame = _coarse_frame(target, min(reach, needed))
    views = [View.of(frame, light) for light, _ in trials]
    noise = min((view.noise for view in views), key=lambda each: each.white)
    fits = [
        rough_fit(replace(view, noise=noise), candidate, target)
        for view, (_, candidates) in zip(views, trials, strict=True)
        for candidate in candidates
    ]
    return sorted(fits, key=lambda each: each.cost)
