"""Schedules that no plan makes, but a user may."""

import numpy as np
import pytest

import sdflow
from sdflow.analysis import problems
from sdflow.codegen import emit
from sdflow.ir import (
    Combiner,
    Exit,
    Fuse,
    GraphBuilder,
    Index,
    IndexFacts,
    Port,
    Raise,
    Search,
    const,
    op,
    pack,
)
from sdflow.ir.combiner import argmin, moments
from sdflow.ir.dtypes import tuple_of
from sdflow.lowering.gpu import grid
from sdflow.runtime.interpreter import interpret
from sdflow.symbolic import Range, ceil_div, sym
from tests.codegen.cuda import forms
from tests.codegen.cuda.forms import GLOBAL, axis, finish, level, nest, splits
from tests.codegen.cuda.random_kernels import SIZES, Generator, arguments
from tests.support import GPU_TARGETS, assert_matches

on_gpu = pytest.mark.parametrize("target", GPU_TARGETS)
random = np.random.default_rng


def resolutions(graph):
    return [update.steps for kernel in sdflow.explain(graph).kernels for update in kernel.updates]


@on_gpu
@pytest.mark.parametrize("seed", range(24))
def test_random_kernels_are_refused_or_match_the_interpreter(target, seed):
    graphs = (Generator(1000 * attempt + seed).graph() for attempt in range(10))
    graph = next(graph for graph in graphs if not problems(graph))
    expected, actual = arguments(graph), arguments(graph)
    interpret(graph, expected, dict(SIZES))
    sdflow.compile(graph, target=target)(**actual, **SIZES)
    for name in graph.arguments:
        np.testing.assert_array_equal(actual[name], expected[name], name)


@on_gpu
def test_a_map_that_spans_the_grid_reduces_without_atomics(target):
    build = GraphBuilder()
    x = build.argument("x", np.float32, build.symbol("n"), **GLOBAL)
    total = build.argument("total", np.float32, 1, **GLOBAL)
    with build.map("gpu_thread", i=x.shape[0]) as i:
        build.assign(total[0], x[i], "add")
    graph = finish(build)
    assert resolutions(graph) == [("register", "shuffles", "shared", "last_block")]
    compiled = sdflow.compile(graph, target=target)
    for size in (0, 1, 1000, 300_001):
        values, found = random(size).random(size, np.float32), np.ones((2, 1), np.float32)
        compiled(values, found[0])
        compiled(values, found[1])
        assert_matches(found[0], [1 + values.sum(dtype=np.float64)] * np.ones(1), size)
        assert found[0] == found[1]


@on_gpu
@pytest.mark.parametrize(("bins", "steps"), [(10, ("atomic", "shared")), (50_000, ("atomic",))])
def test_a_small_histogram_has_a_copy_in_each_block(target, bins, steps):
    build = GraphBuilder()
    x = build.argument("x", np.int64, 5000, **GLOBAL)
    counts = build.argument("counts", np.int64, bins, **GLOBAL)
    with build.map("gpu_thread", i=5000) as i:
        build.assign(counts[build.bind("bin", x[i], limit=bins)], 1, "add")
    graph = finish(build)
    assert resolutions(graph) == [steps]
    values, found = random(0).integers(-bins, bins, 5000), np.zeros(bins, np.int64)
    compiled = sdflow.compile(graph, target=target)
    compiled(values, found)
    assert_matches(found, np.bincount(values % bins, minlength=bins))
    values[77] = bins
    with pytest.raises(IndexError, match=f"index {bins} is out of bounds"):
        compiled(values, found)


@on_gpu
def test_any_combiner_can_be_atomic(target):
    """Halves and bytes are swapped within their words, and wide values take a lock."""
    cases = {"float16": "maximum", "uint8": "add", "bool": "logical_xor", "complex128": "add", "float64": "minimum"}
    build = GraphBuilder()
    n = build.symbol("n")
    x = build.argument("x", np.int32, 3000, facts=IndexFacts(within=Range.of(n)), **GLOBAL)
    outs = [build.argument("out", dtype, n, **GLOBAL) for dtype in cases]
    with build.map("gpu_thread", i=3000) as i:
        at = build.bind("at", x[i])
        for out, combiner in zip(outs, cases.values(), strict=True):
            build.assign(out[at], i % 13 - 3 if out.dtype.kind != "u" else i % 13, combiner)
    keys, found = random(0).integers(0, 8, 3000, np.int32), [np.zeros(8, dtype) for dtype in cases]
    sdflow.compile(finish(build), target=target)(keys, *found)
    for actual, (dtype, combiner) in zip(found, cases.items(), strict=True):
        expected = np.zeros(8, dtype)
        getattr(np, combiner).at(expected, keys, (np.arange(3000) % 13 - 3 * (dtype != "uint8")).astype(dtype))
        np.testing.assert_array_equal(actual, expected)


@on_gpu
@pytest.mark.parametrize(
    "members", [("float16", "int32"), ("float32", "int64"), ("int8", "int16"), ("int16",) * 3], ids="-".join
)
@pytest.mark.parametrize("storage", ["gpu_shared", "gpu_global"])
def test_many_threads_update_few_padded_or_wide_tuples(target, storage, members):
    blocks = 2000 if target == "cuda" else 4
    a, b = (Port(name, tuple_of(*map(np.dtype, members))) for name in "ab")
    larger = pack(*(op("maximum", a.field(at), b.field(at)) for at in range(len(members))))
    combiner = Combiner("larger", larger, pack(*(const(0, member) for member in members)), promised=True)
    build = GraphBuilder()
    x = build.argument("x", np.int32, blocks, 256, **GLOBAL)
    out = build.tensor("out", np.int32, blocks, 3, len(members), **GLOBAL)
    with build.map("gpu_block", b=blocks) as block:
        best = build.tensor("best", a.dtype, 3, storage=storage)
        with build.map("gpu_thread", at=3) as at:
            build.assign(best[at], combiner.identity)
        with build.map("gpu_thread", t=256) as t:
            value = x[block, t]
            build.assign(best[build.bind("key", value % 3, limit=3)], pack(*map(value.astype, members)), combiner)
        with build.map("gpu_thread", at=3) as at:
            for member in range(len(members)):
                build.assign(out[block, at, member], best[at].field(member))
    graph, values = finish(build, out), random(0).integers(0, 127, (blocks, 256), np.int32)
    assert resolutions(graph) == [("atomic",)]
    expected = np.stack([np.where(values % 3 == key, values, 0).max(axis=1) for key in range(3)], axis=1)
    assert_matches(sdflow.compile(graph, target=target)(values), np.stack([expected] * len(members), axis=2))


def sparse_product(schedule):
    """Each thread takes eight stored entries of a CSR matrix."""
    build = GraphBuilder("spmv")
    rows, columns, stored = map(build.symbol, ("rows", "columns", "stored"))
    starts = build.argument("starts", np.int32, rows + 1, facts=IndexFacts(sorted=True), **GLOBAL)
    places = build.argument("places", np.int32, stored, facts=IndexFacts(within=Range.of(columns)), **GLOBAL)
    sizes = {"values": stored, "x": columns, "y": rows}
    values, x, y = (build.argument(name, np.float32, size, **GLOBAL) for name, size in sizes.items())
    digits = [("b", ceil_div(stored, 512)), ("w", 2), ("t", 32), ("e", 8)]
    levels = [
        (kind, *digit) for kind, digit in zip(("gpu_block", "gpu_warp", "gpu_thread", schedule), digits, strict=True)
    ]
    with nest(build, levels, [*splits("p", stored, digits), Search(axis("i", rows), "p", starts.name)]):
        build.assign(y[sym("i")], values[sym("p")] * x[build.bind("j", places[sym("p")])], "add")
    return finish(build)


@on_gpu
@pytest.mark.parametrize("schedule", ["sequential", "unrolled", "vector"])
def test_runs_of_a_searched_index_are_totalled_before_their_atomics(target, schedule):
    graph = sparse_product(schedule)
    assert resolutions(graph) == [("runs", "atomic")]
    assert ("x_loaded" in emit(graph).device_source) == (schedule != "sequential")
    lengths = np.array([0, 0, 3, 700, 0, 1, 1, *[0] * 90, *random(0).integers(0, 9, 100), 0])
    starts, rows = np.concatenate([[0], lengths.cumsum()]).astype(np.int32), np.repeat(np.arange(lengths.size), lengths)
    places = random(1).integers(0, 40, rows.size, np.int32)
    values, x = random(2).random(rows.size, np.float32), random(3).random(40, np.float32)
    y = np.zeros(lengths.size, np.float32)
    sdflow.compile(graph, target=target)(starts, places, values, x, y)
    assert_matches(y, np.bincount(rows, values.astype(np.float64) * x[places], lengths.size), 700)


@on_gpu
def test_temporaries_of_symbolic_size_limit_the_blocks_of_a_launch(target, monkeypatch):
    monkeypatch.setattr(grid, "_SCRATCH_BYTES_A_LAUNCH", 1 << 16)
    build = GraphBuilder()
    m, n = build.symbol("m"), build.symbol("n")
    x, out = build.argument("x", np.int32, m, n, **GLOBAL), build.tensor("out", np.int32, m, n, **GLOBAL)
    with build.map("gpu_thread", i=m) as i:
        row = build.tensor("row", np.int32, n, storage="register")
        with build.map(j=n) as j:
            build.assign(row[n - 1 - j], x[i, j])
        with build.map(j=n) as j:
            build.assign(out[i, j], row[j])
    values = random(0).integers(0, 99, (1500, 21), np.int32)
    assert_matches(sdflow.compile(finish(build, out), target=target)(values), values[:, ::-1])


@on_gpu
def test_teams_leave_a_loop_at_different_trips(target):
    """Each row is halved until its sum is below one. Two warps share a row, and four rows a block."""
    build = GraphBuilder()
    x, trips = build.argument("x", np.float32, 10, 64, **GLOBAL), build.tensor("trips", np.int32, 10, **GLOBAL)
    with build.map("gpu_thread", i=10) as i:
        count = build.register("count", np.int32, 0)
        with build.region("search"), build.while_(True):
            total = build.register("total", np.float32, 0)
            with build.map("gpu_thread", j=64) as j:
                build.assign(total, x[i, 63 - j], "add")
            with build.if_(total < 1):
                build.add(Exit("search"))
            with build.if_(op("isinf", total)):
                build.add(Raise("OverflowError", "the row never shrinks"))
            with build.map("gpu_thread", j=64) as j:
                build.assign(x[i, j], x[i, j] / 2)
            build.assign(count, count + 1)
        build.assign(trips[i], count)
    compiled = sdflow.compile(finish(build, trips), target=target)
    values = np.repeat(np.float32(3) ** np.arange(10, dtype=np.float32), 64).reshape(10, 64)
    assert_matches(compiled(values.copy()), np.floor(np.log2(values.sum(axis=1))).astype(np.int32) + 1)
    values[5, 5] = np.inf
    with pytest.raises(OverflowError, match="never shrinks"):
        compiled(values)


@on_gpu
def test_one_threads_long_sum_stays_accurate(target):
    build = GraphBuilder()
    x, out = build.argument("x", np.float32, build.symbol("n"), **GLOBAL), build.tensor("out", np.float32, 1, **GLOBAL)
    with build.map("gpu_thread", once=1):
        total = build.register("total", np.float32, 0)
        with build.map(i=x.shape[0]) as i:
            build.assign(total, x[i], "add")
        build.assign(out[0], total)
    compiled, values = sdflow.compile(finish(build, out), target=target), np.full(1 << 20, 0.1, np.float32)
    assert_matches(compiled(values), values.sum(dtype=np.float64, keepdims=True))
    values[5] = np.inf
    assert compiled(values) == np.inf


@on_gpu
def test_division_by_a_symbol_is_pythons(target):
    build = GraphBuilder()
    by, start = build.symbol("by"), build.symbol("start", nonnegative=False)
    out = build.tensor("out", np.int64, 64, 2, **GLOBAL)
    with build.map("gpu_thread", i=64) as i:
        build.assign(out[i, 0], (start + i) // by)
        build.assign(out[i, 1], (start + i) % by)
    compiled = sdflow.compile(finish(build, out), target=target)
    assert "Divisor" in compiled.source
    for by in (0, 1, 2, 7, 641, 2**32 + 1, 2**62 + 5):
        for start in (-32, 2**63 - 65, -(2**63) + 1, by - 3):
            expected = [divmod(start + i, by) if by else (0, 0) for i in range(64)]
            assert compiled(by=by, start=start).tolist() == [list(pair) for pair in expected]


@on_gpu
def test_quotients_that_become_halves_are_numpys(target):
    edges = [0, 1e-45, 3e-39, 1e-30, 1, 3, 65504, 1e35, 3e38, np.inf, np.nan]
    sizes = 2.0 ** random(1).integers(-140, 125, 234)
    values = np.float32([*edges, *np.negative(edges), *(random(0).standard_normal(234) * sizes)])
    build = GraphBuilder()
    x, out = build.argument("x", np.float32, 256, **GLOBAL), build.tensor("out", np.float16, 256, 256, **GLOBAL)
    exact = build.argument("exact", np.float32, 256, 256, **GLOBAL)
    same = build.tensor("same", np.float16, 256, 256, **GLOBAL)
    with build.map("gpu_thread", i=256, j=64) as (i, j), build.map("vector", v=4) as v:
        quotient = x[4 * j + v] / x[i]
        build.assign(out[i, 4 * j + v], x[i] / x[4 * j + v])
        build.assign(same[i, 4 * j + v], op("equal", quotient, exact[i, 4 * j + v]))
    compiled = sdflow.compile(finish(build, out, same), target=target)
    with np.errstate(all="ignore"):
        quotients = values / values[:, None]
        (actual, is_same), expected = compiled(values, quotients), quotients.T.astype(np.float16)
    assert (is_same == ~np.isnan(quotients)).all()
    assert "divide_sharing" in compiled.source and "divide_for_float16" in compiled.source
    np.testing.assert_array_equal(actual, expected)
    assert (np.signbit(actual) == np.signbit(expected))[~np.isnan(expected)].all()


@on_gpu
def test_halves_are_added_and_compared_as_in_numpy(target):
    edges = [0, 6e-8, 6e-5, 1, 1.001, 3, 2049, 65504, np.inf, np.nan]
    values = np.float16([*edges, *np.negative(edges), *random(0).standard_normal(44)])
    names = ["add", "subtract", "multiply", "maximum", "minimum"]
    names += ["equal", "not_equal", "less", "less_equal", "greater", "greater_equal"]
    build = GraphBuilder()
    x, out = (
        build.argument("x", np.float16, 64, **GLOBAL),
        build.tensor("out", np.float16, len(names), 64, 64, **GLOBAL),
    )
    with build.map("gpu_thread", i=64, j=64) as (i, j):
        for at, name in enumerate(names):
            build.assign(out[at, i, j], op(name, x[i], x[j]))
    with np.errstate(all="ignore"):
        expected = np.float16([getattr(np, name).outer(values, values) for name in names])
    np.testing.assert_array_equal(sdflow.compile(finish(build, out), target=target)(values), expected)


@on_gpu
@pytest.mark.parametrize(("dtype", "unroll"), [("float16", 4), ("float64", 8), ("int8", 3)])
def test_each_lane_finds_its_first_extreme_across_the_chunks(target, dtype, unroll):
    build, combiner = GraphBuilder(), argmin(np.dtype(dtype))
    x, out = build.argument("x", dtype, 53, 64, **GLOBAL), build.tensor("out", np.int64, 64, **GLOBAL)
    digits = [("k", ceil_div(53, unroll)), ("u", unroll)]
    with level(build, "gpu_thread", c=16) as c:
        best = build.tensor("best", combiner.dtype, 4, storage="register")
        with level(build, "unrolled", v=4) as v:
            build.assign(best[v], combiner.identity)
        with nest(
            build, [("sequential", *digits[0]), ("unrolled", *digits[1]), ("vector", "v", 4)], splits("i", 53, digits)
        ):
            build.assign(best[v], combiner.lifted(x[sym("i"), 4 * c + v], Index(sym("i"))), combiner)
        with level(build, "unrolled", v=4):
            build.assign(out[4 * c + v], best[v].field(1))
    values = random(0).integers(0, 20, (53, 64)).astype(dtype)
    if dtype != "int8":
        values[:, 0] = np.inf
        values[:, 32:][random(1).random((53, 32)) < 0.1] = np.nan
    compiled = sdflow.compile(finish(build, out), target=target)
    assert f"sd::first_extreme<false, {unroll}, 1>" in compiled.source
    assert_matches(compiled(values), values.argmin(axis=0))


@on_gpu
def test_moments_of_misaligned_chunks(target):
    build, combiner = GraphBuilder(), moments(np.dtype(np.float32))
    x, out = build.argument("x", np.float32, 6, 9, 7, **GLOBAL), build.tensor("out", np.float32, 6, **GLOBAL)
    digits = [("k", 3), ("t", 8), ("v", 4)]
    with level(build, "gpu_block", i=6) as i:
        state = build.register("state", combiner.dtype, combiner.identity)
        derived = [*splits("f", 63, digits, i * 63 % 4), Fuse((axis("j", 9), axis("l", 7)), "f")]
        with nest(build, [("gpu_thread", "t", 8), ("unrolled", "k", 3), ("vector", "v", 4)], derived):
            build.assign(state, combiner.lifted(x[i, sym("j"), sym("l")], None), combiner)
        build.assign(out[i], state.field(2) / 63)
    values = random(0).standard_normal((6, 9, 7), np.float32)
    compiled = sdflow.compile(finish(build, out), target=target)
    assert "sd::pairwise" in compiled.source and "sd::load_within<4, 4, true>" in compiled.source
    assert_matches(compiled(values), values.var(axis=(1, 2), dtype=np.float64), 63)


@pytest.mark.parametrize(("rows", "wide"), [(1 << 10, False), (1 << 20, True)])
def test_offsets_are_64_bit_only_where_they_must_be(rows, wide):
    build = GraphBuilder()
    x = build.argument("x", np.uint8, rows, 4096, **GLOBAL)
    with build.map("gpu_block", i=rows) as i, build.map("gpu_thread", j=4096) as j:
        build.assign(x[i, j], 1)
    source = emit(finish(build)).device_source
    assert "const int i =" in source and ("int64_t" in source) == wide


def test_a_grid_past_the_limit_takes_several_launches():
    build = GraphBuilder()
    x = build.argument("x", np.uint8, 1 << 33, **GLOBAL)
    with build.map("gpu_block", i=1 << 33) as i:
        build.assign(x[i], 1)
    module = emit(finish(build))
    assert "first_block += 2147483647" in module.host_source and "const int64_t i" in module.device_source


@pytest.mark.parametrize("arch", [75, 80, 89, 90])
def test_kernels_compile_for_each_architecture(arch):
    pytest.importorskip("cuda.bindings", reason="NVRTC is not installed")
    from sdflow.runtime.build.nvrtc import compile_cuda

    graphs = (Generator(seed).graph() for seed in range(100 * arch, 100 * arch + 12))
    legal = [graph for graph in graphs if not problems(graph) and (arch >= 90 or "gpu_cluster" not in str(graph))]
    for graph in [*legal[:3], sparse_product("vector"), forms.row_reduction((9, 99), "float16", threads=8)]:
        module = emit(graph)
        assert set(compile_cuda(module.device_source, arch).usage) == {kernel.name for kernel in module.kernels}
