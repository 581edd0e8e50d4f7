"""Long and deep programs compile, and messages stay as they are written."""

import numpy as np
import pytest

import sdflow
from tests.frontend.python.plain import assert_as_python, defined
from tests.support import TARGETS


def test_a_hundred_elifs():
    arms = [f"        elif x[i] < {k}: v = {k} * x[i] - 1" for k in range(1, 100)]
    head = ["def f(x):", "    for i in range(len(x)):", "        if x[i] < 0: continue"]
    function = defined(*head, *arms, "        else: v = 0.5", "        x[i] = v")
    assert_as_python(function, (np.arange(-2.0, 104, 0.75),))


def test_many_sizes_from_data_in_a_row():
    function = defined("def f(x):", *(f"    x = x[x > {k}] * 2 - {k}" for k in range(25)), "    return x")
    assert_as_python(function, (np.arange(-3.0, 9),))


def test_loops_nested_eighteen_deep():
    loops = [f"{'    ' * k}for i{k} in range(n if {k} % 6 == 0 else 1):" for k in range(1, 19)]
    function = defined("def f(x, n):", "    s = 0", *loops, f"{'    ' * 19}s += x[i6] * x[i12 + i18]", "    return s")
    assert_as_python(function, (np.arange(9.0), 3))


@pytest.mark.parametrize("target", TARGETS)
def test_braces_in_a_message_are_text(target):
    @sdflow.program(target=target)
    def checked(x):
        assert x[0] > 0, "{0} and {1} are not in {{x}}"

    with pytest.raises(AssertionError, match=r": \{0\} and \{1\} are not in \{\{x\}\}"):
        checked(np.zeros(2))
