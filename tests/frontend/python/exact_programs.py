"""Random programs of exactly rounded operations, which mix Python's numbers with NumPy's and compare their values."""

import random

import numpy as np

SHAPES = [(67, 259), (131, 130), (16, 1100), (2050, 9)]
ARRAYS = {"a": np.float64, "b": np.float64, "f": np.float32, "g": np.float32, "k": np.int32}
NUMBERS = {"p": 0.1, "q": np.float32(0.7), "r": np.float64(1 / 3), "n": 3}
CONSTANTS = ["0.1", "0.5", "1.7", "0.0", "1e-3", "2", "3", "1"]
COMPARISONS = ["==", "!=", "<", ">=", ">"]


def arguments(seed):
    """Elements repeat, so that comparisons meet ties."""
    rng, shape = np.random.default_rng(seed), SHAPES[seed % len(SHAPES)]
    pool = rng.normal(0, 2, 500)
    return [*((rng.choice(pool, shape) * 2).astype(dtype) for dtype in ARRAYS.values()), *NUMBERS.values()]


class Writer:
    """No statement adds up floats, since sums may be regrouped."""

    def __init__(self, seed):
        self.random = random.Random(seed)
        self.arrays = self.random.choice([["a", "b"], ["f", "g"], ["a", "f", "k"], ["f", "g", "k"]])
        self.numbers, self.counts = list(NUMBERS), []

    def pick(self, *options):
        return self.random.choice(options)

    def formula(self, leaf, depth, is_array):
        if depth == 0:
            return leaf()
        x = self.formula(leaf, depth - 1, is_array)
        y = self.formula(leaf, self.random.randrange(depth), is_array)
        y = self.number() if self.random.random() < 0.3 else y
        test = f"{x} {self.pick(*COMPARISONS)} {y}"
        of_arrays = [f"np.maximum({x}, {y})", f"np.where({test}, {leaf()}, {y})", f"np.sqrt(abs({x}) + 0.5)"]
        of_numbers = [f"min({x}, {y})", f"max({y}, {x})", f"({leaf()} if {test} else {y})", f"math.sqrt(abs({x}))"]
        return self.pick(
            *(f"({x} {operator} {y})" for operator in "+-**"),
            f"({x} * {y} {self.pick('+', '-')} {y} * {leaf()})",
            f"({x} / (abs({y}) + 0.3))",
            *(of_arrays if is_array else [*of_numbers, f"float({x})"]),
        )

    def number(self):
        return self.pick(self.pick(*self.numbers), self.pick(*CONSTANTS))

    def array(self):
        return self.pick(*self.arrays) + self.pick("", "", "", "[::-1]", "[:, ::-1]")

    def of_arrays(self, depth=2):
        return self.formula(self.array, depth, is_array=True)

    def of_numbers(self, *places, depth=2):
        def leaf():
            return self.pick(self.number(), self.pick(*self.arrays) + self.pick(*places or ["[1, 2]", ".max()"]))

        return self.formula(leaf, depth, is_array=False)

    def new(self, names, prefix):
        names.append(name := f"{prefix}{len(names)}")
        return name

    def whole_array(self):
        value = self.of_arrays(self.pick(1, 2, 3))
        return [f"{self.new(self.arrays, 'x')} = {value}"]

    def scalar(self):
        value = self.of_numbers()
        return [f"{self.new(self.numbers, 's')} = {value}"]

    def comparison(self):
        """Of a value with its own extremes, or with the same value computed in another way."""
        value = self.of_arrays()
        x = self.new(self.arrays, "x")
        other = self.pick(f"{x}.min(axis=0)", f"{x}.max(axis=1, keepdims=True)", f"{x}.max()", value, f"{x}[::-1]")
        return [f"{x} = {value}", f"{self.new(self.counts, 'c')} = ({x} {self.pick('==', '<=')} {other}).sum()"]

    def branch(self):
        test = f"{self.of_numbers(depth=1)} {self.pick('<', '>')} {self.number()}"
        one, other = self.of_numbers(depth=1), self.number()
        s = self.new(self.numbers, "s")
        return [f"if {test}:", f"    {s} = {one}", "else:", f"    {s} = {other}"]

    def recurrence(self):
        start, s = self.number(), self.new(self.numbers, "s")
        step = f"{s} = ({s} * {self.number()} + {self.of_numbers('[i, 0]', depth=1)}) * 0.3"
        return [f"{s} = {start}", f"for i in range({self.pick('n', 'n - 3', '9')}):", f"    {step}"]

    def loops(self):
        value, first, like = self.of_numbers("[i, j]", "[i, j]", "[i, 0]"), self.number(), self.pick(*self.arrays)
        other = f"{self.pick(*self.arrays)}[i, j]"
        x, c, s = self.new(self.arrays, "x"), self.new(self.counts, "c"), self.new(self.numbers, "s")
        body = [f"v = {value}", f"{x}[i, j] = v", f"if v {self.pick(*COMPARISONS)} {other}:", f"    {c} += 1"]
        return [
            f"{x}, {c}, {s} = np.empty(a.shape, ({like} * 1.0).dtype), 0, {first}",
            "for i in range(a.shape[0]):",
            "    for j in range(a.shape[1]):",
            *(f"        {line}" for line in body + self.pick([], [], [f"{s} = max({s}, v)"])),
        ]

    def source(self):
        kinds = [self.whole_array, self.scalar, self.comparison, self.branch, self.recurrence]
        steps = [*self.random.choices(kinds, k=3), self.pick(self.loops, self.comparison)]
        self.random.shuffle(steps)
        lines = [line for step in steps for line in step()]
        results = ", ".join([*self.counts, *self.numbers[len(NUMBERS) :], self.arrays[-1]])
        return [
            f"def f({', '.join([*ARRAYS, *NUMBERS])}):",
            *(f"    {line}" for line in [*lines, f"return ({results},)"]),
        ]
