"""What the pipeline makes of loops, masks and periodic neighbours."""

import numpy as np
import pytest

import sdflow
from sdflow.analysis.cost.sizes import estimate
from sdflow.ir import Branch, Loop, Map, Region
from sdflow.ir.library import Nonzero
from sdflow.symbolic import at_least, sym
from sdflow.transformations import (
    CopyInLayout,
    GpuOffload,
    OpenScope,
    PromoteElements,
    SetSchedule,
    SinkLoop,
    SweepMask,
    UnbindSymbols,
)
from sdflow.transformations.auto.pipeline import prepare
from sdflow.transformations.maps.unwrap import remainders
from tests.support import assert_like_numpy
from tests.transformations.kernels import assert_refused, histogram, keeping_results, top
from tests.transformations.preparing import check, outline, prepared, temporaries

SQUARE, VECTOR = (300, 300), (300,)


def along_rows(x):
    for j in range(1, x.shape[1]):
        weight = 1 / j
        x[:, j] += weight * np.sin(x[:, j - 1])


def down_columns(x):
    for i in range(1, x.shape[0]):
        x[i] += np.sin(x[i - 1])


def by_outer_products(a, b, c):
    for k in range(a.shape[1]):
        c += np.outer(a[:, k], b[k])


def by_taps(x, taps):
    y = np.zeros((len(x) - 2, len(x) - 2))
    for i in range(3):
        for j in range(3):
            y += taps[i + j] * x[i : i + len(y), j : j + len(y)]
    return y


def substitution(lower, x):
    for i in range(len(x)):
        for k in range(i):
            x[i] -= lower[i, k] * x[k] / 8


def action_and_reaction(x, force):
    for i in range(len(x)):
        for j in range(i):
            force[i] += x[j] - x[i]
            force[j] -= x[j] - x[i]


def two_components(x, y):
    for i in range(len(x)):
        for j in range(len(x)):
            if i == j:
                continue
            y[i, 0] += x[i, j]
            y[i, 1] -= x[j, i]


def tally(x):
    counts = np.zeros(10, np.int64)
    for row in x:
        for value in row:
            counts[int(10 * value)] += 1
    return counts


@pytest.mark.parametrize(
    ("function", "shapes", "target", "maps", "outer_loops"),
    [
        (along_rows, [SQUARE], "cpu", "1", 0),
        (down_columns, [SQUARE], "cpu", "1", 1),
        (down_columns, [SQUARE], "emulator", "1", 0),
        (by_outer_products, [(300, 10), (10, 300), SQUARE], "cpu", "2(1)", 0),
        (substitution, [SQUARE, VECTOR], "cpu", "0(1)", 1),
        (action_and_reaction, [VECTOR] * 2, "cpu", "0(1)", 1),
        (two_components, [SQUARE] * 2, "cpu", "1(1)", 0),
        (tally, [SQUARE], "cpu", "1 2", 0),
    ],
)
def test_loops_give_up_their_parallel_work(function, shapes, target, maps, outer_loops):
    graph = prepared(function, *shapes, target=target)
    assert (outline(graph), sum(isinstance(step, Loop) for step in graph.body.statements())) == (maps, outer_loops)
    check(graph, function, shapes)


def test_a_filter_written_tap_by_tap_is_one_pass():
    graph = prepared(by_taps, (9, 9), (5,), exact=True)
    assert (outline(graph), temporaries(graph)) == ("2(2)", [])
    check(graph, by_taps, [(9, 9), (5,)], exact=True)


def traced(function, *shapes):
    return sdflow.program(function).to_graph(*map(np.ones, shapes))


def diagonal_neighbour(x):
    for i in range(1, x.shape[0]):
        x[i, 1:] = x[i - 1, :-1]


def triangle(x):
    for i in range(1, x.shape[0]):
        x[i, :i] = x[i - 1, :i]


@pytest.mark.parametrize(("function", "reason"), [(diagonal_neighbour, "race on x"), (triangle, "depends on i")])
def test_a_loop_stays_outside_a_map_whose_iterations_it_ties(function, reason):
    graph = traced(function, SQUARE)
    assert_refused(SinkLoop(), graph, graph.all(Loop)[0], reason)


def reaches_its_total(x):
    for k in range(len(x)):
        x[2] += x[k]


def reaches_it_where_the_test_fails(x):
    for k in range(len(x)):
        if len(x) < 4:
            x[2] += 1
        else:
            x[k] *= 2


def returns_early(x, y):
    y[2] = 0
    for k in range(len(x)):
        y[2] += x[k]
        if x[k] > 0.5:
            return
    y[1] = 0


@pytest.mark.parametrize(
    ("function", "reason"),
    [(reaches_its_total, "stand apart"), (reaches_it_where_the_test_fails, "stand apart"), (returns_early, "skip")],
)
def test_an_element_stays_in_memory_if_anything_could_miss_it_there(function, reason):
    graph = traced(function, *[VECTOR] * function.__code__.co_argcount)
    graph.assume(*(at_least(sym(name), 3) for name in graph.symbols))
    assert_refused(PromoteElements(), graph, graph.all(Loop)[0], reason)


def clamp(value):
    if value < 0.2:
        return 0.2
    value *= 2
    if value > 1.5:
        return 1.5
    return value


def sometimes(value):
    if value > 0.3:
        value -= 0.3
        if value > 0.3:
            return value
    return -value


@pytest.mark.parametrize(("helper", "regions"), [(clamp, 0), (sometimes, 1)])
def test_early_returns_become_arms_where_nothing_has_to_be_repeated(helper, regions):
    def each(x):
        for i in range(len(x)):
            x[i] = helper(x[i])

    graph = traced(each, VECTOR)
    OpenScope().apply_everywhere(graph)
    assert (len(graph.all(Region)), len(graph.all(Branch))) == (regions, 2)
    assert_like_numpy(sdflow.compile(graph, "interpreter"), each, lambda rng: [rng.random(40)])


def mean_of_some(x):
    chosen = x[x > 0.1]
    return chosen.mean()


def first_of_some(x):
    chosen = x[x > 0.1]
    return (chosen * np.arange(len(chosen))).sum()


@pytest.mark.parametrize("shape", [VECTOR, (30, 20)])
@pytest.mark.parametrize(("function", "is_swept"), [(mean_of_some, True), (first_of_some, False)])
def test_a_selection_is_packed_only_if_its_order_matters(function, is_swept, shape):
    graph = prepared(function, shape)
    assert any(record.transformation == "SweepMask" for record in graph.history) == is_swept
    check(graph, function, [shape])


def test_a_mask_that_has_changed_is_not_swept():
    def mark(mask, x):
        (where,) = np.nonzero(mask)
        mask[:] = False
        x[where] = 0

    graph = sdflow.program(mark).to_graph(np.ones(5, bool), np.ones(5))
    assert_refused(SweepMask(), graph, graph.all(Nonzero)[0], "changed|order")


def periodic(x):
    return np.roll(x, 1, 1) + np.roll(x, -2, 1) + np.roll(x, 1, 0)


@pytest.mark.parametrize("exact", [True, False])
def test_rolled_arrays_are_read_in_place_and_rows_do_not_wrap(exact):
    graph = prepared(periodic, (5, 12), exact=exact)
    assert temporaries(graph) == []
    inside = max(graph.all(Map), key=lambda node: estimate([node.params[-1].length], node))
    assert remainders(inside) == []
    for shape in [(5, 12)] if exact else [(1, 1), (2, 2), (4, 7), (3, 0)]:
        check(graph, periodic, [shape], exact=True)


def orbit(p, v):
    apart = p[None] - p[:, None]
    apart -= np.rint(apart)
    v += (apart / ((apart * apart).sum(axis=2) + 0.1)[:, :, None]).sum(axis=1)
    p += v


def test_updates_in_place_do_not_force_a_table_of_all_pairs():
    graph = prepared(orbit, (30, 3), (30, 3), exact=True)
    assert temporaries(graph) == []
    check(graph, orbit, [(30, 3)] * 2, exact=True)


def test_an_array_that_was_never_set_may_be_copied():
    def alternate(x):
        spare = np.empty_like(x)
        for _ in range(3):
            spare[:] = x + 1
            x, spare = spare, x
        return x + np.empty_like(x).copy().size

    graph = prepare(traced(alternate, VECTOR))
    check(graph, alternate, [VECTOR])


def both_products(a, x, y, z):
    for i in range(len(a)):
        y[i] = 0
        for j in range(len(x)):
            y[i] += a[i, j] * x[j]
            z[j] += a[i, j] * x[i]


def many_short_loops(x, y):
    for i in range(x.shape[0]):
        for j in range(x.shape[1]):
            for step in range(3):
                for k in range(x.shape[2]):
                    for again in range(2):
                        y[i, j, k] = np.sin(y[i, j, k] @ x[i, j, k]) + step * again


@pytest.mark.parametrize("target", ["cpu", "emulator"])
@pytest.mark.parametrize(
    ("function", "shapes"), [(both_products, [SQUARE, *[VECTOR] * 3]), (many_short_loops, [(5, 6, 7, 4, 4)] * 2)]
)
def test_no_loop_is_left_outside_the_maps(function, shapes, target):
    graph = prepared(function, *shapes, target=target, exact=function is many_short_loops)
    assert all(loop.enclosing(Map) for loop in graph.all(Loop))
    check(graph, function, shapes, exact=function is many_short_loops)


def band_means(x, y):
    means = np.empty(len(x))
    for band in range(len(x)):
        means[band] = y[x >= x[band]].mean()
    return means


@pytest.mark.parametrize("target", ["cpu", "emulator"])
def test_a_mean_under_a_mask_is_one_sweep(target):
    graph = prepared(band_means, VECTOR, VECTOR, target=target, exact=True)
    assert (outline(graph), temporaries(graph), graph.all(Loop)) == ("1(1)", [], [])
    check(prepared(band_means, (9,), (9,), target=target, exact=True), band_means, [(9,), (9,)], exact=True)


def test_a_symbol_stays_while_a_range_uses_it():
    def head(x):
        count = int((x > 0.5).sum())
        return x[:count].sum() / count

    graph = traced(head, VECTOR)
    assert_refused(UnbindSymbols(), graph, graph, "no symbol")


def up_and_down(x):
    partial = np.empty_like(x)
    partial[:, 0] = x[:, 0]
    for j in range(1, x.shape[1]):
        partial[:, j] = x[:, j] + partial[:, j - 1] / 2
    for j in range(x.shape[1] - 2, -1, -1):
        x[:, j] = partial[:, j] + x[:, j + 1] / 2


def test_threads_that_walk_along_rows_get_them_transposed():
    graph = prepared(up_and_down, (20_000, 100), target="emulator")
    for loop in graph.all(Loop):
        assert all(loop.tensor(name).layout[0] == 1 for name in loop.uses.tensors)
    check(graph, up_and_down, [(20_000, 100)])


def test_only_an_outermost_map_gets_a_copy_in_another_layout():
    graph = prepared(two_components, SQUARE, SQUARE)
    assert_refused(CopyInLayout(), graph, graph.all(Map)[1], "outermost")


def test_a_copy_in_another_layout_is_made_where_the_tensor_is():
    with keeping_results(histogram()) as graph:
        GpuOffload().apply(graph)
        SetSchedule("sequential").apply(graph, top(graph))
        CopyInLayout().apply(graph, top(graph))
    assert graph.all(Map)[0].schedule == "gpu_thread"
