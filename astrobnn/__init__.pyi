from . import flags as flags, plots as plots, plugins as plugins, testing as testing
from .api import fit as fit, fit_many as fit_many
from .contract.chart import Chart as Chart
from .contract.estimator import Estimate as Estimate, Estimator as Estimator
from .contract.priors import LogUniform as LogUniform, Prior as Prior, Uniform as Uniform
from .contract.task import (
    Focus as Focus,
    HasImfitModel as HasImfitModel,
    ImfitFunction as ImfitFunction,
    Injects as Injects,
    Parameter as Parameter,
    Renders as Renders,
    Simulates as Simulates,
    Task as Task,
)
from .errors import AstrobnnWarning as AstrobnnWarning, InputError as InputError
from .images.files import read as read
from .images.observation import Observation as Observation
from .images.psf import PSF as PSF
from .images.stamps import cutout as cutout
from .inference.optimum import Optimum as Optimum, optimize as optimize
from .networks.recipe import HasRecipes as HasRecipes, Recipe as Recipe
from .results.posterior import Posterior as Posterior
from .results.summary import summarize as summarize
from .results.table_file import read_results as read_results, write_results as write_results
from .running.models import train as train
from .scene.canvas import Grid as Grid, model_images as model_images
from .survey.calibration import Calibration as Calibration, calibrate as calibrate
from .survey.catalog.run import fit_catalog as fit_catalog
from .version import __version__ as __version__
