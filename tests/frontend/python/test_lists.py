"""A tuple in a list that a loop fills is still a tuple, and each member keeps its type."""

import itertools

import numpy as np
import pytest

import sdflow


def history(small, x):
    rows = []
    for i in range(len(x)):
        if x[i] > 0:
            rows.append((i, small[i], x[i], x[i] > 2, 1j * i))
    return rows


def reads_back(small, x):
    rows, total = history(small, x), 0.0
    for i, byte, value, _, _ in rows:
        total += x[i] * value + byte * byte
    return total, rows[-1], rows[1:3], rows.pop()[0], rows


def stack(small, x):
    pending, total = [(0, x[0])], x[0]
    while pending:
        at, value = pending.pop()
        total += value
        if 2 * at + 2 < len(x):
            pending.append((2 * at + 1, x[at]))
            pending.append((2 * at + 2, value * x[at]))
    return total


def products(small, x):
    return [(a * a, b) for a, b in list(itertools.product(small, x))][-3:]


def nested(small, x):
    return [[(i, x[i]), (-i, x[0])] for i in range(len(x))]


@pytest.mark.parametrize("function", [history, reads_back, stack, products, nested])
def test_tuples_keep_their_types(function):
    small, x = np.arange(90, 120, dtype=np.int8), np.arange(-4, 26, dtype=np.float32) % 5 / 2
    with np.errstate(over="ignore"):
        assert repr(sdflow.program(function, target="interpreter")(small, x)) == repr(function(small, x))


def test_in_native_code():
    small, x = np.arange(90, 99, dtype=np.int8), np.arange(9, dtype=np.float32)
    with np.errstate(over="ignore"):
        assert repr(sdflow.program(reads_back)(small, x)) == repr(reads_back(small, x))
