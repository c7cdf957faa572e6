from . import flags as flags, plots as plots, plugins as plugins, testing as testing
from .api import fit as fit, fit_many as fit_many
from .calibration import Calibration as Calibration, calibrate as calibrate
from .catalog.run import fit_catalog as fit_catalog
from .errors import AstrobnnWarning as AstrobnnWarning, InputError as InputError
from .estimator import Estimate as Estimate, Estimator as Estimator
from .inference.canvas import Grid as Grid, model_images as model_images
from .inference.chart import Chart as Chart
from .inference.optimum import Optimum as Optimum, optimize as optimize
from .io.images import read as read
from .io.results import read_results as read_results, write_results as write_results
from .io.stamps import cutout as cutout
from .networks.model import train as train
from .networks.recipe import Recipe as Recipe
from .observation import Observation as Observation
from .posterior import Posterior as Posterior
from .priors import LogUniform as LogUniform, Prior as Prior, Uniform as Uniform
from .psf import PSF as PSF
from .summary import summarize as summarize
from .task import (
    Focus as Focus,
    HasImfitModel as HasImfitModel,
    ImfitFunction as ImfitFunction,
    Injects as Injects,
    Parameter as Parameter,
    Renders as Renders,
    Simulates as Simulates,
    Task as Task,
)
from .version import __version__ as __version__
