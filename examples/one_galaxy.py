"""Fit one galaxy, look at the fit, and save it."""

import numpy as np
from astropy.convolution import Moffat2DKernel, convolve_fft
from astropy.modeling.models import Sersic2D

import astrobnn

# With a file of your own: image = astrobnn.read("galaxy.fits")
y, x = np.mgrid[:96, :96]
psf = Moffat2DKernel(gamma=4, alpha=3)
galaxy = Sersic2D(amplitude=1.5, r_eff=12, n=0.9, x_0=47.3, y_0=48.6, ellip=0.3, theta=0.6)(x, y)
galaxy[60, 30] += 400  # a star
image = np.random.default_rng(0).normal(convolve_fft(galaxy, psf))

post = astrobnn.fit(image, psf=psf, pixel_scale=0.263, zeropoint=27)
print(post)
post.plot_fit().savefig("fit.png", dpi=75)
post.plot().savefig("corner.png", dpi=60)
post.write("posterior.fits", overwrite=True)
