"""One galaxy with every backend. pyimfit needs the extra [imfit]."""

import numpy as np
from astropy.modeling.models import Sersic2D

import astrobnn

galaxy = Sersic2D(2, 8, 0.8, 24.2, 23.4, 0.4, 1.0)(*np.meshgrid(np.arange(48), np.arange(48)))
image = np.random.default_rng(0).normal(galaxy)

backends = ["bnn", "emcee", "pyimfit"]
posts = [astrobnn.fit(image, backend=backend, noise="white") for backend in backends]
astrobnn.summarize(posts)["r_eff_pix_lo", "r_eff_pix", "r_eff_pix_hi", "ess"].pprint()
figure = astrobnn.plots.corner(posts, truths={"r_eff_pix": 8, "n": 0.8, "ellip": 0.4})
figure.savefig("backends.png")
