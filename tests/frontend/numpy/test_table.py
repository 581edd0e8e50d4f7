"""Every entry of the function table agrees with NumPy: in values, dtypes, shared memory and exceptions.

`python -m tests.frontend.numpy.test_table SEED COUNT TARGET [PATTERN...]` makes COUNT calls of each entry.
"""

import itertools
import os
import sys
from fnmatch import fnmatchcase

import numpy as np

import sdflow
from sdflow.errors import Unsupported
from sdflow.ir.dtypes import kind_of
from sdflow.runtime.tolerance import mismatch
from tests.frontend.numpy.table_calls import SUBJECTS, UFUNCS, calls_of, outcome
from tests.support import widen

EVERYTHING = bool(os.environ.get("SDFLOW_TEST_ALL"))
REFUSED = "refused"
ZEROS_OF_ANY_SIGN = ("sort", "partition", "unique", "1d", "min", "max", "clip", "median", "tile", "fft", "linalg")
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


def fault(call, target="interpreter"):
    """How the compiled call differs from the plain one, or REFUSED, or None."""
    function, ours, theirs = then_reversing(call.function), call.arguments(), call.arguments()
    expected, warned = outcome(function, theirs)
    actual, _ = outcome(sdflow.program(function, target=target), ours)
    if isinstance(actual, Unsupported):
        return REFUSED
    if isinstance(expected, Exception) or isinstance(actual, Exception):
        return _wrong_error(call, actual, expected)
    actual, expected = flat([_defined(call, actual), ours]), flat([_defined(call, expected), theirs])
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
    if isinstance(expected, Exception):
        public = next(base for base in type(expected).__mro__ if not base.__module__.startswith("numpy._"))
        lacks_bfloat16 = "bfloat16" in str(call) and isinstance(expected, TypeError | ValueError)
        is_located = isinstance(actual, Exception) and ".py:" in str(actual)
        if isinstance(actual, public) or lacks_bfloat16 or (call.is_arbitrary and is_located):
            return None
    return " ".join(f"gives {actual!r:.200}, not {expected!r:.200}".split())


def _wrong_values(call, actual, expected):
    is_ufunc = call.target in UFUNCS
    has_exact_zeros = not any(part in call.subject.name for part in ZEROS_OF_ANY_SIGN)
    for ours, theirs in zip(actual, expected, strict=True):
        if not isinstance(ours, np.ndarray | np.generic | int | float | complex):
            continue
        ours, theirs, scale = np.asarray(ours), np.asarray(theirs), 0.0
        kind = kind_of(ours.dtype)
        with np.errstate(all="ignore"):
            theirs = theirs.astype(ours.dtype) if kind in "fc" else theirs
            if kind in "fc" and not is_ufunc:  # sums cancel
                scale = max(10.0, float(np.abs(theirs[np.isfinite(theirs)]).max(initial=0)))
        if kind == "c" and not is_ufunc:  # BLAS and NumPy's loops disagree on which parts of a product are NaN
            ours, theirs = (np.where(np.isfinite(z), z, np.nan) for z in (ours, theirs))
        if wrong := mismatch(ours, theirs, 1 if is_ufunc else 64, scale):
            return wrong
        if kind == "f" and has_exact_zeros and np.any((ours == theirs) & (np.signbit(ours) != np.signbit(theirs))):
            return f"has zeros of other signs: {ours!r}, not {theirs!r}"
    return None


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


def faults(name, count, seed=0, target="interpreter"):
    for call in itertools.islice(calls_of(SUBJECTS[name], seed), count):
        if (found := fault(call, target)) not in (None, REFUSED):
            yield f"{call}\n    {' '.join(found.split())}"


if __name__ == "__main__":
    first_seed, calls, chosen_target, *patterns = sys.argv[1:]
    for subject in SUBJECTS:
        if any(fnmatchcase(subject, pattern) for pattern in patterns or "*"):
            for report in faults(subject, int(calls), int(first_seed), chosen_target):
                print(report, flush=True)
