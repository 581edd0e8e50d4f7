"""Random graphs over a few square integer arrays, through the pipeline and through random accepted rewrites.

For a long run: python -m tests.transformations.test_random_rewrites FIRST_SEED LAST_SEED
"""

import random
import sys

import numpy as np
import pytest

from sdflow import transformations
from sdflow.ir import Break, Continue, Copy, GraphBuilder, MatMul, Reduce, op, scalar
from sdflow.ir.combiner import plain
from sdflow.symbolic import Range
from sdflow.transformations.auto.pipeline import prepare
from tests.transformations.kernels import keeping_results

INT = np.dtype(np.int64)
SIZES = ({"N": 4}, {"N": 1})
FAMILIES = ("fusion", "cleanup", "control", "reductions.expand")
STEPS = [cls() for cls in transformations.catalog().values() if any(f".{f}" in cls.__module__ for f in FAMILIES)]


class RandomProgram:
    def __init__(self, seed):
        self.rng, self.build = random.Random(seed), GraphBuilder("program")
        self.n = self.build.symbol("N", self.rng.choice([4, 2000]))
        self.arrays = [
            self.build.argument(name, INT, *[self.n] * ndim) for name, ndim in zip("abvs", (2, 2, 1, 0), strict=True)
        ]
        self.loops = []

    def graph(self):
        self.block(self.rng.randint(3, 8))
        return self.build.finish(*self.arrays[4:][-self.rng.randint(1, 2) :])

    def block(self, length):
        known = list(self.arrays)
        kinds = [self.elementwise] * 6 + [self.reduction] * 3 + [self.in_place] * 2 + [self.copy, self.product]
        for _ in range(length):
            self.rng.choice(kinds + [self.loop, self.element_loop, self.branch] * (len(self.build.frames) < 3))()
        if len(self.build.frames) > 1:
            self.in_place()
            self.arrays = known

    def pick(self, ndim=None):
        arrays = [array for array in self.arrays if ndim in (None, array.ndim)]
        return self.rng.choice(arrays[-2:] if self.rng.random() < 0.6 else arrays)

    def new(self, ndim):
        return self.build.tensor("t", INT, *[self.n] * ndim)

    def element(self, array, index):
        if array.ndim == len(index) and self.rng.random() < 0.7:
            return array[index]
        choices = [*index, *index, *self.loops, *(self.n - 1 - i for i in index[:1]), self.n - 1]
        return array[tuple(self.rng.choice(choices) for _ in array.shape)]

    def value(self, index, avoiding=None):
        arrays = [array for array in (self.pick() for _ in range(self.rng.randint(1, 3))) if array is not avoiding]
        value, *others = [self.element(array, index) for array in arrays] or [scalar(3)]
        for other in others:
            value = op(self.rng.choice(["add", "subtract", "multiply", "maximum"]), value, other)
        return value + self.rng.choice([0, *self.loops]) if self.rng.random() < 0.3 else value

    def elementwise(self):
        target = self.new(self.rng.choice([0, 1, 2, 2]))
        with self.build.over(target.shape) as index:
            self.build.assign(target[index], self.value(index))
        self.arrays.append(target)

    def in_place(self):
        target = self.pick()
        with self.build.over([Range.of(self.rng.choice([0, 0, 1]), n) for n in target.shape]) as index:
            value = self.value(index, avoiding=target)
            self.build.assign(target[index], target[index] + value if self.rng.random() < 0.6 else value)

    def reduction(self):
        source = self.pick(self.rng.choice([1, 2, 2]))
        axes = tuple(self.rng.sample(range(source.ndim), self.rng.choice([1, 1, source.ndim])))
        self.arrays.append(self.new(source.ndim - len(axes)))
        self.build.call(Reduce(plain(self.rng.choice(["add", "maximum"]), INT), axes), x=source, out=self.arrays[-1])

    def product(self):
        a, b = self.rng.sample([self.pick(2), self.pick(1)], 2)
        self.arrays.append(self.new(1))
        self.build.call(MatMul(), a=a, b=b, out=self.arrays[-1])

    def copy(self):
        source = self.pick()
        target = self.pick(source.ndim)
        if target is source or self.rng.random() < 0.5:
            self.arrays.append(target := self.new(source.ndim))
        self.build.call(Copy(), x=source, out=target)

    def loop(self):
        with self.build.loop(k=Range.of(self.rng.choice([0, 1]), self.n)) as k:
            self.loops.append(k)
            self.block(self.rng.randint(0, 2))
            self.loops.pop()

    def element_loop(self):
        with self.build.loop(p=self.n) as p, self.build.loop(q=self.rng.choice([self.n, p + 1])) as q:
            for _ in range(self.rng.randint(1, 3)):
                target, value = self.element(self.pick(), (p, q)), self.value((p, q))
                self.build.assign(target, target + value if self.rng.random() < 0.5 else value)

    def branch(self):
        with self.build.if_(self.value(()) > 0):
            self.block(self.rng.randint(0, 1))
            if self.loops and self.rng.random() < 0.5:
                self.build.add(self.rng.choice([Break, Continue])())


@pytest.mark.parametrize("seed", range(40))
def test_the_pipeline_keeps_the_results(seed):
    with keeping_results(RandomProgram(seed).graph(), SIZES) as graph:
        prepare(graph)
    assert not graph.all(Reduce)


@pytest.mark.parametrize("seed", range(25))
def test_accepted_rewrites_keep_the_results(seed):
    rng = random.Random(seed)
    with keeping_results(RandomProgram(seed).graph(), SIZES) as graph:
        for step in rng.choices(STEPS + [transformations.FuseMaps()] * 6, k=40):
            sites = list(step.sites(graph))
            if sites and step.check(graph, site := rng.choice(sites)) is None:
                step.apply(graph, site)


if __name__ == "__main__":
    for number in range(*map(int, sys.argv[1:3])):
        test_the_pipeline_keeps_the_results(number)
        test_accepted_rewrites_keep_the_results(number)
