"""Combine several lenses. Each of these mocks has a spectrum of its own."""

import numpy as np

import astrobnn
from astrobnn.plugins import lens

# With files of your own: images = sorted(Path("lenses").glob("*.fits"))
images = [image for image, truth in lens.Lens().simulate(np.random.default_rng(0), 12)]

posts = astrobnn.fit_many(images, task="lens", refine=False)  # the spectrum alone, and quickly
print(lens.population(posts, scatter=True))
lens.plot_joint(posts[0]).savefig("joint.png")
lens.plot_spectrum(lens.average(posts)).savefig("spectrum.png")
