"""What one round of the fit hands to the next."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from astrobnn.plugins.lens.modelling import mass
from astrobnn.plugins.lens.modelling.companions import Companion
from astrobnn.plugins.lens.modelling.frame import Frame
from astrobnn.plugins.lens.modelling.light import Light
from astrobnn.plugins.lens.modelling.misfit import central_misfit, lone_misfit
from astrobnn.plugins.lens.modelling.noise import PixelNoise, smoothed
from astrobnn.plugins.lens.modelling.outliers import confirmed_companions, new_companions, outliers
from astrobnn.plugins.lens.modelling.pixels import Pixels
from astrobnn.plugins.lens.modelling.system import Solution
from astrobnn.plugins.lens.modelling.target import Target

#: Pixels are binned if the circle would be wider than so many, or if the PSF's FWHM would still be
#: this many.
MOST_SIDE, LEAST_FWHM = 140, 3.0
#: The circle holds the arcs down to this significance, and reaches so many arcsec beyond them.
FAINTEST, BEYOND = 3.0, 0.2
#: Its least and greatest reach, in Einstein radii.
REACHES = 1.35, 2.15
#: The share of a companion's light by which its model is wrong.
COMPANION_SLACK = 0.08
#: The share of the arcs by which they are not trusted while the noise and the light are measured.
DISTRUST = 0.1
#: The galaxy's own misfit is measured within this many Einstein radii.
CENTRAL = 0.6


def _fine_frames(rough: Solution, target: Target) -> tuple[Frame, np.ndarray]:
    """The finest frame that holds a rough fit's arcs, and its plainest cosmic rays."""
    coarse, radius, centre = (
        rough.pixels.frame,
        abs(rough.point[mass.RADIUS]),
        rough.point[mass.CENTRE],
    )
    lit = rough.pixels.noise.significance(coarse, rough.arcs, 1.0) > FAINTEST
    reach = np.hypot(*(coarse.positions - centre[:, None]))[lit & coarse.usable].max(initial=0)
    reach = max(
        min(np.clip(reach, *np.multiply(REACHES, radius)) + BEYOND, target.extent), 8 * target.scale
    )
    assert target.image.psf
    binning = max(
        int(np.ceil(2 * reach / target.scale / MOST_SIDE)), int(target.image.psf.fwhm / LEAST_FWHM)
    )
    frame, spikes = (
        Frame.around(each, target.origin, reach, binning, centre)
        for each in (target.image, replace(target.image, mask=target.spikes))
    )
    return frame, spikes.bad & ~frame.bad


@dataclass(frozen=True, eq=False)
class State:
    """A fit as images on a frame, from which a new source can be laid out."""

    frame: Frame
    point: np.ndarray
    light: Light
    companions: tuple[Companion, ...]
    mask: np.ndarray
    #: The lensed source, the companions' light, and the data less all that is not lensed.
    arcs: np.ndarray
    others: np.ndarray
    left: np.ndarray
    #: Whether the arcs were fitted on this frame, so that their residuals can be judged.
    settled: bool = True

    @classmethod
    def after(cls, solution: Solution, widths: np.ndarray) -> State:
        """Of a solution, with new companions and a new mask. `widths` are its point's prior's."""
        frame, light = solution.pixels.frame, solution.pixels.light
        kept = confirmed_companions(solution)
        new = new_companions(solution, kept, widths)
        excess, more = smoothed(frame, solution.residual, 0.7).clip(0), np.zeros_like(frame.data)
        for each in new:
            more += np.minimum(each.peak * each.gaussian(frame, 1.2), excess)
        arcs, others = solution.arcs, solution.companions.sum(0) + more
        mask, left = outliers(solution, new), arcs + solution.residual - more
        return cls(frame, solution.true_point, light, (*kept, *new), mask, arcs, others, left)

    @classmethod
    def finer(cls, rough: Solution, target: Target) -> State:
        """A rough solution, carried to the finest frame that holds its arcs."""
        coarse = cls.after(rough, target.prior(rough.point[mass.RADIUS], rough.pixels.light)[1])
        frame, spikes = _fine_frames(rough, target)
        departures = rough.light - rough.pixels.galaxy
        arcs, others, departures, mask = (
            frame.resampled(coarse.frame, each.astype("f4"))
            for each in (coarse.arcs, coarse.others, departures, coarse.mask)
        )
        left = frame.data - others - departures - coarse.light.galaxy(frame) - coarse.light.sky
        return replace(
            coarse,
            frame=frame,
            mask=(mask > 0.5) | spikes,
            arcs=arcs,
            others=others,
            left=left,
            settled=False,
        )

    def pixels(self, slack: float) -> Pixels:
        """With the noise measured and the light fitted again. `slack` is a share of the arcs."""
        frame, arcs, others = self.frame, self.arcs.clip(0), COMPANION_SLACK * np.abs(self.others)
        quiet = np.hypot(self.light.slack(frame) + others, DISTRUST * arcs) < frame.sigma / 2
        noise = PixelNoise.measure(frame, self.left - self.arcs, quiet & frame.usable & ~self.mask)
        weights = noise.weights(frame, self.mask, DISTRUST * arcs + others)
        light = self.light.refitted(frame, frame.data - self.arcs - self.others, weights)
        errors = np.hypot(light.slack(frame) + others, slack * arcs)
        residual, sigma = self.left - self.arcs, noise.level * frame.sigma
        if self.settled:
            errors = np.hypot(errors, lone_misfit(frame, residual, sigma))
        if light.present:
            reach = CENTRAL * abs(self.point[mass.RADIUS])
            errors = np.hypot(
                errors, central_misfit(frame, residual, sigma, light.shape[:2], reach)
            )
        return Pixels(frame, noise, light, self.mask, errors, self.companions)
