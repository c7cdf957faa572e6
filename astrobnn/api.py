"""The functions that users call to fit images."""

from __future__ import annotations

import operator
import os
from collections.abc import Iterable, Mapping
from functools import partial
from typing import Any

from astrobnn.contract.estimator import Estimator
from astrobnn.contract.task import Task
from astrobnn.errors import InputError
from astrobnn.results.posterior import Posterior
from astrobnn.running.job import Job
from astrobnn.running.workers import in_order, where_jax_runs


def fit(
    image: Any,
    task: str | Task | type[Task] = "lsbg",
    backend: str | Estimator | type[Estimator] = "bnn",
    *,
    psf: Any = None,
    psf_oversampling: float = 1,
    psf_effective: bool = False,
    pixel_scale: Any = None,
    zeropoint: Any = None,
    gain: Any = None,
    priors: Mapping[str, Any] | None = None,
    draws: int = 1000,
    seed: int = 0,
    **options: Any,
) -> Posterior:
    """Turn an image into a posterior.

    Parameters
    ----------
    image
        An `~astropy.nddata.NDData`, an array, or a FITS file as its path, its HDUList or one HDU;
        or, for several bands, a dict of those by the names of the bands. It is never changed.
    task, backend
        What to infer, and how: an installed name, or a `Task` or `Estimator` object.
    psf
        An image or a PSFEx model, as a path, an HDUList or an HDU; an array; a FWHM (in arcsec
        unless it has a unit); an Astropy kernel or model; or a photutils ``ImagePSF`` or
        ``GriddedPSFModel``. One that varies is taken at the stamp's place on its field. The
        default is the image's own.
    psf_oversampling
        How many of the PSF's pixels make one of the image's. It need not be whole. The default is
        what the PSF's file says, or else one.
    psf_effective
        Whether each sample of an oversampled PSF already integrates a whole pixel of the image.
    pixel_scale
        An angle, or a number in arcsec. The default is read from the WCS or the header.
    zeropoint
        The magnitude of a flux of one. The default is read from the header or the unit.
    gain
        Photons for each image unit. With no uncertainty on the image, it says that the pixels are
        counts with the sky still in, and selects the Poisson likelihood.
    priors
        By name: a pair for a uniform range, a number to fix the parameter, or a TFP distribution.
    draws
        How many equally weighted draws to return.
    seed
        The same call with the same seed gives the same answer.
    **options
        Fields of the task or of the backend.

    Notes
    -----
    For several bands, each keyword from `psf` to `gain` may be a dict by band.

    Raises
    ------
    InputError
        If anything that was passed cannot be used.
    """
    job = Job.configure(
        task,
        backend,
        psf=psf,
        psf_oversampling=psf_oversampling,
        psf_effective=psf_effective,
        pixel_scale=pixel_scale,
        zeropoint=zeropoint,
        gain=gain,
        priors=priors,
        draws=draws,
        seed=seed,
        **options,
    )
    return where_jax_runs(partial(_fit, job, image))


def _fit(job: Job, image: Any) -> Posterior:
    with job.running():
        return job.fit(job.plan(job.observe(image)), 0)


def fit_many(
    images: Iterable[Any],
    task: str | Task | type[Task] = "lsbg",
    backend: str | Estimator | type[Estimator] = "bnn",
    *,
    workers: int | None = None,
    **keywords: Any,
) -> list[Posterior]:
    """Fit many images, on every core, and return their posteriors in order.

    An image that cannot be fitted gives a posterior with the flag ``"failed"`` and a message, and
    the others go on. A list of 64 or more is shared with other processes, which stay for a minute
    in case there is more to do. If one of them dies, its images are fitted again.

    Parameters
    ----------
    images
        A list, or any iterable, of what `fit` takes. What a generator yields is copied at once.
    task, backend
        As for `fit`.
    workers
        The most images to fit at once. With 1, no other process is started.
    **keywords
        Those of `fit`.
    """
    if (
        isinstance(images, str | os.PathLike | Mapping)
        or getattr(images, "ndim", 3) == 2
        or not isinstance(images, Iterable)
    ):
        raise InputError("fit_many takes a list of images. For one image, call fit")
    job = Job.configure(task, backend, **keywords)
    return list(in_order(job, images, operator.length_hint(images), workers))
