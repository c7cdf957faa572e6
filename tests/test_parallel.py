import loky
import pytest
from astropy.io import fits
from mocks import galaxy

import astrobnn
from astrobnn import parallel


def test_processes_give_the_answers_that_threads_give(monkeypatch, tmp_path):
    images = [galaxy(seed) for seed in range(5)] + [None]
    fits.writeto(tile := tmp_path / "tile.fits", images[0].data)
    catalog = {"x": [32] * 20, "y": [31] * 20}

    def run():
        table = astrobnn.summarize(astrobnn.fit_many(images, priors={"mag": (10, 30)}))
        assert list(table["flags"]) == [""] * 5 + ["failed"]
        return [*table["n"].unmasked.value[:5], *astrobnn.fit_catalog(tile, catalog)["n"].value]

    expected, used, executor = run(), [], loky.get_reusable_executor
    monkeypatch.setattr(parallel, "MANY_EXACT", 2)
    monkeypatch.setattr(loky, "cpu_count", lambda: 2)
    monkeypatch.setattr(
        loky, "get_reusable_executor", lambda *a, **k: used.append(1) or executor(*a, **k)
    )
    assert run() == pytest.approx(expected, rel=1e-4)
    assert len(used) == 2
