"""Fit every galaxy of a catalogue on a tile."""

import numpy as np
from astropy.modeling.models import Sersic2D
from astropy.table import Table

import astrobnn

rng = np.random.default_rng(0)
y, x = np.mgrid[:200, :600]
catalog = Table(
    {"x": np.arange(50, 600, 100), "y": rng.uniform(60, 140, 6), "size": rng.uniform(7, 14, 6)}
)
tile = rng.normal(
    sum(Sersic2D(2, row["size"], 0.8, row["x"], row["y"], 0.2)(x, y) for row in catalog)
)

table = astrobnn.fit_catalog(tile, catalog, output="results.fits", overwrite=True, pixel_scale=0.2)
table["size", "r_eff_pix", "r_eff_pix_lo", "r_eff_pix_hi", "stamp_size", "flags"].pprint()
