import numpy as np
import pytest
from astropy.nddata import CCDData
from astropy.table import Table
from mocks import kernel, light, wcs

import astrobnn
from astrobnn.survey.catalog.duplicates import find_duplicates


def owners(fitted, asked, reach, tiles=0):
    """Of fits along one row of pixels."""
    fitted, asked, reach, tiles = np.broadcast_arrays(fitted, asked, reach, tiles)
    zero, nan = np.zeros(len(fitted)), np.full(len(fitted), np.nan)
    return find_duplicates(np.column_stack([fitted, zero, nan, asked, zero, nan, reach]), tiles)


@pytest.mark.parametrize("seed", range(3))
def test_each_object_stays_with_the_row_that_was_asked_for_nearest(seed):
    rng = np.random.default_rng(seed)
    objects = rng.integers(0, 200, 500)
    offsets = rng.permutation(500) * rng.choice([-1, 1], 500)
    found = owners(10 * objects + rng.uniform(-0.2, 0.2, 500), 10 * objects + offsets, 1.5)
    for row, owner in enumerate(found):
        nearest = min(np.flatnonzero(objects == objects[row]), key=lambda r: abs(offsets[r]))
        assert owner == (-1 if nearest == row else nearest)


def test_vague_fits_failures_and_other_tiles_claim_nothing():
    found = owners([0, 5, np.nan, 0], [3, 5, 0, 0], [1.5, 30, np.nan, 1.5], [0, 0, 0, 1])
    assert list(found) == [-1] * 4


def test_rows_on_one_galaxy_are_found_across_tiles(tmp_path):
    shape, sky = (64, 160), wcs()
    scene = sum(light(shape, x_0=x, y_0=32, r_eff_pix=5, flux=3000) for x in (80, 130))
    whole = CCDData(np.random.default_rng(0).normal(scene), unit="nJy", psf=kernel(), wcs=sky)
    tiles = [astrobnn.cutout(whole, (x, 31.5), (64, 120)) for x in (59.5, 99.5)]
    for name, tile in zip("ab", tiles, strict=True):
        tile.write(tmp_path / f"{name}.fits")
    places = sky.pixel_to_world([82, 80.3, 130], [32] * 3)
    files = [str(tmp_path / f"{name}.fits") for name in "abb"]
    rows = Table({"ra": places.ra, "dec": places.dec, "file": files})
    table = astrobnn.fit_catalog("file", rows, size=64, draws=200, posteriors=tmp_path / "kept")
    assert ["duplicate" in text for text in table["flags"]] == [True, False, False]
    kept = astrobnn.Posterior.read(tmp_path / "kept" / "0.fits")
    assert "duplicate" in kept.flags and kept.message == table["message"][0]
    assert kept.message.startswith("Row 1,")
