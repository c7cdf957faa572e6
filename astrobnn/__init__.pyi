from . import flags as flags, plots as plots, plugins as plugins, testing as testing
from .api import fit as fit, fit_many as fit_many
from .contract.chart import Chart as Chart
from .contract.estimate import BandFit as BandFit, Estimate as Estimate
from .contract.estimator import Estimator as Estimator
from .contract.grid import Grid as Grid
from .contract.likelihood import Anchor as Anchor, Likelihood as Likelihood
from .contract.parameters import Key as Key, Parameter as Parameter
from .contract.plan import Plan as Plan
from .contract.priors import LogUniform as LogUniform, Prior as Prior, Uniform as Uniform
from .contract.protocols import (
    HasImfitModel as HasImfitModel,
    ImfitFunction as ImfitFunction,
    Injects as Injects,
    Renders as Renders,
    Simulates as Simulates,
)
from .contract.scene import (
    Component as Component,
    Field as Field,
    Focus as Focus,
    Noise as Noise,
    Profile as Profile,
    Variance as Variance,
)
from .contract.task import Task as Task
from .errors import AstrobnnWarning as AstrobnnWarning, InputError as InputError
from .images.cutouts import cutout as cutout
from .images.files import read as read
from .images.observation import Observation as Observation
from .images.psf import PSF as PSF
from .inference.optimum import Optimum as Optimum
from .inference.solving import Solved as Solved, Solves as Solves
from .networks.recipe import HasRecipes as HasRecipes, Recipe as Recipe
from .results.posterior import Posterior as Posterior
from .results.summary import summarize as summarize
from .results.table_file import read_results as read_results, write_results as write_results
from .running.fitting import optimize as optimize, probe as probe, rough_optimum as rough_optimum
from .running.models import train as train
from .scene.profiles import SKY as SKY, Flat as Flat, Point as Point
from .scene.rendering import model_images as model_images
from .survey.calibration import Calibration as Calibration, calibrate as calibrate
from .survey.catalog.run import fit_catalog as fit_catalog
from .version import __version__ as __version__
