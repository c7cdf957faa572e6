import numpy as np
import pytest
from mocks import kernel
from scipy import special
from toy import Level, Mean

import astrobnn


def test_coverage_follows_the_closed_form_for_an_overconfident_backend():
    result = astrobnn.calibrate(Level(), Mean(2), count=1500, draws=400)
    row = result.table().loc["double"]
    assert [row["cover_68"], row["cover_95"]] == pytest.approx(
        special.erf(np.array([0.994, 1.96]) / 2 / 2**0.5), abs=0.04
    )
    assert row["r_squared"] == pytest.approx(1 - 3 / 144, abs=0.005)
    assert len(result.plot().axes) == 6


def test_injections_see_the_images_own_sky():
    from scipy import ndimage

    lumpy = ndimage.gaussian_filter(np.random.default_rng(0).normal(size=(400, 400)), 2)
    sky = np.random.default_rng(1).normal(0.35 * lumpy / lumpy.std())
    measured, white = (
        astrobnn.calibrate(
            image=sky, count=40, psf=kernel(), draws=250, noise=noise, mask_neighbors=False
        )
        for noise in ("measured", "white")
    )
    names = ["r_eff_pix", "n", "ellip", "flux"]
    assert np.mean([measured.coverage(name, 0.68) for name in names]) == pytest.approx(
        0.68, abs=0.13
    )
    assert np.mean([white.coverage(name, 0.68) for name in names]) < 0.45
