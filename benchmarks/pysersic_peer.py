"""Times pysersic on stamps in a .npz file. It runs in pysersic's own environment."""

import json
import sys
import time

import jax
import numpy as np
from numpyro.diagnostics import effective_sample_size
from pysersic import FitSingle
from pysersic.priors import SourceProperties

times = {"nuts": [], "ess": [], "variational": []}
with np.load(sys.argv[1]) as stamps:
    for data, error, psf in zip(stamps["data"], stamps["error"], stamps["psf"], strict=True):
        prior = SourceProperties(data).generate_prior("sersic", sky_type="flat")
        fitter = FitSingle(data=data, rms=error, psf=psf / psf.sum(), prior=prior)
        start = time.perf_counter()
        fitter.estimate_posterior(rkey=jax.random.PRNGKey(0), method="laplace")
        times["variational"].append(time.perf_counter() - start)
        start = time.perf_counter()
        results = fitter.sample(
            rkey=jax.random.PRNGKey(0),
            num_warmup=300,
            num_samples=500,
            num_chains=1,
            return_model=False,
            mcmc_kwargs={"progress_bar": False},
        )
        draws = results.idata.posterior
        times["ess"].append(
            min(
                float(effective_sample_size(np.asarray(draws[name])))
                for name in ("flux", "r_eff", "n", "ellip")
            )
        )
        times["nuts"].append(time.perf_counter() - start)
print(json.dumps(times))
