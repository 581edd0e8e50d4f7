"""Every entry of the function table agrees with NumPy: in values, dtypes, shared memory and exceptions.

`python -m tests.frontend.numpy.test_table SEED COUNT TARGET [PATTERN...]` makes COUNT calls of each entry.
"""

import itertools
import os
import sys
from fnmatch import fnmatchcase

import numpy as np
import pytest

import sdflow
from sdflow.errors import Unsupported
from sdflow.ir.dtypes import kind_of
from sdflow.runtime.tolerance import mismatch
from tests.frontend.numpy.examples import DTYPES, FLAVOURS
from tests.frontend.numpy.table_calls import SUBJECTS, UFUNCS, calls_of, outcome
from tests.support import NATIVE_TARGETS, widen

EVERYTHING = bool(os.environ.get("SDFLOW_TEST_ALL"))
REFUSED = "refused"
ZEROS_OF_ANY_SIGN = (
    "sort",
    "partition",
    "unique",
    "1d",
    "min",
    "max",
    "clip",
    "median",
    "tile",
    "fft",
    "linalg",
    "cumsum",
    "dot",
)
"""In these, the sign of a zero depends on NumPy's order of work, which changes with the processor."""


def then_reversing(function):
    """Reverses the arguments after the call, which shows in each result that shares their memory."""

    def reversing(*values):
        result = function(*values)
        for value in values:
            if isinstance(value, np.ndarray) and value.ndim:
                value[...] = np.flip(value)
        return result

    return reversing


def flat(value):
    if isinstance(value, tuple | list | dict):
        return [leaf for part in (value.values() if isinstance(value, dict) else value) for leaf in flat(part)]
    return [value]


def widened(value):
    return type(value)(map(widened, value)) if isinstance(value, tuple | list) else widen(value)


def type_of(value):
    if isinstance(value, np.ndarray | np.generic):
        return f"{value.dtype}{list(value.shape)}"
    return type(value).__name__


def fault(call, target="interpreter", errors="warn"):
    """How the compiled call differs from the plain one, or REFUSED, or None. `errors` is NumPy's error state."""
    function, ours, theirs = then_reversing(call.reference), call.arguments(), call.arguments()
    with np.errstate(all=errors, under="ignore"):
        expected, warned = outcome(function, theirs)
        actual, _ = outcome(sdflow.program(then_reversing(call.function), target=target), ours)
    if isinstance(actual, Unsupported):
        return REFUSED
    if isinstance(expected, Exception) or isinstance(actual, Exception):
        return _wrong_error(call, actual, expected)
    actual, expected = flat([_defined(call, actual), ours]), flat([_defined(call, expected), theirs])
    if "bfloat16" in str(call) and any(getattr(x, "dtype", None) == np.dtype(object) for x in expected):
        return None  # NumPy knows no common type, and falls back on Python's numbers
    if list(map(type_of, actual)) != list(map(type_of, expected)):
        return f"gives {', '.join(map(type_of, actual))}, not {', '.join(map(type_of, expected))}"
    if "invalid value encountered in cast" in warned:  # C leaves the result open
        return None
    if call.flavour in ("limits", "special") and call.dtype.kind in "fcV" and "fft" in call.subject.name:
        return None  # how far an infinity spreads depends on the algorithm
    wrong = _wrong_values(call, actual, expected)
    if wrong:  # intermediates may be wider than NumPy's
        precise = flat([outcome(function, arguments := widened(call.arguments()))[0], arguments])
        if len(precise) == len(actual) and not _wrong_values(call, actual, precise):
            return None
    return wrong


def _wrong_error(call, actual, expected):
    if isinstance(actual, OverflowError) and any(type(x) is int and x >= 1 << 63 for x in flat(expected)):
        return None
    if isinstance(expected, Exception):
        public = next(base for base in type(expected).__mro__ if not base.__module__.startswith("numpy._"))
        lacks_bfloat16 = "bfloat16" in f"{call}{expected!r}" and isinstance(expected, TypeError | ValueError)
        is_located = isinstance(actual, Exception) and ".py:" in str(actual)
        if isinstance(actual, public) or lacks_bfloat16 or (call.is_arbitrary and is_located):
            return None
    return " ".join(f"gives {actual!r:.200}, not {expected!r:.200}".split())


def _wrong_values(call, actual, expected):
    is_ufunc = call.target in UFUNCS
    has_exact_zeros = not any(part in str(call).partition("(")[0] for part in ZEROS_OF_ANY_SIGN)
    for ours, theirs in zip(actual, expected, strict=True):
        if not isinstance(ours, np.ndarray | np.generic | int | float | complex):
            continue
        ours, theirs, scale = np.asarray(ours), np.asarray(theirs), 0.0
        kind = kind_of(ours.dtype)
        if kind in "fc":
            with np.errstate(all="ignore"):
                ours, theirs = (x.astype(_precision(call, ours.dtype)) for x in (ours, theirs))
        if kind in "fc" and not is_ufunc:  # sums cancel
            scale = max(10.0, float(np.abs(theirs[np.isfinite(theirs)].real).max(initial=0)))
        if kind == "c" and not is_ufunc:  # BLAS and NumPy's loops disagree on which parts of a product are NaN
            ours, theirs = (np.where(np.isfinite(z), z, np.nan) for z in (ours, theirs))
        if kind == "c" and is_ufunc:  # a part that is small beside the operands has cancelled
            scale = 1.0
        if wrong := mismatch(ours, theirs, 1 if is_ufunc else 64, scale):
            return wrong
        if kind == "f" and has_exact_zeros and np.any((ours == theirs) & (np.signbit(ours) != np.signbit(theirs))):
            return f"has zeros of other signs: {ours!r}, not {theirs!r}"
    return None


def _precision(call, dtype):
    """A result that is written to a wider `out` is no more precise for that."""
    if "out" not in call.keywords:
        return dtype
    plain = call.without("out", "where") if call.target in UFUNCS else call.without("out")
    own = getattr(outcome(plain.function, plain.arguments())[0], "dtype", dtype)
    return own if kind_of(own) == kind_of(dtype) and own.itemsize < dtype.itemsize else dtype


def _defined(call, result):
    """The part of a result that NumPy defines, where it leaves an order open."""
    name = call.subject.name.rpartition(".")[2]
    if name not in ("argsort", "argpartition", "partition") or call.named.get("stable") or np.size(result) < 2:
        return result
    a, axis = call.named["a"], call.named.get("axis", -1)
    a, axis = (a.ravel(), 0) if axis is None else (a, axis)
    ordered = result if name == "partition" else np.take_along_axis(a, result, axis)
    decided = ordered if name == "argsort" else np.take(ordered, np.atleast_1d(call.named["kth"]), axis)
    return decided, np.sort(result, axis)


def has_definite_errors(call):
    """Otherwise the errors that NumPy reports depend on the order and the precision of its own steps."""
    is_ordinary = call.target in UFUNCS or call.flavour in ("plain", "empty")
    return is_ordinary and not any(word in str(call) for word in ("bfloat16", "float16", "j", "unsafe"))


def faults(name, count, seed=0, target="interpreter"):
    for number, call in enumerate(itertools.islice(calls_of(SUBJECTS[name], seed), count)):
        errors = "raise" if number % 3 == 2 and has_definite_errors(call) else "warn"
        if (found := fault(call, target, errors)) not in (None, REFUSED):
            yield f"{call} with errors set to {errors}\n    {' '.join(found.split())}"


@pytest.mark.parametrize("name", SUBJECTS)
def test_on_the_interpreter(name):
    assert not list(faults(name, len(DTYPES) * len(FLAVOURS) if EVERYTHING else 3))


@pytest.mark.parametrize("target", NATIVE_TARGETS)
@pytest.mark.parametrize("name", list(SUBJECTS)[:: 1 if EVERYTHING else 90])
def test_in_native_code(name, target):
    assert not list(faults(name, 4 if EVERYTHING else 1, 1, target))


@pytest.mark.parametrize("name", list(SUBJECTS)[:: 1 if EVERYTHING else 12])
def test_each_parameter_is_really_compiled(name):
    """Errors and refusals agree too easily."""
    missing = {None, *SUBJECTS[name].options_in_numpy}
    for call in itertools.islice(calls_of(SUBJECTS[name], flavours=["plain"], mistakes=False), 40 * len(missing)):
        if not call.is_arbitrary and missing & {None, *call.named} and fault(call) is None:
            missing -= {None, *call.named}
        if not missing:
            break
    assert not missing


if __name__ == "__main__":
    first_seed, calls, chosen_target, *patterns = sys.argv[1:]
    for subject in SUBJECTS:
        if any(fnmatchcase(subject, pattern) for pattern in patterns or "*"):
            for report in faults(subject, int(calls), int(first_seed), chosen_target):
                print(report, flush=True)
