"""The derivative of every entry of the function table, against central differences.

A plain run takes a share. All: python -m tests.transformations.differentiation.test_entries [CALLS] [NAME ...]
"""

import itertools
import os
import re
import sys
import warnings

import numpy as np
import pytest

import sdflow
from sdflow.ir.derivatives import PARTIALS, STEPS
from sdflow.ir.operations import OPERATIONS
from tests.frontend.numpy.table_calls import SUBJECTS, calls_of
from tests.transformations.differentiation.differences import check_derivatives, flat, is_float, is_smooth

DTYPES = [np.dtype(np.float64), np.dtype(np.complex128)]
_ATTEMPTS = 12


def smooth_calls(name, count):
    """Calls with their floats moved off the round values, at which functions have their kinks."""
    rng, found = np.random.default_rng(0), 0
    calls = calls_of(SUBJECTS[name], dtypes=DTYPES, flavours=["plain"], mistakes=False)
    for call in itertools.islice(calls, _ATTEMPTS * count):
        args = [x * rng.uniform(0.8, 1, np.shape(x)) if is_float(x) and np.ndim(x) else x for x in call.arguments()]
        is_usual = (
            not call.is_arbitrary
            and "out" not in call.keywords
            and all(np.size(x) > 1 for x in args if isinstance(x, np.ndarray))
        )
        if found < count and is_usual and is_smooth(call.function, args) and not mixes_types(call):
            found += 1
            yield call, args


def mixes_types(call):
    """A long list of floats and ints comes back as floats alone."""
    result = call.function(*call.arguments())
    return isinstance(result, list) and len(set(map(is_float, flat(result)))) > 1


def with_fixed_size(function):
    """A result whose size depends on data has no cotangent of a known shape."""
    return lambda *args: sum([np.sum(np.sin(x)) for x in as_tuple(function(*args))])


def as_tuple(value):
    return value if isinstance(value, tuple) else (value,)


def check_entry(name, count):
    for call, args in smooth_calls(name, count):
        try:
            sdflow.program(call.function).to_graph(*args)
        except sdflow.Unsupported:
            continue
        try:
            is_open = name == "np.partition"  # its order between the ranks is not NumPy's
            check_derivatives(sdflow.program(call.function, target="interpreter") if is_open else call.function, *args)
        except sdflow.Unsupported as error:
            if ".linalg." in name and re.search(
                "no derivative|dtype of this array", str(error)
            ):  # such as eig, or complex singular vectors
                continue
            if "depends on data" not in str(error):
                raise
            if all(map(is_float, flat(call.function(*call.arguments())))):
                check_derivatives(with_fixed_size(call.function), *args)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("name", list(SUBJECTS)[:: 1 if os.environ.get("SDFLOW_TEST_ALL") else 24])
def test_an_entry_has_its_derivative(name):
    check_entry(name, 1)


def test_every_operation_on_floats_has_a_rule():
    floats = {
        name for name, o in OPERATIONS.items() if {*o.kinds} & {*"fc"} and o.result in ("same", "real", "complex")
    }
    assert floats == PARTIALS.keys() | STEPS


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    failed = 0
    for entry in sys.argv[2:] or SUBJECTS:
        try:
            check_entry(entry, int(sys.argv[1]) if sys.argv[1:] else 1)
        except Exception as failure:
            failed += 1
            print(entry, type(failure).__name__, " ".join(str(failure).split())[:300], flush=True)
    sys.exit(f"{failed} entries failed" if failed else 0)
