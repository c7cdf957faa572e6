"""The ``lens`` task: the mass, the source and the dark substructure of galaxy-galaxy lenses."""

from astrobnn.plugins.lens.field import amplitude, power
from astrobnn.plugins.lens.figures import plot_joint, plot_spectrum, plot_trend
from astrobnn.plugins.lens.masses import physical, subhalo_limits, subhaloes
from astrobnn.plugins.lens.populations import average, population, trend
from astrobnn.plugins.lens.task import Lens

__all__ = [
    "Lens",
    "amplitude",
    "average",
    "physical",
    "plot_joint",
    "plot_spectrum",
    "plot_trend",
    "population",
    "power",
    "subhalo_limits",
    "subhaloes",
    "trend",
]
