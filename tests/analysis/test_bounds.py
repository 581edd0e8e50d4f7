import itertools

import numpy as np
import pytest

import sdflow
from sdflow.analysis import bounds_guards, facts_at, problems
from sdflow.ir import (
    Allocate,
    Axis,
    Binding,
    Break,
    Copy,
    Fuse,
    GraphBuilder,
    IndexFacts,
    Map,
    Raise,
    Split,
    State,
    StateGraph,
    Swap,
    Tasklet,
    Transition,
    op,
    scalar,
)
from sdflow.symbolic import Range, ceil_div, parse_condition, parse_expr, sym

L, M, N = map(sym, "LMN")
i, k, n = map(sym, "ikn")


@pytest.fixture
def build():
    build = GraphBuilder()
    for name in "LMN":
        build.symbol(name)
    return build


def assert_proved(build):
    graph = build.finish()
    assert (problems(graph), bounds_guards(graph)) == ([], [])


def assert_refused(build, text="out of bounds"):
    (problem,) = problems(build.finish())
    assert text in problem.reason


@pytest.mark.parametrize("subscript", ["i", "2*i + j", "i*N + j", "M - 1 - i", "i - j + 2", "min(i, 3)", "5"])
def test_guards_admit_exactly_the_sizes_that_stay_in_bounds(build, subscript):
    a, index = build.argument("a", "float32", L), parse_expr(subscript)
    with build.map(i=M, j=N):
        build.assign(a[index], 1, "add")
    graph = build.finish()
    assert problems(graph) == []
    for values in itertools.product(range(8), range(5), range(5)):
        sizes = dict(zip("LMN", values, strict=True))
        points = itertools.product(range(sizes["M"]), range(sizes["N"]))
        inside = all(0 <= index.evaluate({**sizes, "i": i, "j": j}) < sizes["L"] for i, j in points)
        assert all(guard.condition.holds(sizes) for guard in bounds_guards(graph)) == inside, sizes


def test_a_call_checks_the_guards():
    build = GraphBuilder()
    a, b = (build.argument(name, "float64", build.symbol(size)) for name, size in ("aM", "bN"))
    with build.map(i=N):
        build.assign(b[i], a[2 * i])
    compiled = sdflow.compile(build.finish(b), "interpreter")
    assert compiled(np.arange(5.0), np.zeros(3)).tolist() == [0, 2, 4]
    with pytest.raises(IndexError, match=r"a\[2\*i\]"):
        compiled(np.arange(4.0), np.zeros(3))


def test_an_access_that_always_overruns_is_refused(build):
    a = build.argument("a", "float32", N)
    with build.map(i=N):
        build.assign(a[i + 1], 0)
    assert_refused(build, "a[i + 1] is out of bounds for the shape (N) when N = 1, i = 0.")


def gather(build, index, facts=None, limit=None):
    a, out = build.argument("a", "float32", N), build.argument("out", "float32", M)
    where = build.argument("where", "int32", M, facts=facts or IndexFacts())
    with build.map(i=M):
        build.assign(out[i], a[build.bind("s", index(where[i].astype("int64")), limit)])


def test_an_index_from_data_needs_a_limit_or_a_range(build):
    gather(build, lambda value: value)
    assert_refused(build)


@pytest.mark.parametrize(
    ("index", "facts", "limit"),
    [
        (lambda v: v, None, N),
        (lambda v: v, IndexFacts(Range.of(N)), None),
        (lambda v: v - 1, IndexFacts(Range.of(1, N + 1)), None),
    ],
)
def test_indices_from_data_with_bounds(build, index, facts, limit):
    gather(build, index, facts, limit)
    assert_proved(build)


def test_a_clipped_index_needs_only_an_element(build):
    gather(build, lambda value: op("minimum", op("maximum", value, 0), N - 1))
    (guard,) = bounds_guards(build.finish())
    assert [guard.condition.holds({"M": 3, "N": size}) for size in (0, 1)] == [False, True]


def test_tests_that_were_passed_count(build):
    a = build.argument("a", "float32", N)
    with build.loop(i=M):
        with build.if_((scalar(i) > 0) & (scalar(i) <= N)):
            build.assign(a[i - 1], 0)
        with build.if_(scalar(i) >= N):
            build.add(Break())
        build.assign(a[i], 0)
    with build.if_(scalar(N) < 3):
        build.add(Raise())
    build.assign(a[2], 0)
    assert_proved(build)


@pytest.mark.parametrize("count_first", [False, True])
def test_a_counter_keeps_its_lower_bound_but_not_a_stale_test(build, count_first):
    a = build.argument("a", "float32", N)
    build.bind("k", 0)
    with build.while_(scalar(k) < N):
        build.add(*[Binding("k", scalar(k + 1))] * count_first)
        build.assign(a[k], 0)
        build.add(Binding("k", scalar(k + 1)))
    (assert_refused if count_first else assert_proved)(build)


def test_a_range_is_evaluated_once(build):
    a = build.argument("a", "float32", N)
    build.bind("n", N)
    with build.loop(i=n):
        build.add(Binding("n", scalar(n - 1)))
        build.assign(a[0], 0)
    graph = build.finish()
    assert not facts_at(graph.all(Tasklet)[0]).proves(parse_condition("i <= n"))


def test_a_cycle_of_states(build):
    a = build.argument("a", "float32", N)
    build.assign(a[k], 0)
    start, head, work = State(), State(), State.of(build.statements)
    build.statements.clear()
    graph = build.finish()
    transitions = (
        Transition(start, head, None, (Binding("k", scalar(0)),)),
        Transition(head, work, scalar(k) < N),
        Transition(work, head, None, (Binding("k", scalar(k + 2)),)),
    )
    graph.body = StateGraph((start, head, work), transitions)
    assert (problems(graph), bounds_guards(graph)) == ([], [])


def test_sizes_follow_allocations_and_swaps(build):
    x = build.argument("x", "float32", N)
    a, b = (build.tensor(name, "float32", sym(f"{name}_size"), resizable=True) for name in "ab")
    build.add(Allocate("a", (N,)))
    build.call(Copy(), x=x, out=a)
    with build.loop(t=M):
        build.add(Allocate("b", a.shape))
        with build.map(i=N):
            build.assign(b[i], a[i] + x[i])
        build.add(Swap("a", "b"))
    build.call(Copy(), x=a, out=x)
    assert_proved(build)


def test_shapes_and_steps_become_guards(build):
    a, b = build.argument("a", "float32", M), build.argument("b", "float32", N)
    build.call(Copy(), x=a, out=b)
    with build.map(i=Range.of(0, M, L)):
        build.assign(a[i], 0)
    guards = bounds_guards(build.finish())
    assert {guard.error for guard in guards} == {"ValueError"}
    sizes = [dict(zip("LMN", values, strict=True)) for values in ((1, 2, 2), (0, 2, 2), (1, 2, 3), (1, 0, 1))]
    assert [all(guard.condition.holds(values) for guard in guards) for values in sizes] == [True, False, False, False]


def test_long_runs_of_bindings_are_proved(build):
    a, where = build.argument("a", "float32", N), build.argument("where", "int64", N)
    index = build.bind("s", L, limit=N)
    for _ in range(80):
        index = build.bind("s", where[index], limit=N)
    with build.map(i=(index + 1) // 2):
        build.assign(a[2 * i + 1], 0)
    assert_proved(build)


def test_a_reshape_under_splits_by_a_symbol_is_proved(build):
    a = build.argument("a", "float32", M * N, L)
    tiles, groups = ceil_div(N * L, M + 1), ceil_div(ceil_div(N * L, M + 1), M + 1)
    derived = (
        Fuse((Axis("i", Range.of(M)), Axis("g", Range.of(groups))), "f"),
        Split(Axis("o", Range.of(tiles)), "g", "t", M + 1),
        Split(Axis("k", Range.of(N * L)), "o", "u", M + 1),
    )
    params = (Axis("f", Range.of(M * groups)), Axis("t", Range.of(M + 1)), Axis("u", Range.of(M + 1)))
    with build.inside(Map(params, derived)):
        build.assign(a[i * N + k // L, k % L], 1, "add")
    assert_proved(build)
