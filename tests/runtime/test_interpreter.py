import numpy as np
import pytest

from sdflow import ir
from sdflow.ir import Axis, GraphBuilder, Reduce, combiner
from sdflow.runtime.interpreter import interpret
from sdflow.runtime.tolerance import mismatch
from sdflow.symbolic import Range, expr, sym
from tests.support import assert_matches

SIZES = pytest.mark.parametrize("n", [7, 1001])  # one by one, and in step


def reduced(x, make, axes, **more):
    build = GraphBuilder()
    source = build.argument("x", x.dtype, *x.shape)
    node = Reduce(make(x.dtype), axes, **more)
    out = build.tensor("out", node.combiner.result_dtype, *(n for k, n in enumerate(x.shape) if k not in axes))
    build.call(node, x=source, out=out)
    return interpret(build.finish(out), {"x": x}, {})["out"]


@SIZES
def test_builtin_combiners(n):
    x = np.random.default_rng(0).integers(0, 5, (3, n)).astype(float)
    x[1, [3, 5]] = np.nan
    assert_matches(reduced(x, combiner.argmax, (1,)), x.argmax(axis=1))
    assert_matches(reduced(x, combiner.argmin, (0, 1)), x.argmin())
    assert_matches(reduced(x, lambda t: combiner.plain("add", t), (1,), initial=ir.const(5.0)), x.sum(1, initial=5), n)


def test_a_combiner_without_laws_runs_in_order():
    x = np.arange(1, 7).reshape(2, 3)
    digits = ir.Combiner("digits", ir.Port("a", x.dtype) * 10 + ir.Port("b", x.dtype))
    assert not digits.reorderable
    assert reduced(x, lambda _: digits, (0, 1)) == 123456


def test_iterations_are_shuffled():
    build = GraphBuilder()
    x = build.argument("x", "int64", 50)
    with build.map(i=Range.of(1, 50)) as i:
        build.assign(x[i], x[i - 1] + 1)
    data = np.zeros(50, int)
    interpret(build.finish(), {"x": data}, {})
    assert data.tolist() != list(range(50))


@pytest.mark.parametrize("factor", [4, 256])
def test_derived_indices_visit_each_element_once(factor):
    build = GraphBuilder()
    seen = build.argument("seen", "int64", 31, 11)
    with build.map(tile=341 // factor + 2), build.map(lane=factor):
        build.assign(seen[sym("i"), sym("j")], 1, "add")
    graph = build.finish()
    graph.all(ir.Map)[1].derived = (
        ir.Split(Axis("f", Range.of(341)), "tile", "lane", expr(factor), shift=expr(3)),
        ir.Fuse((Axis("i", Range.of(31)), Axis("j", Range.of(10, -1, -1))), "f"),
    )
    data = np.zeros((31, 11), int)
    interpret(graph, {"seen": data}, {})
    assert (data == 1).all()


def test_search_skips_empty_segments():
    offsets = np.array([0, 0, 2, 2, 2, 5, 5])
    build = GraphBuilder()
    build.argument("offsets", "int64", 7)
    rows = build.tensor("rows", "int64", 5)
    with build.map(p=5) as p:
        build.assign(rows[p], sym("row"))
    graph = build.finish(rows)
    graph.all(ir.Map)[0].derived = (ir.Search(Axis("row", Range.of(6)), "p", "offsets"),)
    assert_matches(interpret(graph, {"offsets": offsets}, {})["rows"], np.repeat(np.arange(6), np.diff(offsets)))


@SIZES
def test_checked_indices_wrap_or_raise(n):
    build = GraphBuilder()
    index, counts = build.argument("index", "int32", n), build.argument("counts", "int64", 4)
    with build.map(i=n) as i:
        build.assign(counts[build.bind("k", index[i], limit=4)], 1, "add")
    graph = build.finish()
    arrays = {"index": np.arange(n, dtype=np.int32) % 8 - 4, "counts": np.zeros(4, int)}
    interpret(graph, arrays, {})
    assert_matches(arrays["counts"], np.bincount(arrays["index"] % 4))
    arrays["index"][2] = -5
    with pytest.raises(IndexError, match="index -5 is out of bounds for size 4"):
        interpret(graph, arrays, {})


def test_jumps_and_resizing():
    build = GraphBuilder()
    x = build.argument("x", "int64", 6)
    kept, grown = (build.tensor(name, "int64", sym(f"{name}_n"), resizable=True) for name in ("kept", "grown"))
    with build.region("scan"), build.loop(i=6) as i:
        with build.if_(x[i] < 0):
            build.add(ir.Continue())
        with build.if_(x[i] > 99):
            build.add(ir.Exit("scan"))
        build.add(ir.Allocate("grown", (kept.size + 1,)))
        with build.map(k=kept.size) as k:
            build.assign(grown[k], kept[k])
        build.assign(grown[kept.size], x[i])
        build.add(ir.Swap("kept", "grown"))
    result = interpret(build.finish(kept), {"x": np.array([4, -1, 2, 9, 100, 3])}, {})
    assert result["kept"].tolist() == [4, 2, 9]


def test_the_tolerance_sees_a_dropped_chunk_and_a_lost_nan():
    x = np.random.default_rng(0).random(1 << 20, np.float32)
    exact = x.sum(dtype=np.float64)
    assert mismatch(x.sum(), exact, x.size) is None
    assert mismatch(x[32:].sum(), exact, x.size)
    assert mismatch(np.float32(0), np.nan)
    assert mismatch(np.int64(2**60 + 1), 2**60)


@pytest.mark.parametrize("indices", [[0, 2, 0], [0, 3, -1]])
def test_the_promise_of_distinct_indices_is_checked(indices):
    build = GraphBuilder()
    index, y = build.argument("index", "int64", 3, facts=ir.IndexFacts(distinct=True)), build.argument("y", "int64", 4)
    with build.map(i=3) as i:
        build.assign(y[build.bind("k", index[i], limit=4)], i)
    with pytest.raises(ValueError, match="promised to hold distinct"):
        interpret(build.finish(), {"index": np.array(indices), "y": np.zeros(4, int)}, {})
