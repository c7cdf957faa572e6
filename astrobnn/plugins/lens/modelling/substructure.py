"""The random field in the potential: its modes, and what a fit says of its spectrum."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy import interpolate

from astrobnn.inference.separable import Quadratic, inverse_root
from astrobnn.inference.spectra import Eliminated, Spectrum
from astrobnn.plugins.lens import field
from astrobnn.plugins.lens.grid import cell_centres
from astrobnn.plugins.lens.modelling import mass
from astrobnn.plugins.lens.modelling.frame import Frame
from astrobnn.plugins.lens.modelling.system import Solution

#: The most waves across the field's period, and the fewest pixels in one.
MOST_WAVES, SHORTEST = 13, 3.5
#: The period is that of the networks' field, or this many Einstein radii if that is more.
PERIOD = 3.0
#: The slopes at which the evidence is worked out. Between them it is interpolated at equal power on
#: the pivot's wavelength in arcsec, near which the data measure it.
SLOPES, PIVOT = np.linspace(*field.RANGES["beta"], 6), 1.5
#: The powers at the pivot, in arcsec⁶, which span those of the ranges.
POWERS = 10.0 ** np.arange(-10, -2.4, 0.1)


@dataclass(frozen=True, eq=False)
class Waves:
    """Cosines and sines of the potential, each with an amplitude in arcsec²."""

    #: Radians per arcsec, as (mode, 2), and each mode's phase.
    vectors: np.ndarray
    phases: np.ndarray
    period: float

    @classmethod
    def around(cls, frame: Frame, radius: float) -> Waves:
        """Those that a frame resolves, for a ring of this radius."""
        period = max(field.SIDE, PERIOD * radius)
        most = min(MOST_WAVES, max(period / (SHORTEST * frame.scale), 2))
        i, j = np.mgrid[: MOST_WAVES + 1, -MOST_WAVES : MOST_WAVES + 1].reshape(2, -1)
        vectors = np.column_stack([i, j])[(np.hypot(i, j) <= most) & ((i > 0) | (j > 0))]
        phases = np.tile([0, np.pi / 2], len(vectors))
        return cls(np.repeat(vectors, 2, 0) * 2 * np.pi / period, phases, period)

    def _angles(self, positions: np.ndarray) -> np.ndarray:
        angles = self.vectors.astype("f4") @ positions.astype("f4")
        angles += self.phases[:, None].astype("f4")
        return angles

    def deflections(self, positions: np.ndarray) -> np.ndarray:
        """As (mode, 2, position), for the potential sin(k·x + phase)."""
        return self.vectors[:, :, None].astype("f4") * np.cos(self._angles(positions))[:, None]

    def convergence(self, amplitudes: np.ndarray, positions: np.ndarray) -> np.ndarray:
        """Half the potential's Laplacian."""
        return (amplitudes * np.sum(self.vectors**2, 1) / -2) @ np.sin(self._angles(positions))

    def widths(self, beta: float) -> np.ndarray:
        """Each amplitude's standard deviation, for a power of one at the pivot.

        The spectrum is flat beyond the wavelengths that the networks' field has.
        """
        wavelengths = np.minimum(2 * np.pi / np.hypot(*self.vectors.T), field.SIDE)
        return np.sqrt(2 * (wavelengths / PIVOT) ** beta) / self.period


@dataclass(frozen=True, eq=False)
class Linearised:
    """A fit, with the model taken as linear in its point and in all of the field's modes."""

    solution: Solution
    waves: Waves
    #: The Gaussian prior on what comes before the field.
    mean: np.ndarray
    widths: np.ndarray
    #: What a unit of each parameter does to the model, once the source and the light have adjusted.
    rows: np.ndarray
    cost: Quadratic
    #: The same for a subhalo that the solution holds. The cost is that without it.
    held: np.ndarray

    @classmethod
    def of(
        cls, solution: Solution, waves: Waves, prior: tuple[np.ndarray, np.ndarray]
    ) -> Linearised:
        """For a solution with no field, or one at the start of its rays."""
        modes = solution.system.rays.modes
        rows = np.vstack([solution.rows, solution.response(modes)])
        pull = np.append(solution.pull[: mass.FIELD.start], solution.pull_on(modes))
        point = np.pad(solution.point, (0, len(rows) - len(solution.point)))
        whole = replace(solution, point=point)
        vars(whole).update(vars(solution) | {"point": point, "pull": pull})  # its caches hold
        held, halo = np.zeros_like(rows[0]), solution.system.rays.halo
        if halo is not None:
            held = solution.response(halo[None] * float(mass.steepness(point[mass.SLOPE])))[0]
        cost = Quadratic((rows @ rows.T).astype(float), pull + rows @ held)
        return cls(whole, waves, *prior, rows, cost, held)

    @cached_property
    def smooth(self) -> Eliminated:
        """The smooth model, integrated out."""
        return Eliminated.of(self.cost, self.solution.point, self.mean, self.widths)

    @cached_property
    def spectra(self) -> list[Spectrum]:
        """One for each of `SLOPES`, whose strength is the power at the pivot."""
        return [Spectrum.of(self.smooth.rest, self.waves.widths(beta)) for beta in SLOPES]

    @cached_property
    def table(self) -> np.ndarray:
        """The log evidence over that of no field, as (slope, power)."""
        return np.array([spectrum.log_evidence(POWERS) for spectrum in self.spectra])

    @cached_property
    def log_evidence(self) -> np.ndarray:
        """The same on a posterior's grid of log_variance and beta."""
        log_variance, beta = cell_centres()
        spline = interpolate.RectBivariateSpline(SLOPES, np.log(POWERS), self.table, kx=2, ky=2)
        return spline.ev(beta, np.log(field.power(log_variance, beta, PIVOT)))

    def prior_at(self, log_variance: float, beta: float) -> tuple[np.ndarray, np.ndarray]:
        """The mean and the widths of the Gaussian prior on a whole point, under one spectrum."""
        widths = self.waves.widths(beta) * field.power(log_variance, beta, PIVOT) ** 0.5
        return np.pad(self.mean, (0, len(widths))), np.append(self.widths, widths)

    @property
    def likeliest_prior(self) -> tuple[np.ndarray, np.ndarray]:
        """`prior_at` the spectrum with the most evidence."""
        return self.prior_at(*(axis.flat[self.log_evidence.argmax()] for axis in cell_centres()))

    @property
    def likeliest_field(self) -> np.ndarray:
        """The best amplitudes of the modes, under that spectrum."""
        cost = self.smooth.rest
        root = inverse_root(cost.precision, self.likeliest_prior[1][mass.FIELD])[0]
        return root.T @ (root @ cost.pull)

    def draw(
        self, log_variance: np.ndarray, beta: np.ndarray, rng: np.random.Generator
    ) -> np.ndarray:
        """A whole point for each spectrum, at one of the two `SLOPES` around its own."""
        powers = field.power(log_variance, beta, PIVOT)
        nearest = (np.interp(beta, SLOPES, range(len(SLOPES))) + rng.random(len(beta))).astype(int)
        modes = np.empty((len(beta), len(self.waves.phases)))
        for index, spectrum in enumerate(self.spectra):
            modes[nearest == index] = spectrum.draw(powers[nearest == index], rng)
        return np.hstack([self.smooth.draw(modes, rng), modes])
