"""The ``lsbg`` task: Sérsic profiles of low-surface-brightness galaxies."""

from astrobnn.plugins.lsbg.task import Lsbg

__all__ = ["Lsbg"]
