"""Races, dependences, footprints and bounds of small random nests, against enumeration."""

import itertools
import random

import pytest

from sdflow.analysis import accesses, bounds_guards, carried_dependence, collides, conflict, differ, footprint, race
from sdflow.analysis.validation.bounds import bounds_problems
from sdflow.ir import Assign, Axis, Fuse, GraphBuilder, Loop, Map, Split, op
from sdflow.symbolic import Range, expr, minimum, sym
from tests.witnesses import assert_witness_holds, iterations, touched_in

SIZES = [{"M": m, "N": n} for m, n in itertools.product(range(5), repeat=2)]


class Writer:
    def __init__(self, seed, affine):
        self.rng, self.affine = random.Random(seed), affine
        self.build = build = GraphBuilder()
        self.sizes = [build.symbol("M"), build.symbol("N")]
        self.tensors = [build.argument("a", "int64", self.sizes[0] + 3), build.argument("b", "int64", *self.sizes)]
        self.habit = {}

    def range(self, indices):
        size = self.rng.choice([*self.sizes, *self.sizes, expr(3), *indices[-1:]])
        plain = [Range.of(size)] * 4
        return self.rng.choice([*plain, Range.of(1, size), Range.of(0, size, 2), Range.of(size - 1, -1, -1)])

    def subscript(self, indices):
        i, j, size = self.rng.choice(indices), self.rng.choice(indices), self.rng.choice(self.sizes)
        forms = [
            i,
            i,
            i,
            i,
            i + 1,
            2 * i,
            2 * i + 1,
            i + j,
            size - 1 - i,
            i + size,
            3 * i + j,
            i // 2,
            i % 2,
            minimum(i, 1),
        ]
        return self.rng.choice(forms if self.affine else [*forms, *[i * size + j, i // size, i % size] * 3])

    def element(self, indices):
        """Mostly the same element again, so that many nests are free of races."""
        tensor = self.rng.choice(self.tensors)
        key = tensor.name, tuple(indices)
        if key not in self.habit or self.rng.random() < 0.2:
            self.habit[key] = tensor[tuple(self.subscript(indices) for _ in tensor.shape)]
        return self.habit[key]

    def body(self, indices, depth):
        for _ in range(self.rng.randint(1, 2)):
            choice = self.rng.random()
            if depth and choice < 0.35:
                self.nest(indices, depth - 1)
            elif depth and choice < 0.45:
                with self.build.if_(
                    op(self.rng.choice(["less", "equal"]), self.rng.choice(indices), self.rng.choice([*indices, 1]))
                ):
                    self.body(indices, depth - 1)
            else:
                value = self.element(indices) if self.rng.random() < 0.4 else 1
                self.build.assign(self.element(indices), value, self.rng.choice([None, None, "add"]))

    def nest(self, indices, depth, kinds=("map", "map", "pair", "split", "fuse", "loop")):
        kind, fresh = self.rng.choice(kinds), self.build.namer.fresh
        first, second = Axis(fresh("i"), self.range(indices)), Axis(fresh("j"), self.range(indices))
        axes = [first, second] if kind in ("pair", "fuse") else [first]
        if kind == "split":
            factor = expr(2) if self.affine else self.rng.choice([expr(2), self.sizes[1] + 1])
            outer, inner = Axis(fresh("o"), Range.of(first.length // factor + 2)), Axis(fresh("t"), Range.of(factor))
            split = Split(first, outer.name, inner.name, factor, expr(self.rng.randint(0, 1)))
            with self.build.inside(Map((outer,))), self.build.inside(Map((inner,), (split,))):
                self.body([*indices, first.index], depth)
            return
        if kind == "fuse":
            axes[1] = Axis(second.name, Range.of(3)) if self.affine else second
            flat = Axis(fresh("f"), Range.of(axes[0].length * axes[1].length))
            scope = Map((flat,), (Fuse(tuple(axes), flat.name),))
        else:
            scope = Loop(first) if kind == "loop" else Map(tuple(axes))
        with self.build.inside(scope):
            self.body([*indices, *(axis.index for axis in axes)], depth)


def random_nest(seed, affine):
    writer = Writer(seed, affine)
    writer.nest([], 1)
    graph = writer.build.finish()
    return graph, graph.body.statements()[0]


def clash(first, second):
    verbs = {}
    for verb, *place in first:
        verbs.setdefault(tuple(place), set()).add(verb)
    return any(verbs.get(tuple(place), set()) - ({verb} - {"writes"}) for verb, *place in second)


def runs(scope, sizes):
    return [touched_in(scope.body, inside) for inside in iterations(scope, sizes)]


def check_dependence(seed, affine):
    graph, scope = random_nest(seed, affine)
    refusal = race(scope) if isinstance(scope, Map) else carried_dependence(scope)
    if refusal is None:
        assert not any(clash(*pair) for sizes in SIZES for pair in itertools.combinations(runs(scope, sizes), 2)), graph
    elif affine or refusal.witness:
        assert_witness_holds(graph, refusal)
    return refusal


def check_bounds_and_footprints(seed, affine):
    graph, scope = random_nest(seed, affine)
    guards, refused = bounds_guards(graph), bounds_problems(graph)
    for sizes in SIZES:
        touched = set().union(*runs(scope, sizes))
        shapes = {name: [n.evaluate(sizes) for n in tensor.shape] for name, tensor in graph.tensors.items()}
        inside = all(0 <= i < n for _, name, at in touched for i, n in zip(at, shapes[name], strict=True))
        assert inside or refused or not all(guard.condition.holds(sizes) for guard in guards), (sizes, str(graph))
        for _, name, at in touched if inside else ():
            box = footprint(scope, name)
            corner = [index.evaluate(sizes) for index in box.at([0] * len(at))]
            assert all(0 <= i - low < n.evaluate(sizes) for i, low, n in zip(at, corner, box.shape, strict=True)), graph


def check_siblings(seed, affine):
    writer = Writer(seed, affine)
    for _ in range(2):
        writer.nest([], 1, kinds=["map"])
    graph = writer.build.finish()
    first, second = graph.body.statements()
    i, j = first.params[0].name, second.params[0].name
    found = conflict(accesses(first), accesses(second), differ([sym(i)], [sym(j)]))
    if found is None:
        for sizes in SIZES:
            for a, b in itertools.product(iterations(first, sizes), iterations(second, sizes)):
                assert a[i] == b[j] or not clash(touched_in(first.body, a), touched_in(second.body, b)), graph
    elif affine or found.witness:
        assert_witness_holds(graph, found.refusal("They conflict."))
        assert found.witness.first.iteration[i] != found.witness.second.iteration[j]


def check_collisions(seed, affine):
    graph, scope = random_nest(seed, affine)
    updates = [s for s in scope.body.statements() if isinstance(s, Assign) and s.target.wcr and isinstance(scope, Map)]
    for update in (update for update in updates if not collides(update, scope)):
        for sizes in SIZES:
            targets = [tuple(i.evaluate(inside) for i in update.target.indices) for inside in iterations(scope, sizes)]
            assert len(set(targets)) == len(targets), graph


@pytest.mark.parametrize("affine", [True, False])
def test_dependences_are_found_and_witnessed(affine):
    refusals = [check_dependence(seed, affine) for seed in range(120)]
    assert 20 <= refusals.count(None) <= 100


@pytest.mark.parametrize("affine", [True, False])
@pytest.mark.parametrize("check", [check_bounds_and_footprints, check_siblings, check_collisions])
def test_proofs_agree_with_enumeration(check, affine):
    for seed in range(50):
        check(seed, affine)
