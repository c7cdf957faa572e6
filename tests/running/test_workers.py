import os
import threading

import loky
import pytest
from astropy.io import fits
from mocks import galaxy, kernel

import astrobnn
from astrobnn.running import workers
from astrobnn.running.job import Job


def test_processes_give_the_answers_that_threads_give(monkeypatch, tmp_path):
    images = [galaxy(seed) for seed in range(5)] + [None]
    fits.writeto(tile := tmp_path / "tile.fits", images[0].data)
    catalog = {"x": [32] * 20, "y": [31] * 20}

    def run():
        table = astrobnn.summarize(astrobnn.fit_many(images, priors={"mag": (10, 30)}))
        assert list(table["flags"]) == [""] * 5 + ["failed"]
        return [*table["n"].unmasked.value[:5], *astrobnn.fit_catalog(tile, catalog)["n"].value]

    expected, used, crew = run(), [], workers.Crew

    def others_alone(job, threads, processes):
        used.append(processes)
        return crew(job, 0, processes)

    monkeypatch.setattr(workers, "MANY_EXACT", 2)
    monkeypatch.setattr(workers, "Crew", others_alone)
    monkeypatch.setattr(loky, "cpu_count", lambda: 2)
    assert run() == pytest.approx(expected, rel=1e-4)
    assert used == [1, 1]


def test_a_job_that_cannot_be_pickled_is_fitted_in_this_one(monkeypatch):
    monkeypatch.setattr(workers, "MANY_EXACT", 2)
    monkeypatch.setattr(loky, "cpu_count", lambda: 2)
    psf = astrobnn.PSF(kernel())
    vars(psf)["lock"] = threading.Lock()
    assert not any(p.flags for p in astrobnn.fit_many([galaxy()] * 30, psf=psf))


def test_processes_follow_a_change_of_folder(monkeypatch, tmp_path):
    job = Job.configure("lsbg", "emcee")
    for folder in (tmp_path.parent, tmp_path):
        monkeypatch.chdir(folder)
        with workers.Crew(job, 0, 1) as crew:
            assert folder.samefile(crew.submit(os.getcwd).result())
