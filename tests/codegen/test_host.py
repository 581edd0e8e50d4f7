"""Control flow, memory, errors and threads in the host function."""

import numpy as np
import pytest

import sdflow
from sdflow.ir import (
    Allocate,
    Assign,
    Axis,
    Binding,
    Break,
    Continue,
    Exit,
    GraphBuilder,
    IndexFacts,
    Map,
    Memlet,
    Raise,
    Schedule,
    Search,
    State,
    StateGraph,
    Swap,
    Transition,
    combiner,
    op,
    scalar,
)
from sdflow.symbolic import ONE, Range, sym
from tests.support import assert_matches

F32 = np.dtype(np.float32)


def native(graph):
    return sdflow.compile(graph, target="cpu")


def assert_like_interpreter(graph, *arguments, **symbols):
    expected = sdflow.compile(graph, target="interpreter")(*arguments, **symbols)
    assert_matches(native(graph)(*arguments, **symbols), expected)


def test_loops_jumps_and_floor_division():
    build = GraphBuilder()
    n, d = build.symbol("n"), build.symbol("d", nonnegative=False)
    x, total = build.argument("x", "int64", n), build.tensor("total", "int64")
    build.assign(total[()], 0)
    stop = build.bind("stop", n)
    with build.region("search"), build.loop(i=Range.of(stop - 1, -1, -1)) as i:
        build.add(Binding(str(stop), scalar(stop - 1)))
        value = x[build.bind("j", i, n)]
        with build.if_(value % 3 < 1):
            build.add(Continue())
        with build.while_(total[()] < 1000):
            build.assign(total[()], total[()] + value + (i - 7) // d + (i - 7) % d + (i - 9) // 4 + (i - 9) % 3)
            with build.if_(total[()] % 2 < 1):
                build.add(Break())
            build.assign(total[()], total[()] + 21)
        with build.if_(value > 27):
            build.add(Exit("search"))
    graph = build.finish(total)
    for d in (-3, 0, 5):
        assert_like_interpreter(graph, np.arange(30)[::-1].copy(), d=d)


def test_states_that_cycle():
    build = GraphBuilder()
    steps = build.tensor("steps", "int64")
    graph = build.finish(steps)
    start, trip = (State.of([Assign(Memlet.of(steps[()]), value)]) for value in (scalar(0), steps[()] + 1))
    k, test = sym("k"), State()
    transitions = (
        Transition(start, test, None, (Binding("k", scalar(27)),)),
        Transition(test, trip, op("equal", k % 2, 0), (Binding("k", scalar(k // 2)),)),
        Transition(test, trip, scalar(k) > 1, (Binding("k", scalar(3 * k + 1)),)),
        Transition(trip, test),
    )
    graph.body = StateGraph((start, test, trip), transitions)
    assert native(graph)() == 111


def test_arrays_that_grow_and_swap():
    build = GraphBuilder()
    old, new = (build.tensor(name, "float64", sym(f"{name}_n"), resizable=True) for name in ("old", "new"))
    build.add(Allocate(old.name, (ONE,)))
    build.assign(old[0], 1)
    with build.loop(t=5):
        build.add(Allocate(new.name, (2 * old.shape[0],)))
        with build.map(i=old.shape[0]) as i:
            build.assign(new[2 * i], old[i])
            build.assign(new[2 * i + 1], old[i] + 1)
        build.add(Swap(old.name, new.name))
    assert_matches(native(build.finish(old))(), 1.0 + np.bitwise_count(np.arange(32)))


@pytest.mark.parametrize("schedule", ["sequential", "cpu_thread", "vector"])
def test_checked_indices(schedule):
    build = GraphBuilder()
    n, m = build.symbol("n"), build.symbol("m")
    x, where, y = build.argument("x", "float32", m), build.argument("where", "int32", n), build.tensor("y", F32, n)
    with build.map(schedule, i=n) as i:
        build.assign(y[i], x[build.bind("j", where[i], m)] * 2)
    gather, x = native(build.finish(y)), np.arange(5, dtype=F32)
    where = np.arange(100_003, dtype=np.int32) % 10 - 5
    assert_matches(gather(x, where), x[where] * 2)
    for bad in (5, -6):
        where[-2] = bad
        with pytest.raises(IndexError, match=f"index {bad} is out of bounds .* size 5"):
            gather(x, where)


def test_an_error_in_a_thread_with_scratch_memory():
    build = GraphBuilder()
    n = build.symbol("n")
    x, y = build.argument("x", "float64", n, n), build.tensor("y", "float64", n)
    with build.map("cpu_thread", i=n) as i:
        row = build.tensor("row", "float64", n)
        with build.map(j=n) as j:
            build.assign(row[j], x[i, n - 1 - j])
        with build.if_(row[0] < 0):
            build.add(Raise("ValueError", 'a "negative" */ value\n'))
        build.assign(y[i], row[i])
    compiled, x = native(build.finish(y)), np.random.default_rng(0).random((200, 200))
    assert_matches(compiled(x), np.diag(x[:, ::-1]))
    x[150, -1] = -1
    with pytest.raises(ValueError, match="negative"):
        compiled(x)


@pytest.mark.parametrize("flags", ["", "-fno-openmp"])
def test_colliding_updates(flags, monkeypatch):
    """A scalar, a tuple, a small table on private copies, and a large one by atomics."""
    monkeypatch.setenv("SDFLOW_CXXFLAGS", flags)
    build, best = GraphBuilder(), combiner.argmax(F32)
    n = build.symbol("n", 300_000)
    x, keys = build.argument("x", F32, n), build.argument("keys", "int64", n)
    few, many = build.argument("few", "int64", 7), build.argument("many", "complex128", 200_000)
    total, place = build.tensor("total", F32), build.tensor("place", "int64")
    top = build.register("top", best.dtype, best.identity)
    build.assign(total[()], 5)
    with build.map("cpu_thread", i=n) as i:
        key = build.bind("key", keys[i], 200_000)
        build.assign(total[()], x[i], "add")
        build.assign(top, best.lifted(x[i], scalar(i)), best)
        build.assign(few[key % 7], 1, "add")
        build.assign(many[key], 1j, "add")
    build.assign(place[()], best.finished(top))
    compiled, rng = native(build.finish(total, place)), np.random.default_rng(0)
    x, keys = rng.integers(0, 1000, 300_000).astype(F32) / 7, rng.integers(0, 9, 300_000)
    few, many = np.zeros(7, np.int64), np.zeros(200_000, complex)
    assert_matches(compiled(x, keys, few, many), (x.sum(dtype=float) + 5, x.argmax()), len(x))
    assert_matches((few, many), (np.bincount(keys % 7), 1j * np.bincount(keys, minlength=200_000)))
    assert compiled.source.count("atomically") == 1
    assert len({float(compiled(x, keys, few, many)[0]) for _ in range(10)}) == 1


@pytest.mark.parametrize("schedule", ["sequential", "cpu_thread", "vector"])
def test_long_sums_do_not_drift(schedule):
    build = GraphBuilder()
    x, total = build.argument("x", F32, build.symbol("n")), build.tensor("total", F32)
    build.assign(total[()], 0)
    with build.map(schedule, i=x.shape[0]) as i:
        build.assign(total[()], x[i], "add")
    compiled, x = native(build.finish(total)), np.full(2**22 + 3, 0.1, F32)
    assert compiled(x) == pytest.approx(x.sum(dtype=float), rel=1e-6)
    x[77] = np.inf
    assert compiled(x) == np.inf


def test_an_update_that_never_runs_touches_nothing():
    build = GraphBuilder()
    n, k = build.symbol("n"), build.symbol("k")
    x, y = build.argument("x", "float64", n), build.argument("y", "float64", 1)
    with build.map("cpu_thread", i=n) as i, build.if_(scalar(k) < 1):
        build.assign(y[k], x[i], "add")
    compiled, y = native(build.finish()), np.zeros(1)
    compiled(np.ones(50_000), y, k=2**44)
    compiled(np.ones(50_000), y, k=0)
    assert y[0] == 50_000


@pytest.mark.parametrize("schedule", ["sequential", "cpu_thread"])
def test_positions_find_their_rows(schedule):
    lengths = np.tile([0, 0, 5, 1, 0, 0, 0, 6700, 3, 0, 130, 0], 5)
    lengths = np.concatenate([lengths, np.arange(70_000) % 3])  # Too many rows for a copy in each thread.
    offsets, rows = np.cumsum([0, *lengths]), len(lengths)
    build = GraphBuilder()
    pos = build.argument("pos", "int64", rows + 1, facts=IndexFacts(sorted=True))
    y = build.argument("y", "int64", rows)
    search = Search(Axis("row", Range.of(rows)), "p", pos.name)
    with build.inside(Map((Axis("p", Range.of(offsets[-1] + 3)),), (search,), schedule=Schedule(schedule))):
        build.assign(y[sym("row")], 1, "add")
    counts = np.zeros(rows, np.int64)
    compiled = native(build.finish())
    compiled(offsets, counts)
    assert ("y_run" in compiled.source) == (schedule == "cpu_thread")
    assert_matches(counts, lengths)
