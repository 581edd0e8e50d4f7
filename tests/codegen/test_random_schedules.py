"""Random nests under random splits and CPU schedules, against the interpreter. SDFLOW_SEEDS asks for more of them."""

import contextlib
import os
import random

import numpy as np
import pytest

import sdflow
from sdflow.errors import Refused
from sdflow.ir import Device, GraphBuilder, Map, Schedule, combiner, op, scalar
from sdflow.symbolic import Range, expr, total
from sdflow.transformations import (
    FlattenMap,
    InterchangeMaps,
    NarrowPositions,
    PermuteMap,
    SeparateMap,
    SetSchedule,
    SplitMap,
)
from tests.support import assert_matches

SIZES = (1, 2, 3, 5, 7, 16, 17, 33, 70)
NESTS = 4


def write_nest(build, rng, symbols):
    """`y[some indices] (combiner)= f(x[all indices])`. Returns the result and the input."""
    dtype = np.dtype(rng.choice(["float32", "float64", "int32", "int8"]))
    sizes = [rng.choice(SIZES) for _ in range(rng.randint(1, 3))]
    extents = [build.symbol("n", size) if rng.random() < 0.4 else expr(size) for size in sizes]
    symbols.update({str(extent): size for extent, size in zip(extents, sizes, strict=True) if extent.name})
    order = rng.sample(range(len(sizes)), len(sizes))
    kept = rng.sample(order, rng.randint(0, len(order)))
    name = rng.choice(["add", "add", "maximum", "argmin"])
    wcr = combiner.argmin(dtype) if name == "argmin" else combiner.plain(name, dtype)
    x = build.argument("x", dtype, *(extents[axis] for axis in order))
    y, out = (build.tensor("y", type_, *(extents[axis] for axis in kept)) for type_ in (wcr.dtype, wcr.result_dtype))
    with build.over(y.shape, schedule="sequential") as index:
        build.assign(y[index], wcr.identity)
    ranges = [rng.choice([Range.of(n), Range.of(n), Range.of(1, n), Range.of(n - 1, -1, -2)]) for n in extents]
    with build.over(ranges) as index:
        value = x[tuple(index[axis] for axis in order)] + scalar(rng.choice(index) % 3).astype(dtype)
        position = total(i * 100 ** (len(index) - 1 - axis) for axis, i in enumerate(index))
        target = y[tuple(index[axis] if rng.random() < 0.8 else index[axis] // 2 for axis in kept)]
        build.assign(target, wcr.lifted(value, scalar(position)), wcr)
    with build.over(y.shape, schedule="sequential") as index:
        state = y[index]
        build.assign(out[index], op("minimum", state.field(1), 10**7) if name == "argmin" else state)
    return out, np.random.default_rng(rng.getrandbits(32)).integers(-9, 9, [sizes[a] for a in order]).astype(dtype)


def rearrange(graph, top, rng):
    for _ in range(rng.randint(0, 5)):
        node = rng.choice([inner for inner in top.all(Map) if inner.params])
        names = rng.sample([axis.name for axis in node.params], len(node.params))
        size = rng.choice([2, 3, 4, 8, 16, 21, 32, 64])
        align = rng.choice([None, None, *sorted(node.uses.reads)])
        steps = [
            *[SplitMap(names[0], size, align=align)] * 3,
            rng.choice([SplitMap(names[0], size, interleaved=True), SplitMap(names[0], pieces=size)]),
            *(FlattenMap(tuple(names[:2])), PermuteMap(tuple(names)), SeparateMap(max(len(names) - 1, 1))),
        ]
        with contextlib.suppress(Refused):
            if rng.random() < 0.15 and node is not top and node.inner_maps():
                InterchangeMaps().apply(graph, (node, node.inner_maps()[0]))
            else:
                rng.choice(steps).apply(graph, node)
    nest = top.all(Map)
    vector = len(nest) - 1 if rng.random() < 0.6 else rng.randint(0, len(nest))
    threads = rng.randint(0, len(nest))
    for depth, node in enumerate(nest):
        schedule = "vector" if depth == vector else "cpu_thread" if depth == threads < vector else "sequential"
        SetSchedule(Schedule.SEQUENTIAL).apply(graph, node)
        with contextlib.suppress(Refused):
            SetSchedule(Schedule(schedule)).apply(graph, node)


@pytest.mark.parametrize("seed", range(int(os.environ.get("SDFLOW_SEEDS", "5"))))
def test_schedules_change_no_result(seed):
    rng, build, symbols = random.Random(seed), GraphBuilder(), {}
    results, arrays = zip(*(write_nest(build, rng, symbols) for _ in range(NESTS)), strict=True)
    graph = build.finish(*results, device=Device(vector_bytes=rng.choice([16, 32, 64]), cpu_threads=3))
    expected = sdflow.compile(graph, target="interpreter")(*arrays, **symbols)
    for top in [node for node in graph.all(Map) if node.schedule is None]:
        rearrange(graph, top, rng)
    NarrowPositions().apply_everywhere(graph)
    assert_matches(sdflow.compile(graph, target="cpu")(*arrays, **symbols), expected)
