"""A size that is computed as the program runs is broadcast if it turns out to be 1."""

import itertools

import numpy as np
import pytest

import sdflow
from tests.frontend.numpy.operands import on_targets
from tests.support import assert_matches


def in_place(x, n):
    x[: n[0]] += x[5 : 5 + n[1]]
    return x


def assigned(x, n):
    x[x < n[0]] = x[x > 8 - n[1]]
    return x


def in_a_loop(x, n):
    total = 0.0
    for i in range(n[0], n[0] + 2):
        total += (x[:i] * x[: n[1]]).sum()
    return total


@on_targets(
    [
        lambda x, n: x[x < n[0]] + x[x < n[1]],
        lambda x, n: x[: n[0]] * x[:3] + np.where(x[: n[1]] > 0, 1, x[: n[0]]),
        lambda x, n: np.ones((n[0], 2)) + np.arange(n[1])[:, None],
        lambda x, n: np.einsum("i,i", x[: n[0]], x[1 : 1 + n[1]]),
        lambda x, n: x[: n[0], None, None] @ x[: n[1], None, None] + np.broadcast_to(x[: n[0]], n[1]).sum(),
        lambda x, n: x[np.arange(n[0]) + np.arange(n[1])],
        in_place,
        assigned,
        in_a_loop,
    ],
    native_share=9,
)
def test_gives_what_numpy_gives(function, target):
    program = sdflow.program(function, target=target)
    for sizes in map(np.array, itertools.product((0, 1, 3), repeat=2)):
        try:
            expected = function(np.arange(9.0), sizes)
        except ValueError:
            with pytest.raises(ValueError, match=r"broadcast|sizes"):
                program(np.arange(9.0), sizes)
        else:
            assert_matches(program(np.arange(9.0), sizes), expected)
