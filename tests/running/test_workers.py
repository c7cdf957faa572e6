import os
import subprocess
import sys
import threading
import time
from dataclasses import dataclass

import loky
import numpy as np
import pytest
from astropy.io import fits
from astropy.nddata import NDData
from astropy.wcs import WCS
from mocks import galaxy, kernel
from toy import Level, Mean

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


def flat(level):
    return np.random.default_rng(0).normal(level, 0.1, (12, 12))


def levels(posteriors):
    return [round(p.draws["level"].mean()) if p.draws else None for p in posteriors]


@pytest.fixture
def in_a_process(monkeypatch):
    """Every image goes to one other process."""
    crew = workers.Crew
    monkeypatch.setattr(workers, "Crew", lambda job, threads, processes: crew(job, 0, 1))


def dying_at(level, unless=None):
    """A backend that ends its process on one image, but only once if it has a file to note it."""

    class Dying(Mean):
        def estimate(self, task, plan, *args):
            if round(plan.observation.data.mean()) == level and not (unless and unless.exists()):
                if unless:
                    unless.touch()
                os._exit(1)
            return super().estimate(task, plan, *args)

    return Dying()


def test_a_worker_that_dies_changes_no_result(in_a_process, tmp_path):
    images, died = [flat(level) for level in range(8)], tmp_path / "died"
    found = astrobnn.fit_many(images, Level(), dying_at(3, unless=died))
    assert died.exists()
    for row, posterior in enumerate(astrobnn.fit_many(images, Level(), Mean())):
        assert np.array_equal(found[row].draws["level"], posterior.draws["level"])


def test_an_image_that_kills_every_worker_fails_alone(in_a_process):
    found = astrobnn.fit_many([flat(level) for level in range(6)], Level(), dying_at(3))
    assert levels(found) == [0, 1, 2, None, 4, 5]
    assert "died" in found[3].message


def test_images_that_cannot_travel_are_fitted_here(in_a_process):
    class BreaksOnArrival:
        def __reduce__(self):
            return int, ("not a number",)

    images = [NDData(flat(level)) for level in range(6)]
    images[0].extra, images[3].extra = threading.Lock(), BreaksOnArrival()
    assert levels(astrobnn.fit_many(images, Level(), Mean())) == [*range(6)]


def test_an_edited_plugin_does_not_meet_its_old_self_in_a_worker(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    job = Job.configure(Level(), Mean())
    for text in ("old", "edited"):
        (tmp_path / "changing.py").write_text(f"def version(): return {text!r}")
        monkeypatch.delitem(sys.modules, "changing", raising=False)
        with workers.Crew(job, 0, 1) as crew:
            assert crew.submit(__import__("changing").version).result() == text


def reused_array(folder):
    buffer = np.empty((12, 12))
    for level in range(9):
        buffer[:] = flat(level)
        yield buffer


def reused_observation(folder):
    for data in reused_array(folder):
        yield astrobnn.Observation(data, np.ones(data.shape), np.zeros(data.shape, bool))


def rewritten_file(folder):
    for data in reused_array(folder):
        fits.writeto(folder / "stamp.fits", data, overwrite=True)
        yield folder / "stamp.fits"


def closed_file(folder):
    for path in rewritten_file(folder):
        with fits.open(path) as hdus:
            yield hdus[0]


@pytest.mark.parametrize("images", [reused_array, reused_observation, rewritten_file, closed_file])
def test_what_a_generator_yields_is_read_before_it_goes_on(images, tmp_path):
    assert levels(astrobnn.fit_many(images(tmp_path), Level(), Mean())) == [*range(9)]


def test_a_generator_may_move_its_wcs_and_yield_a_bad_image():
    def images():
        wcs = WCS({"CTYPE1": "RA---TAN", "CTYPE2": "DEC--TAN", "CDELT1": 1e-4, "CDELT2": 1e-4})
        for ra in (10, 20):
            wcs.wcs.crval = ra, 0
            yield NDData(flat(0), wcs=wcs)
        yield np.zeros(3)

    *good, bad = astrobnn.fit_many(images(), Level(), Mean())
    assert [posterior.wcs[""].wcs.crval[0] for posterior in good] == [10, 20]
    assert "failed" in bad.flags and "2-D" in bad.message


@pytest.mark.parametrize("most", [1, 2])
def test_no_more_images_are_fitted_at_once_than_the_user_allows(most, monkeypatch):
    running, seen = [], []

    @dataclass(frozen=True)
    class Counting(Mean):
        threadsafe = True

        def estimate(self, *args):
            running.append(None)
            time.sleep(0.02)
            seen.append(len(running))
            running.pop()
            return super().estimate(*args)

    monkeypatch.setattr(loky, "cpu_count", lambda: 8)
    astrobnn.fit_many([flat(0)] * 12, Level(), Counting(), workers=most)
    assert max(seen) == most
    with workers.workers(Job.configure(Level(), Mean()), 1000, most) as crew:
        assert crew.processes == most - 1


@pytest.mark.parametrize("most", [0, -1, 1.5, "2", True])
def test_a_wrong_number_of_workers_is_refused(most):
    with pytest.raises(astrobnn.InputError, match="workers is"):
        astrobnn.fit_many([], Level(), Mean(), workers=most)


def run_script(folder, text):
    """Its output. This returns only when all processes that inherited its pipes have ended."""
    (folder / "script.py").write_text(text)
    return subprocess.run(
        [sys.executable, folder / "script.py"],
        capture_output=True,
        text=True,
        env=os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)},
        timeout=200,
    )


def test_a_worker_ends_with_a_parent_that_is_killed(tmp_path):
    script = """
import os, time
from functools import partial
from astrobnn.running.processes import Process
process = Process()
print(process.run(os.getpid) != os.getpid(), flush=True)
process.submit(partial(time.sleep, 300))
time.sleep(0.5)
os._exit(1)
"""
    assert run_script(tmp_path, script).stdout == "True\n"


def test_a_long_batch_runs_inside_the_users_own_processes(tmp_path):
    script = """
import multiprocessing
from concurrent.futures import ProcessPoolExecutor

def count():
    import astrobnn, loky, numpy as np, toy
    from astrobnn.running import processes
    loky.cpu_count, processes.PATIENCE = lambda: 2, 300
    images = np.random.default_rng(0).normal(size=(64, 12, 12))
    return sum(bool(p.draws) for p in astrobnn.fit_many(images, toy.Level(), toy.Mean()))

if __name__ == "__main__":
    spawn = multiprocessing.get_context("spawn")
    with spawn.Pool(1) as pool, ProcessPoolExecutor(1, spawn) as executor:
        print(pool.apply(count), executor.submit(count).result())
"""
    result = run_script(tmp_path, script)
    assert (result.stdout, result.stderr) == ("64 64\n", "")


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_a_pool_that_is_forked_after_a_first_fit_gives_the_same_answers(tmp_path):
    script = """
import multiprocessing
import astrobnn
from mocks import PLAIN, galaxy

def answers():
    posteriors = [astrobnn.fit(galaxy(), **PLAIN), *astrobnn.fit_many([galaxy(1)], **PLAIN)]
    return [float(p.arrays["model"].sum() + p.draws["n"].mean()) for p in posteriors]

print(*answers())
with multiprocessing.get_context("fork").Pool(1) as pool:
    print(*pool.apply_async(answers).get(150))
"""
    result = run_script(tmp_path, script)
    assert result.returncode == 0, result.stderr
    here, there = np.loadtxt(result.stdout.splitlines())
    assert there == pytest.approx(here, rel=1e-3)
