from functools import partial

import numpy as np
import pytest

import sdflow
from samples.whole import PROGRAMS
from tests.support import CUDA

SMALL = {
    "neutrons": {"histories": 6, "batches": 2},
    "plasma": {"particles": 40, "steps": 3, "cells": 8},
    "training": {"points": 32, "epochs": 1},
    "dynamics": {"side": 2, "steps": 4},
    "orbits": {"launches": 3, "tolerance": 1e-3},
    "tracking": {"scans": 5},
}
LONG_RUNNING = ("neutrons", "orbits")


@pytest.mark.parametrize(
    ("name", "target"),
    [
        *((name, "cpu" if name in LONG_RUNNING else "interpreter") for name in PROGRAMS),
        *(pytest.param(name, "cuda", marks=CUDA.marks) for name in PROGRAMS),
    ],
)
def test_a_whole_program_prints_and_returns_what_python_does(name, target, capsys):
    main = partial(PROGRAMS[name], **SMALL[name])
    expected, text = main(), capsys.readouterr().out
    np.testing.assert_allclose(sdflow.program(main, target=target)(), expected, rtol=1e-7, atol=1e-12)
    assert capsys.readouterr().out == text
