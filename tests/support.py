"""What tests of every part share."""

import numpy as np
import pytest

from sdflow.runtime.tolerance import mismatch

CUDA = pytest.param("cuda", marks=pytest.mark.gpu)
GPU_TARGETS = ["emulator", CUDA]
NATIVE_TARGETS = ["cpu", *GPU_TARGETS]
TARGETS = ["interpreter", *NATIVE_TARGETS]


def assert_matches(actual, expected, length=1, scale=None):
    """Compare values, through tuples, under the shared tolerance. `length` is that of the longest reduction."""
    if isinstance(expected, tuple | list):
        assert isinstance(actual, tuple | list)
        for pair in zip(actual, expected, strict=True):
            assert_matches(*pair, length, scale)
    elif expected is None:
        assert actual is None
    else:
        difference = mismatch(actual, expected, length, scale)
        assert difference is None, difference


def widen(value):
    """A float argument in double precision, for the reference evaluation."""
    if isinstance(value, np.ndarray | np.generic) and value.dtype.kind in "fcV":
        return value.astype(np.complex128 if value.dtype.kind == "c" else np.float64)
    return value


def signature(value):
    """The dtypes and shapes of a result."""
    if isinstance(value, tuple | list):
        return [signature(member) for member in value]
    return None if value is None else (np.asarray(value).dtype, np.shape(value))


def assert_like_numpy(compiled, function, make_arguments, scale=None):
    """`compiled` returns what `function` does, and leaves the same in its arguments.

    Types and shapes are those of plain NumPy, and values those of a float64 evaluation.
    `make_arguments(rng)` is called afresh for each run, since a copy would lose its strides.
    """
    ours, plain, exact = (make_arguments(np.random.default_rng(0)) for _ in range(3))
    exact = [widen(argument) for argument in exact]
    length = max((np.size(argument) for argument in ours), default=1)
    with np.errstate(all="ignore"):
        typed, expected = function(*plain), function(*exact)
    actual = compiled(*ours)
    assert signature(actual) == signature(typed)
    assert_matches(actual, expected, length, scale)
    assert_matches(list(ours), exact, length, scale)
