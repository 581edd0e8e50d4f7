import numpy as np
import pytest

import sdflow
from sdflow.errors import Refused
from sdflow.ir import GraphBuilder, combiner, maps_below, pack, scalar
from sdflow.transformations import BlockArgReduction


def search(shape, kind="argmax", position=lambda i, j, columns: i * columns + j):
    build = GraphBuilder()
    x, out = build.argument("x", np.float32, *shape), build.tensor("out", np.int64)
    pairs = getattr(combiner, kind)(x.dtype)
    best = build.register("best", pairs.dtype, pairs.identity)
    with build.map(i=shape[0], j=shape[1]) as (i, j):
        build.assign(best, pack(x[i, j], scalar(position(i, j, shape[1]))), pairs)
    build.assign(out[()], best.field(1))
    return build.finish(out)


def awkward(shape, rng):
    """Ties everywhere, and in turn NaNs, infinities only, and the winner at either end."""
    x = rng.integers(-3, 4, shape).astype(np.float32)
    yield x
    yield np.where(rng.random(shape) < 0.02, np.nan, x)
    yield from (np.full(shape, infinity, np.float32) for infinity in (np.inf, -np.inf))
    yield from (np.arange(x.size, dtype=np.float32).reshape(shape) * sign for sign in (1, -1))


@pytest.mark.parametrize("kind", ["argmax", "argmin"])
@pytest.mark.parametrize(("shape", "size"), [((3, 50), 16), ((23, 5), 16), ((4, 8), 8), ((1, 7), 7), ((5, 3), 1)])
def test_the_first_extreme_is_found(kind, shape, size):
    graph = search(shape, kind)
    BlockArgReduction(size).apply(graph)
    compiled = sdflow.compile(graph, target="interpreter")
    for x in awkward(shape, np.random.default_rng(0)):
        assert compiled(x) == getattr(np, kind)(x)


@pytest.mark.parametrize(
    ("graph", "reason"),
    [
        (lambda: search((4, 8), position=lambda i, j, columns: 4 * j + i), "do not rise"),
        (lambda: search((2, 2)), "cannot be cut"),
    ],
)
def test_refusals(graph, reason):
    graph = graph()
    with pytest.raises(Refused, match=reason):
        BlockArgReduction(8).apply(graph, maps_below(graph)[0])


def extremes(x, small):
    return x.argmax(), small.argmin(axis=1), x.argmax(axis=1)


def test_the_planner_blocks_long_searches():
    rng, program = np.random.default_rng(0), sdflow.program(extremes, target="cpu")
    small = rng.integers(3, 250, (3, 5001), np.uint8)
    for x in awkward((701, 101), rng):
        for actual, expected in zip(program(x, small), extremes(x, small), strict=True):
            np.testing.assert_array_equal(actual, expected)
    steps = [record.transformation for record in program.variant(x, small).graph.history]
    assert steps.count("BlockArgReduction") == 2
