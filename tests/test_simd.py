import os
import subprocess
import sys

import numba
import numpy as np
import pytest

from harken.simd import LANES, load, split_exponent, store, transpose


@numba.njit
def transpose_and_split(square, turned, parts):
    transpose(square, 1, square.shape[1], turned, 0, LANES)
    exponent, mantissa = split_exponent(load(square, 0))
    store(parts, 0, exponent)
    store(parts, LANES, mantissa)


def test_the_intrinsics_do_what_numpy_does():
    square = np.exp(np.random.default_rng(0).normal(0, 9, (LANES, LANES + 3))).astype(np.float32)
    turned, parts = np.empty((LANES, LANES), np.float32), np.empty((2, LANES), np.float32)
    transpose_and_split(square, turned, parts)
    np.testing.assert_array_equal(turned, square[:, 1 : LANES + 1].T)
    np.testing.assert_array_equal(np.ldexp(parts[1], parts[0].astype(int)), square[0, :LANES])
    assert 0.707 < parts[1].min() < parts[1].max() < 1.415


@pytest.mark.full
def test_the_kernels_are_right_on_a_plain_cpu_with_eight_lanes():
    tests = ["tests/features/test_fbank.py", "tests/streamdata/test_stages.py"]
    command = [
        sys.executable,
        "-m",
        "pytest",
        "-q",
        *tests,
        "-k",
        "random_options or edges or quick",
    ]
    subprocess.run(command, env=os.environ | {"NUMBA_CPU_NAME": "generic"}, check=True)
