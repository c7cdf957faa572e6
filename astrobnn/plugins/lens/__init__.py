"""The ``lens`` task: the power spectrum of dark substructure in galaxy-galaxy lenses."""

from astrobnn.plugins.lens.field import amplitude, power
from astrobnn.plugins.lens.figures import plot_joint, plot_spectrum, plot_trend
from astrobnn.plugins.lens.populations import average, population, trend
from astrobnn.plugins.lens.task import Lens

__all__ = [
    "Lens",
    "amplitude",
    "average",
    "plot_joint",
    "plot_spectrum",
    "plot_trend",
    "population",
    "power",
    "trend",
]
