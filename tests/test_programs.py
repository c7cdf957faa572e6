import os
import subprocess
import sys
from functools import partial

import jax
import numpy as np
import pytest
from astropy.io import fits
from mocks import galaxy

import astrobnn
from astrobnn import programs


def compile_and_run():
    example = (np.ones(3, "f4"),)
    before = len(programs.COMPILED)
    program = programs.program("test", lambda: jax.jit(lambda x: [2 * x]).lower(*example), example)
    assert program(*example)[0].tolist() == [2, 2, 2]
    return len(programs.COMPILED) - before


def test_a_program_is_compiled_once_and_again_if_its_file_is_damaged(tmp_path, monkeypatch):
    monkeypatch.setenv("ASTROBNN_CACHE", str(tmp_path))
    assert [compile_and_run(), compile_and_run()] == [1, 0]
    (path,) = (tmp_path / "programs").iterdir()
    path.write_bytes(path.read_bytes()[:-10])
    assert compile_and_run() == 1


@pytest.mark.skipif(os.name != "posix", reason="needs POSIX permissions")
def test_a_cache_that_others_can_write_to_is_not_used(tmp_path, monkeypatch):
    monkeypatch.setenv("ASTROBNN_CACHE", str(tmp_path))
    compile_and_run()
    (tmp_path / "programs").chmod(0o777)
    assert compile_and_run() == 1


def test_a_cache_that_cannot_be_made_costs_only_the_cache(monkeypatch):
    monkeypatch.setenv("ASTROBNN_CACHE", __file__ + "/below_a_file")
    assert [compile_and_run(), compile_and_run()] == [1, 1]


def test_a_warm_process_needs_no_keras_and_changes_no_setting(tmp_path):
    fits.writeto(tmp_path / "a.fits", galaxy().data)
    expected = astrobnn.fit(tmp_path / "a.fits").draws["n"].mean()
    code = (
        "import os, sys, jax; before = dict(jax.config.values), dict(os.environ); import astrobnn\n"
        "from astrobnn import programs\n"
        "print(astrobnn.fit(sys.argv[1]).draws['n'].mean())\n"
        "assert 'keras' not in sys.modules and not programs.COMPILED\n"
        "assert before[0].items() <= jax.config.values.items() and before[1] == dict(os.environ)"
    )
    result = subprocess.run(
        [sys.executable, "-c", code, tmp_path / "a.fits"],
        capture_output=True,
        text=True,
        env=os.environ | {"KERAS_BACKEND": "torch"},
    )
    assert (result.returncode, result.stderr) == (0, "")
    assert float(result.stdout) == pytest.approx(expected, rel=1e-6)


def test_stamps_of_many_shapes_share_their_programs():
    images = [galaxy(seed, shape=(50 + seed, 70 - seed)) for seed in range(10)]
    astrobnn.fit(galaxy())
    before = len(programs.COMPILED)
    assert all(posterior.draws for posterior in astrobnn.fit_many(images))
    assert len(programs.COMPILED) - before <= 3


def test_programs_that_call_back_into_python_run_and_are_not_confused(tmp_path, monkeypatch):
    monkeypatch.setenv("ASTROBNN_CACHE", str(tmp_path))
    x = np.ones(3, "f4")
    for callback in (np.sin, np.cos):

        def function(x, callback=callback):
            return [jax.pure_callback(callback, x, x)]

        program = programs.program("test", partial(jax.jit(function).lower, x), (x,))
        assert np.asarray(program(x)[0]) == pytest.approx(callback(x))
    assert not list((tmp_path / "programs").iterdir())


def test_programs_that_differ_in_one_number_of_a_large_constant_are_not_confused():
    x, weights = np.ones(100_000, "f4"), np.random.default_rng(0).random(100_000, "f4")
    for value in (2.0, 3.0):
        weights = weights.copy()
        weights[54_321] = value
        function = jax.jit(lambda x, weights=weights: [x * weights])
        program = programs.program("test", partial(function.lower, x), (x,))
        assert program(x)[0][54_321] == value
