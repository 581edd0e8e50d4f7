"""Random control flow over variables, attributes and entries of mixed types takes the course that Python does.

For a long run: python -m tests.frontend.python.test_random_paths FIRST_SEED COUNT [TARGET]
"""

import random
import sys
import types

import numpy as np
import pytest

import sdflow
from sdflow.errors import Unsupported
from tests.frontend.python.plain import defined, exact, outcome

PLACES = ["p", "q", "n", "state.a", "state.b", 'table["k"]', "own.c", "items[0]"]
VALUES = ["x[0]", "x[2]", "k[1]", "0", "2", "0.1", "0.0", "float(x[1])", "int(k[0])"]


class Writer:
    def __init__(self, seed):
        self.random = random.Random(seed)
        self.places = self.random.sample(PLACES, 4)

    def pick(self, *options):
        return self.random.choice(options)

    def value(self, in_loop):
        leaves = [*self.places * 2, *VALUES, *["x[i]", "i"] * 2 * in_loop]
        a, b = self.pick(*leaves), self.pick(*leaves)
        test = self.test(in_loop)
        return self.pick(a, f"{a} - {b}", f"{a} * 0.5", f"min({a}, {b})", f"{a} / {b}", f"({a} if {test} else {b})")

    def test(self, in_loop):
        return f"{self.pick('x[1]', 'k[0]', self.pick(*self.places), *['x[i]'] * 2 * in_loop)} > {self.pick(0, 0.3, 1)}"

    def block(self, depth, in_loop):
        lines = [line for _ in range(self.pick(1, 2, 2)) for line in self.statement(depth, in_loop)]
        ends = [f"return {self.pick(*self.places)}, 1", 'raise KeyError("no")', *["break", "continue"] * in_loop]
        lines += [f"if {self.test(in_loop)}: {self.pick(*ends)}"] if self.random.random() < 0.25 else []
        return [f"    {line}" for line in lines]

    def statement(self, depth, in_loop):
        kind = self.pick("assign", "assign", "array", *["if", "for", "while", "try"] * (depth > 0))
        if kind == "if":
            return [f"if {self.test(in_loop)}:", *self.block(depth - 1, in_loop), "else:", *self.block(0, in_loop)]
        if kind == "for":
            return [f"for i in range({self.pick('3', 'k[2]')}):", *self.block(depth - 1, True)]
        if kind == "while":
            return ["while state.fuel > 0:", "    state.fuel -= 1", *self.block(depth - 1, in_loop)]
        if kind == "try":
            error = self.pick("KeyError", "ZeroDivisionError", "Exception")
            return ["try:", *self.block(depth - 1, in_loop), f"except {error}:", *self.block(0, in_loop)]
        if kind == "array":
            return [self.pick("state.v = state.v * 0.5", "state.v[1] += 1", "state.log.append(x[2] * 2)")]
        return [f"{self.pick(*self.places)} = {self.value(in_loop)}"]

    def source(self):
        start = "    p, q, n, own, items = 0.5, x[0], 1, type(state)(c=3), [0.25]"
        end = f"    return ({', '.join(self.places)}), np.float32(3) * {self.places[0]}"
        return ["def f(x, k, state, table):", start, *self.block(2, False), *self.block(2, False), end]


def check(seed, target="interpreter"):
    lines, rng = Writer(seed).source(), np.random.default_rng(seed)
    function = defined(*lines)
    program = sdflow.program(function, target=target)
    for _ in range(3):
        state = types.SimpleNamespace(a=0.7, b=np.float32(2), fuel=3, v=np.ones(2), log=[])
        given = rng.normal(0.3, 1, 3).astype(np.float32), rng.integers(0, 3, 3), state, {"k": 1}
        ends = [outcome(one, given) for one in (program, function)]
        ours, theirs = ([value, left and [*vars(left[2]).values(), left[3]["k"]]] for value, left in ends)
        assert exact(ours) == exact(theirs), "\n".join([*lines, str(given), str(ours), str(theirs)])


@pytest.mark.parametrize("seed", [0, 1, 4, 69])
def test_takes_the_course_that_python_does(seed):
    check(seed)


if __name__ == "__main__":
    for seed in range(int(sys.argv[1]), int(sys.argv[1]) + int(sys.argv[2])):
        try:
            check(seed, *sys.argv[3:])
        except Exception as error:
            print(f"seed {seed}: {'refused' if isinstance(error, Unsupported) else repr(type(error))}: {error}")
