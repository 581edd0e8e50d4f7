"""Random programs of exactly rounded operations agree with NumPy bit for bit, in optimised native code.

For a long run on all cores: python -m tests.frontend.python.test_exact_programs FIRST_SEED COUNT [TARGET]
"""

import collections
import multiprocessing
import sys
from concurrent.futures import ProcessPoolExecutor
from functools import partial

import numpy as np
import pytest

import sdflow
from sdflow.errors import Unsupported
from tests.frontend.python.exact_programs import Writer, arguments
from tests.frontend.python.plain import defined, outcome
from tests.support import CUDA


def check(seed, target):
    lines = Writer(seed).source()
    function, given = defined(*lines), arguments(seed)
    expected, actual = (outcome(one, given)[0] for one in (function, sdflow.program(function, target=target)))
    if isinstance(expected, type) or isinstance(actual, type):
        assert actual == expected, "\n".join(lines)
        return "raised alike"
    for at, (ours, theirs) in enumerate(zip(actual, expected, strict=True)):
        is_alike = not np.ndim(theirs) or ours.dtype == theirs.dtype
        doubles = [np.asarray(value, np.float64) for value in (ours, theirs)]
        assert is_alike and np.array_equal(*doubles, equal_nan=True), "\n".join([f"result {at} differs", *lines])
    return "agreed"


@pytest.mark.parametrize("target", ["cpu", CUDA])
@pytest.mark.parametrize("seed", range(4))
def test_agrees_bit_for_bit(seed, target):
    assert check(seed, target) == "agreed"


def _reported(target, seed):
    try:
        return check(seed, target)
    except Exception as error:
        print(f"seed {seed}: {type(error).__name__}: {error}", flush=True)
        return "refused" if isinstance(error, Unsupported) else "FAILED"


def main(first, count, target="cpu"):
    outcomes = collections.Counter()
    with ProcessPoolExecutor(mp_context=multiprocessing.get_context("spawn")) as pool:
        for result in pool.map(partial(_reported, target), range(int(first), int(first) + int(count))):
            outcomes[result] += 1
            if outcomes.total() % 100 == 0:
                print(dict(outcomes), flush=True)
    print(dict(outcomes))
    return "FAILED" in outcomes


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
