import pytest

import sdflow
from samples.programs import SAMPLES
from tests.support import CUDA, assert_like_numpy

# The emulator takes long to build for, so it gets one program for each way of sharing work between host and device.
EMULATED = [
    *("gray_scott", "project_velocity", "gaussian_elimination", "cholesky", "tridiagonal_systems", "coulomb_field"),
    *("pair_distances", "american_put", "edit_distance", "lstm", "band_levels"),
]


@pytest.mark.parametrize(
    ("name", "target"),
    [
        *((name, "cpu") for name in SAMPLES),
        *((name, "emulator") for name in EMULATED),
        *(pytest.param(name, "cuda", marks=CUDA.marks) for name in SAMPLES),
    ],
)
def test_a_sample_gives_what_its_function_gives(name, target):
    sample = SAMPLES[name]
    program = sdflow.program(sample.function, target=target)
    assert_like_numpy(program, sample.function, lambda rng: sample.inputs(rng, sample.small))
