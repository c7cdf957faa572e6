"""Measure a colour from two bands with different seeing."""

import numpy as np
from astropy.convolution import Moffat2DKernel, convolve_fft
from astropy.modeling.models import Sersic2D

import astrobnn

rng = np.random.default_rng(0)
galaxy = Sersic2D(2, 9, 1, 32.2, 31.4, 0.4, 1.0)(*np.meshgrid(np.arange(64), np.arange(64)))
psfs = {"g": Moffat2DKernel(5, 3), "i": Moffat2DKernel(3.5, 3)}
fluxes = {"g": 10 ** (-0.4 * 0.8), "i": 1}  # g - i = 0.8
images = {band: rng.normal(fluxes[band] * convolve_fft(galaxy, psfs[band])) for band in psfs}

post = astrobnn.fit(images, psf=psfs, pixel_scale=0.263, zeropoint=27)
print(f"g - i = {post['g-i'].pdf_median():.3f} +- {post['g-i'].pdf_std():.3f}")
post.plot_fit().savefig("bands.png")
