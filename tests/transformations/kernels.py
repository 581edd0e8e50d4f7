"""Small graphs in the form that planners get, and the check that a rewrite keeps their meaning."""

from contextlib import contextmanager

import numpy as np
import pytest

from sdflow.analysis import validate
from sdflow.errors import Refused
from sdflow.ir import GraphBuilder, Map, Reduce, op
from sdflow.ir.combiner import plain
from sdflow.runtime.interpreter import interpret
from sdflow.symbolic import Range
from tests.support import assert_matches

F32 = np.dtype(np.float32)
SIZES = ({"M": 5, "N": 11}, {"M": 0, "N": 3}, {"M": 2, "N": 0})


def start(name):
    build = GraphBuilder(name)
    m, n = build.symbol("M", 5), build.symbol("N", 11)
    return build, m, n, build.argument("x", F32, m, n)


def scale():
    build, m, n, x = start("scale")
    y = build.argument("y", F32, m, n)
    with build.map(i=m, j=n) as (i, j):
        build.assign(y[i, j], 2 * x[i, j])
    return build.finish()


def backwards():
    build, m, n, x = start("backwards")
    with build.map(i=Range.of(m - 2, 0, -1), j=Range.of(3, n - 1, 2)) as (i, j):
        build.assign(x[i, j], x[i, j] + x[i, j - 1])
    return build.finish()


def transpose():
    build, m, n, x = start("transpose")
    y = build.argument("y", F32, n, m)
    with build.map(i=m, j=n) as (i, j):
        build.assign(y[j, i], x[i, j])
    return build.finish()


def stencil():
    build, m, n, x = start("stencil")
    y = build.argument("y", F32, m, n)
    with build.map(i=Range.of(1, m - 1), j=Range.of(1, n - 1)) as (i, j):
        build.assign(y[i, j], x[i - 1, j] + x[i + 1, j] + x[i, j - 1] + x[i, j + 1])
    return build.finish()


def normalize(in_place=False):
    build, m, n, x = start("normalize")
    y = x if in_place else build.argument("y", F32, m, n)
    with build.map(i=m) as i:
        total = build.register("acc", F32, 1)
        with build.map(j=n) as j:
            build.assign(total, op("absolute", x[i, j]), "add")
        with build.map(k=n) as k:
            build.assign(y[i, k], x[i, k] / total)
    return build.finish()


def columns():
    build, m, n, x = start("columns")
    y = build.argument("y", F32, n)
    with build.map(j=n) as j:
        total = build.register("acc", F32, 0)
        with build.map(i=m) as i:
            build.assign(total, x[i, j], "add")
        build.assign(y[j], total / 2)
    return build.finish()


def atax():
    build, m, n, x = start("atax")
    v, y = build.argument("v", F32, n), build.argument("y", F32, n)
    with build.map(i=m) as i:
        total = build.register("acc", F32, 0)
        with build.map(j=n) as j:
            build.assign(total, x[i, j] * v[j], "add")
        with build.map(j=n) as j:
            build.assign(y[j], x[i, j] * total, "add")
    return build.finish()


def triangle():
    build, m, _, _ = start("triangle")
    y = build.argument("y", F32, m, m)
    with build.map(i=m) as i, build.map(j=i) as j:
        build.assign(y[i, j], y[i, j] + 1)
    return build.finish()


def histogram():
    build, m, n, x = start("histogram")
    counts = build.argument("counts", np.int64, 4)
    with build.map(i=m) as i, build.map(j=n) as j:
        bucket = build.bind("bucket", (op("absolute", x[i, j]) * 7).astype(np.int64) % 4, limit=4)
        build.assign(counts[bucket], 1, "add")
    return build.finish()


def row_sums(combiner=None, nested=False):
    build, m, n, x = start("row_sums")
    y, combiner = build.argument("y", F32, m), combiner or plain("add", F32)
    if nested:
        with build.map(i=m) as i:
            build.call(Reduce(combiner, (0,)), x=x.part(i, Range.of(n)), out=y.part(i))
    else:
        build.call(Reduce(combiner, (1,)), x=x, out=y)
    return build.finish()


def top(graph):
    return graph.all(Map)[0]


def arguments(graph, sizes):
    rng = np.random.default_rng(0)
    tensors = [graph.tensors[name] for name in graph.arguments if name in graph.tensors]
    return {t.name: np.array(rng.normal(0, 3, [e.evaluate(sizes) for e in t.shape])).astype(t.dtype) for t in tensors}


def outcome(graph, sizes):
    """What the interpreter returns, and leaves in the arguments."""
    arrays = arguments(graph, sizes)
    return [*interpret(graph, arrays, sizes).values(), *arrays.values()]


@contextmanager
def keeping_results(graph, sizes=SIZES):
    """What the block does to the graph leaves it valid, with the same results, and can be undone."""
    before = graph.copy()
    graph.journal.forget()
    yield graph
    validate(graph)
    for values in sizes:
        assert_matches(outcome(graph, values), outcome(before, values), length=100)
    after, steps = str(graph), len(graph.journal.done)
    for _ in range(steps):
        graph.journal.undo()
    assert str(graph) == str(before)
    for _ in range(steps):
        graph.journal.redo()
    assert str(graph) == after


def assert_refused(step, graph, site, reason):
    before = str(graph), graph.history
    with pytest.raises(Refused, match=reason) as caught:
        step.apply(graph, site)
    assert (str(graph), graph.history) == before
    return caught.value.refusal


def fill(build, target, value, *extents):
    with build.over(extents or target.shape) as index:
        build.assign(target[index], value(*index))
    return target
