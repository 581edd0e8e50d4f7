import pytest

from sdflow.analysis import (
    accesses,
    carried_dependence,
    collides,
    colliding_maps,
    conflict,
    footprint,
    race,
    schedule_of,
)
from sdflow.analysis.updates import Scatter, scatter_of
from sdflow.ir import (
    Axis,
    Binding,
    Break,
    Combiner,
    Fuse,
    GraphBuilder,
    IndexFacts,
    Loop,
    Map,
    Port,
    Search,
    Split,
    State,
    op,
    scalar,
)
from sdflow.ir.dtypes import FLOAT32
from sdflow.symbolic import Range, ceil_div, parse_exprs, parse_subset, sym
from tests.witnesses import assert_witness_holds

K, M, N = map(sym, "KMN")
i, j, s = map(sym, "ijs")


@pytest.fixture
def build():
    build = GraphBuilder()
    for name in "KMN":
        build.symbol(name)
    return build


def outermost(build):
    graph = build.finish()
    return graph, graph.body.statements()[0]


def last_step(scope):
    return scope.all(State)[-1].steps()[-1]


def copying(build, written, read):
    a = build.argument("a", "float32", *[K * M * N * 4] * len(parse_exprs(written)))
    with build.map(i=M, j=N, k=K):
        build.assign(a[parse_exprs(written)], a[parse_exprs(read)])
    return outermost(build)


@pytest.mark.parametrize(
    ("written", "read"),
    [
        ("(i*N + j)*K + k",) * 2,
        ("(k*N + j)*M + i",) * 2,
        ("i*(N + 2) + j + 1, k",) * 2,
        ("(i*N + j) // M, (i*N + j) % M, k",) * 2,
        ("2*i, j, k", "2*i + 1, j, k"),
        ("i + M, j, k", "M - 1 - i, k, j"),
        ("2*i*N + j, k", "2*i*N + N + j, k"),
    ],
)
def test_reshaped_and_interleaved_accesses_do_not_race(build, written, read):
    assert race(copying(build, written, read)[1]) is None


@pytest.mark.parametrize(
    ("written", "read"),
    [
        ("i*M + j, k",) * 2,
        ("i, j, k", "j, i, k"),
        ("i*N + j, k", "i*N + j + 1, k"),
        ("i, j // K, k",) * 2,
        ("i + j, k",) * 2,
    ],
)
def test_races_have_true_witnesses(build, written, read):
    graph, scope = copying(build, written, read)
    assert_witness_holds(graph, race(scope))


@pytest.mark.parametrize(
    ("subscripts", "safe"),
    [
        ("f // (N*K), f // K % N, f % K", True),
        ("f // (N*K), f % (N*K) // K, f % K", True),
        ("f // 20, f // 5 % 4, f % 5", True),
        ("f // (N*K), f // N % N, f % K", False),
    ],
)
def test_unravelled_indices(build, subscripts, safe):
    a = build.argument("a", "float32", M, N, K)
    with build.map(f=M * N * K):
        build.assign(a[parse_exprs(subscripts)], 1)
    assert (race(outermost(build)[1]) is None) == safe


def test_a_witness_is_as_small_as_can_be(build):
    a = build.argument("a", "float32", N)
    with build.loop(i=Range.of(1, N)):
        build.assign(a[i], a[i - 1])
    refusal = carried_dependence(outermost(build)[1])
    assert str(refusal.witness) == "With N = 3, iteration i = 2 reads a[1], which iteration i = 1 writes."


def tiled(build, body):
    """A flattened M x N grid in shifted tiles of K."""
    split = Split(Axis("f", Range.of(M * N)), "o", "t", K, sym("M") % 4)
    fuse = Fuse((Axis("i", Range.of(M)), Axis("j", Range.of(N))), "f")
    with build.map(o=ceil_div(M * N + 3, K)), build.inside(Map((Axis("t", Range.of(K)),), (split, fuse))):
        body()
    return outermost(build)


def test_derived_indices_are_one_to_one_with_symbolic_factors(build):
    a = build.argument("a", "float32", 2 * M, N)
    _, outer = tiled(build, lambda: build.assign(a[i, j], a[i, j] + a[i + M, 0]))
    assert race(outer) is None
    assert race(outer.inner_maps()[0]) is None


def test_a_race_through_derived_indices(build):
    a = build.argument("a", "float32", M)
    graph, outer = tiled(build, lambda: build.assign(a[i], 1))
    assert_witness_holds(graph, race(outer))


def test_sibling_nests_share_a_tile(build):
    a = build.argument("a", "float32", N)
    with build.map(o=ceil_div(N, K)):
        for index, inner in ("it", "ju"):
            with build.inside(Map((Axis(inner, Range.of(K)),), (Split(Axis(index, Range.of(N)), "o", inner, K),))):
                build.assign(a[sym(index)], a[sym(index)] + 1)
    outer = outermost(build)[1]
    assert race(outer) is None
    assert footprint(outer, "a") == parse_subset("0:N")
    assert footprint(outer.inner_maps()[0], "a", "write") == parse_subset("K*o:K*o + K")


def test_the_footprint_of_a_stencil(build):
    a, b = (build.argument(name, "float32", M, N) for name in "ab")
    with build.map(i=Range.of(1, M - 1)), build.map(j=Range.of(N - 1, 0, -1)):
        build.assign(b[i, j], a[i - 1, j] + a[i + 1, j - 1])
    outer = outermost(build)[1]
    assert footprint(outer, "a") == parse_subset("0:M, 0:N")
    assert footprint(outer.inner_maps()[0], "a") == parse_subset("i - 1:i + 2, 0:N")
    assert footprint(outer, "a", "write").size == 0


@pytest.mark.parametrize("distinct", [True, False])
def test_a_scatter_needs_distinct_indices(build, distinct):
    a, where = build.argument("a", "float32", N), build.argument("w", "int32", M, facts=IndexFacts(distinct=distinct))
    with build.map(i=M):
        build.assign(a[build.bind("s", where[i], limit=N)], 1)
    refusal = race(outermost(build)[1])
    assert refusal is None if distinct else "sdflow.distinct" in refusal.remedy


def test_distinct_indices_say_nothing_of_one_that_is_read_twice(build):
    a, where = build.argument("a", "float32", N), build.argument("w", "int32", M, facts=IndexFacts(distinct=True))
    with build.map(i=M):
        build.assign(a[build.bind("s", where[i // 2], limit=N)], 1)
    assert race(outermost(build)[1]).witness.second.iteration["i"] == 1


def test_a_bound_symbol_is_fresh_in_each_iteration(build):
    a, shift = build.argument("a", "float32", N), build.argument("shift", "int64", M)
    with build.map(i=M):
        build.assign(a[i + build.bind("s", shift[i])], 1)
    assert race(outermost(build)[1]) is not None


def test_a_reassigned_symbol_is_fresh_at_each_access(build):
    a = build.argument("a", "float32", N + 1)
    with build.map(i=N):
        build.bind("s", i)
        build.assign(a[s], 1)
        build.add(Binding("s", scalar(s + 1)))
        build.assign(a[s], 2)
    assert race(outermost(build)[1]) is not None


@pytest.mark.parametrize("ordered", [True, False])
def test_sorted_offsets_make_segments_disjoint(build, ordered):
    a = build.argument("a", "float32", N)
    offsets = build.argument("pos", "int32", M + 1, facts=IndexFacts(Range.of(N + 1), sorted=ordered))
    with build.map(i=M), build.map(p=Range(build.bind("lo", offsets[i]), build.bind("hi", offsets[i + 1]))) as p:
        build.assign(a[p], 0)
    assert (race(outermost(build)[1]) is None) == ordered


LAWLESS = Combiner("subtract", Port("a", FLOAT32) - Port("b", FLOAT32))


@pytest.mark.parametrize(
    ("first", "second", "safe"),
    [("add", "add", True), ("add", "maximum", False), ("add", None, False), (LAWLESS, LAWLESS, False)],
)
def test_only_updates_with_one_reorderable_combiner_commute(build, first, second, safe):
    a = build.argument("a", "float32", N + 1)
    with build.map(i=N):
        build.assign(a[i], 1, first)
        build.assign(a[i + 1], 1, second)
    graph, scope = outermost(build)
    if safe:
        assert race(scope) is None
        assert all(collides(update, scope) for update in scope.body.statements())
    else:
        assert_witness_holds(graph, race(scope))


def test_sibling_scopes_do_not_share_an_index_by_its_name(build):
    a = build.argument("a", "float32", N + 1)
    for offset in (0, 1):
        with build.map(i=N):
            build.assign(a[i + offset], 1)
    first, second = (last_step(scope) for scope in build.finish().all(Map))
    assert conflict(accesses(first), accesses(second)).witness.element == (1,)


def test_a_branch_separates_iterations(build):
    a = build.argument("a", "float32")
    with build.map(i=N), build.if_(op("equal", i, 0)):
        build.assign(a[()], 1)
    assert race(outermost(build)[1]) is None


def test_loops_that_jump_or_count_stay_sequential(build):
    a = build.argument("a", "float32", N)
    with build.loop(i=N), build.if_(a[i] > 0):
        build.add(Break())
    build.bind("s", 0)
    with build.loop(i=N):
        build.add(Binding("s", scalar(s + 1)))
    with build.while_(a[0] > 0):
        build.assign(a[0], a[0] - 1)
    jumping, counting, waiting = build.finish().all(Loop)
    assert "ends it early" in carried_dependence(jumping).reason
    assert "s is carried" in carried_dependence(counting).reason
    assert carried_dependence(counting, ignoring=["s"]) is None
    assert "while" in carried_dependence(waiting).reason


@pytest.mark.parametrize(
    ("target", "colliding", "scatter"),
    [("j", "i", Scatter.NONE), ("0", "ij", Scatter.NONE), ("i + j", "i", Scatter.ANYWHERE)],
)
def test_the_maps_that_collide_on_an_update(build, target, colliding, scatter):
    a = build.argument("a", "float32", M + N)
    with build.map("cpu_thread", i=M), build.map("vector", j=N):
        build.assign(a[parse_exprs(target)], 1, "add")
    update = last_step(outermost(build)[1])
    maps = colliding_maps(update)
    assert "".join(scope.params[0].name for scope in maps) == colliding
    assert scatter_of(update, maps[0]) == scatter


def test_rows_found_by_search_are_reduced_in_segments(build):
    a, offsets = build.argument("a", "float32", M), build.argument("pos", "int32", M + 1, facts=IndexFacts(sorted=True))
    with build.inside(Map((Axis("p", Range.of(N)),), (Search(Axis("i", Range.of(M)), "p", offsets.name),))):
        build.assign(a[i], 1, "add")
    update = last_step(outermost(build)[1])
    assert scatter_of(update, colliding_maps(update)[0]) == Scatter.SORTED


@pytest.mark.parametrize(("storage", "expected"), [("host", "cpu_thread"), ("gpu_global", "gpu_thread")])
def test_unset_schedules_are_inferred(build, storage, expected):
    a = build.argument("a", "float32", M, N, storage=storage)
    with build.map(), build.map(i=M), build.map(j=N):
        build.assign(a[i, j], 0)
    assert [schedule_of(scope) for scope in build.finish().all(Map)] == ["sequential", expected, "sequential"]
