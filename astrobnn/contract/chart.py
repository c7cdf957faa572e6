"""The coordinates in which optimisers and samplers move."""

from collections.abc import Mapping

import numpy as np

from astrobnn.contract.priors import Priors, Uniform, Values


class Chart:
    """One coordinate for each free parameter: its value, or its logarithm.

    A task may subclass this to straighten its posterior.

    Parameters
    ----------
    priors
        The priors of the parameters that are not amplitudes.
    start
        Values near the posterior. An angle's range is put around its value here.
    periods
        The period of each angle.
    """

    def __init__(self, priors: Priors, start: Values, periods: Mapping[str, float]) -> None:
        self.priors, self.periods = dict(priors), periods
        self.circular = {
            name
            for name in periods.keys() & priors.keys()
            if type(priors[name]) is Uniform and np.ptp(priors[name].bounds({})) >= periods[name]
        }
        for name in self.circular:
            half = periods[name] / 2
            self.priors[name] = Uniform(start[name] - half, start[name] + half)
        self.free = [name for name, prior in priors.items() if not prior.fixed]
        self.fixed = {name: prior.bounds({})[0] for name, prior in priors.items() if prior.fixed}
        self.logarithmic = np.array([priors[name].logarithmic for name in self.free], bool)
        self._bounds = np.array([self.priors[name].bounds({}) for name in self.free]).reshape(-1, 2)
        spread = np.array([self.priors[name].spread({}) for name in self.free]).reshape(-1, 2)
        self._middle = spread[:, 0]
        low, high = self._plain(spread[:, 0] - spread[:, 1]), self._plain(spread.sum(1))
        #: A broad Gaussian in these coordinates that stands for the prior.
        self.centre, self.width = (low + high) / 2, (high - low) / 2
        self._wall = self.width.copy()

    def _plain(self, x: np.ndarray) -> np.ndarray:
        return np.where(self.logarithmic, np.log(np.maximum(x, 1e-300)), x)

    def _table(self, values: Values) -> np.ndarray:
        return np.moveaxis(np.array([values[name] for name in self.free], float), 0, -1)

    def inside(self, values: Values) -> Values:
        """The nearest values that the priors allow, a little way from their bounds."""
        result = dict(self.fixed)
        for name, (low, high), middle in zip(self.free, self._bounds, self._middle, strict=True):
            value = values.get(name, middle)
            if period := self.periods.get(name):
                value = value - period * np.round((value - middle) / period)
            margin = 1e-3 * min(middle - low, high - middle, abs(middle) or 1)
            result[name] = np.clip(value, low + margin, high - margin)
        return result

    def encode(self, values: Values) -> np.ndarray:
        """Coordinates, along the last axis."""
        return self._plain(self._table(values))

    def decode(self, points: np.ndarray) -> tuple[Values, np.ndarray]:
        """Values for rows of coordinates, and the log of the volume that a unit there holds."""
        table = np.where(self.logarithmic, np.exp(np.clip(points, -60, 60)), points)
        values = dict(zip(self.free, table.T, strict=True))
        values |= {name: np.full(len(points), value) for name, value in self.fixed.items()}
        return values, points @ self.logarithmic

    def excess(self, values: Values) -> np.ndarray:
        """How far each parameter is beyond its lower and upper bounds, in widths of its prior."""
        x, (low, high) = self._plain(self._table(values)), self._plain(self._bounds.T)
        return np.maximum(np.hstack([(low - x) / self._wall, (x - high) / self._wall]), -1e3)
