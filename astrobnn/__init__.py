"""Turn an astronomical image into a posterior: ``astrobnn.fit(ccd, task="lsbg", backend="bnn")``."""

import importlib
from typing import TYPE_CHECKING, Any

from astrobnn.version import __version__

if TYPE_CHECKING:
    from astrobnn.api import fit, fit_many
    from astrobnn.calibration import Calibration, calibrate
    from astrobnn.catalog.run import fit_catalog
    from astrobnn.errors import AstrobnnWarning, InputError
    from astrobnn.estimator import Estimate, Estimator
    from astrobnn.inference.canvas import Grid, model_images
    from astrobnn.inference.chart import Chart
    from astrobnn.inference.optimum import Optimum, optimize
    from astrobnn.io.images import cutout, read
    from astrobnn.io.tables import read_results, write_results
    from astrobnn.networks.model import train
    from astrobnn.networks.recipe import Recipe
    from astrobnn.observation import Observation
    from astrobnn.posterior import Posterior
    from astrobnn.priors import LogUniform, Prior, Uniform
    from astrobnn.psf import PSF
    from astrobnn.summary import summarize
    from astrobnn.task import Focus, HasImfitModel, ImfitFunction, Injects, Parameter, Renders, Simulates, Task

# Each name is imported when it is first used, so that importing astrobnn costs nothing.
_HOMES = {
    "api": "fit fit_many",
    "calibration": "Calibration calibrate",
    "catalog.run": "fit_catalog",
    "errors": "AstrobnnWarning InputError",
    "estimator": "Estimate Estimator",
    "inference.canvas": "Grid model_images",
    "inference.chart": "Chart",
    "inference.optimum": "Optimum optimize",
    "io.images": "cutout read",
    "io.tables": "read_results write_results",
    "networks.model": "train",
    "networks.recipe": "Recipe",
    "observation": "Observation",
    "posterior": "Posterior",
    "priors": "LogUniform Prior Uniform",
    "psf": "PSF",
    "summary": "summarize",
    "task": "Focus HasImfitModel ImfitFunction Injects Parameter Renders Simulates Task",
}
_MODULES = {name: module for module, names in _HOMES.items() for name in names.split()}
__all__ = ["__version__", *_MODULES]  # noqa: PLE0604


def __getattr__(name: str) -> Any:
    if name in _MODULES:
        return getattr(importlib.import_module(f"astrobnn.{_MODULES[name]}"), name)
    if name in ("flags", "plots", "plugins", "testing"):
        return importlib.import_module(f"astrobnn.{name}")
    raise AttributeError(f"module 'astrobnn' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
