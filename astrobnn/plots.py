"""Figures of posteriors. Each takes Matplotlib axes or makes its own, and returns the figure."""

from astrobnn.results.figures import corner

__all__ = ["corner"]
