import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import numpy as np
import pytest
from threadpoolctl import ThreadpoolController

from astrobnn.running.blas import one_blas_thread


def blas_threads():
    return {each["num_threads"] for each in ThreadpoolController().select(user_api="blas").info()}


def overlap(seed):
    """Three threads enter and leave the context in a random order, from a limit of three."""
    import scipy.linalg  # noqa: F401

    # From a thread that ends, as threadpoolctl reserves OpenBLAS for a living one that set it.
    with ThreadPoolExecutor(1) as setter:
        setter.submit(ThreadpoolController().limit, limits=3, user_api="blas").result()
    rng, threads = np.random.default_rng(seed), [ThreadPoolExecutor(1) for _ in range(3)]
    entered = [[], [], []]
    for index in rng.integers(3, size=60):
        thread, stack = threads[index], entered[index]
        if stack and rng.random() < 0.75:
            thread.submit(stack.pop().close).result()
        else:
            stack.append(ExitStack())
            thread.submit(stack[-1].enter_context, one_blas_thread()).result()
        assert blas_threads() == ({1} if any(entered) else {3})


@pytest.mark.skipif(not blas_threads(), reason="needs a BLAS that threadpoolctl knows")
def test_blas_has_one_thread_while_any_fit_runs_and_its_own_number_otherwise():
    result = subprocess.run([sys.executable, __file__], capture_output=True, text=True)
    assert (result.returncode, result.stderr) == (0, "")


if __name__ == "__main__":
    overlap(seed=0)
