import numpy as np
import pytest

import sdflow
from sdflow.ir import Device, GraphBuilder, Loop, Schedule, Swap
from sdflow.symbolic import Range
from sdflow.transformations import OverlapTiles, UnrollSwaps, optimize
from tests.support import NATIVE_TARGETS, assert_matches
from tests.transformations.kernels import assert_refused, fill, keeping_results

SIZES = [{"M": m, "N": n, "T": t} for m, n, t in [(7, 9, 5), (6, 5, 1), (4, 4, 0), (2, 6, 2)]]


def begin(*names, hints=(None, None, None)):
    build = GraphBuilder("steps")
    m, n, trips = (build.symbol(name, hint) for name, hint in zip("MNT", hints, strict=True))
    return build, m, n, trips, *(build.argument(name, "float64", m, n) for name in names)


def jacobi(hints=(None, None, None)):
    build, m, n, trips, a, b = begin("a", "b", hints=hints)
    with build.loop(t=trips):
        for old, new in ((a, b), (b, a)):
            with build.map(i=Range.of(1, m - 1), j=Range.of(1, n - 1)) as (i, j):
                build.assign(new[i, j], 0.25 * (old[i - 1, j] + old[i + 1, j] + old[i, j - 1] + old[i, j + 1]))
    return build.finish()


def through_a_temporary():
    build, m, n, trips, u, source = begin("u", "source")
    with build.loop(t=Range.of(2 * trips, 0, -2)) as t:
        new = build.tensor("new", "float64", m - 2, n - 1)
        with build.map(i=m - 2, j=n - 1) as (i, j):
            slope = build.register("slope", "float64", u[i + 2, j + 1] - u[i, j])
            build.assign(new[i, j], 0.1 * slope * slope / (1 + slope * slope) + source[m - 1 - i, j] * t)
        with build.map(j=n - 1, i=m - 2) as (j, i):
            build.assign(u[i + 1, j], new[i, j])
    return build.finish()


def staggered_with_an_edge():
    build, m, n, trips, e, h = begin("e", "h")
    with build.loop(t=trips):
        with build.map(j=n) as j:
            build.assign(e[m - 1, j], 0.5 * e[m - 2, j])
        with build.map(i=Range.of(1, m), j=n) as (i, j):
            build.assign(e[i, j], e[i, j] - 0.5 * (h[i, j] - h[i - 1, j]))
        with build.map(i=m - 1, j=n - 1) as (i, j):
            build.assign(h[i, j], h[i, j] - 0.7 * (e[i + 1, j] - e[i, j + 1]))
    return build.finish()


def on_a_torus(hints=(None, None, None)):
    build, m, n, trips, a, b = begin("a", "b", hints=hints)
    with build.loop(t=trips):
        for old, new in ((a, b), (b, a)):
            with build.map(i=m, j=n) as (i, j):
                build.assign(new[i, j], 0.5 * old[(i - 1) % m, j] + 0.25 * (old[i, (j + 2) % n] + old[i, j]))
    return build.finish()


def channel():
    """Periodic along the rows, with the edges written apart."""
    build, m, n, trips, u, force = begin("u", "force")
    with build.loop(t=trips):
        old = fill(build, build.tensor("old", "float64", m, n), lambda i, j: u[i, j])
        with build.map(i=Range.of(1, m), j=Range.of(1, n - 1)) as (i, j):
            build.assign(u[i, j], 0.3 * (old[i, j - 1] + old[i, j + 1] + old[i - 1, j]) + force[i, j] * j)
        with build.map(i=Range.of(1, m)) as i:
            build.assign(u[i, n - 1], 0.5 * (old[i, 0] + old[i, n - 2]) + force[i, n - 1])
            build.assign(u[i, 0], 0.5 * (old[i, 1] + old[i, n - 1]))
    return build.finish()


@pytest.mark.parametrize("make", [jacobi, through_a_temporary, staggered_with_an_edge, on_a_torus, channel])
@pytest.mark.parametrize("step", [OverlapTiles((3, 4), 2), OverlapTiles((4,), 1)])
def test_every_array_ends_as_it_did(make, step):
    with keeping_results(make(), SIZES) as graph:
        assert len(step.apply(graph)) == 2


def leapfrog():
    build, m, n, trips, first, second = begin("first", "second")
    older, old = (fill(build, build.tensor("u", "float64", m, n), lambda i, j, x=x: x[i, j]) for x in (first, second))
    with build.loop(t=trips) as t:
        new = fill(build, build.tensor("new", "float64", m, n), lambda i, j: old[i, j] + t)
        fill(build, new, lambda i, j: 0.5 * (old[i + 1, j] + old[i, j + 1]) - older[i, j], m - 1, n - 1)
        build.add(Swap(older.name, old.name), Swap(old.name, new.name))
    return build.finish(older, old)


def test_swapped_arrays_are_unrolled_into_place_and_tiled():
    with keeping_results(leapfrog(), [*SIZES, {"M": 5, "N": 4, "T": 10}]) as graph:
        assert_refused(OverlapTiles(), graph, graph.all(Loop)[0], "not a plain map")
        unrolled, _ = UnrollSwaps().apply(graph)
        assert_refused(UnrollSwaps(), graph, unrolled, "no swap")
        assert unrolled.axis.range.step == 3
        OverlapTiles((3,), 1).apply(graph, unrolled)


def test_a_mirrored_neighbour_is_refused():
    build, m, n, trips, a, b = begin("a", "b")
    with build.loop(t=trips):
        for old, new in ((a, b), (b, a)):
            with build.map(i=m, j=n) as (i, j):
                build.assign(new[i, j], old[i, n - 1 - j])
    graph = build.finish()
    assert_refused(OverlapTiles(), graph, graph.all(Loop)[0], "constant distance")
    assert_refused(OverlapTiles(trips=0), graph, graph.all(Loop)[0], "at least 1")


def test_tiles_that_would_read_what_other_iterations_write_are_refused():
    build, m, n, trips, a = begin("a")
    with build.map(i=m) as i, build.loop(t=trips), build.map(j=n) as j:
        build.assign(a[i, j], a[i, j] / 2)
    graph = build.finish()
    assert_refused(OverlapTiles(), graph, graph.all(Loop)[0], "race")


def test_a_reduction_in_the_loop_is_refused():
    build, m, n, trips, a = begin("a")
    total = build.argument("total", "float64")
    with build.loop(t=trips), build.map(i=m, j=n) as (i, j):
        build.assign(total[()], a[i, j], "add")
    graph = build.finish()
    assert_refused(OverlapTiles(), graph, graph.all(Loop)[0], "one grid")


@pytest.mark.parametrize("target", NATIVE_TARGETS)
def test_a_large_grid_is_planned_in_tiles_and_runs_at_any_size(target):
    graph = optimize(jacobi(hints=(4096, 4096, 10)), target, Device())
    assert "OverlapTiles" in [record.transformation for record in graph.history]
    assert {node.schedule for node in sdflow.ir.maps_below(graph)} <= {Schedule.CPU_THREAD, Schedule.GPU_BLOCK}
    a, b = np.random.default_rng(0).random((2, 131, 277))
    expected = a.copy(), b.copy()
    for old, new in [expected, expected[::-1]] * 7:
        new[1:-1, 1:-1] = 0.25 * (old[:-2, 1:-1] + old[2:, 1:-1] + old[1:-1, :-2] + old[1:-1, 2:])
    sdflow.compile(graph, target)(a, b, T=7)
    assert_matches((a, b), expected, length=14)


def test_a_grid_that_fits_the_cache_is_left_alone():
    graph = optimize(jacobi(hints=(100, 100, 10)), "cpu", Device())
    assert "OverlapTiles" not in [record.transformation for record in graph.history]


def diffuse(u, steps):
    for _ in range(steps):
        u = u + 0.1 * (np.roll(u, 1, 0) + np.roll(u, -1, 0) + np.roll(u, 1, 1) + np.roll(u, -1, 1) - 4 * u)
    return u


@pytest.mark.parametrize("target", NATIVE_TARGETS)
def test_rolled_neighbours_are_planned_in_tiles(target):
    graph = sdflow.program(diffuse).to_graph(np.empty((4096, 4096)), 20)
    steps = [record.transformation for record in optimize(graph, target, Device()).history]
    assert {"CopyToSwap", "OverlapTiles"} <= set(steps)
    compiled = sdflow.compile(graph, target)
    for shape in (131, 277), (3, 2):
        u = np.random.default_rng(0).random(shape)
        assert (compiled(u, 7) == diffuse(u, 7)).all()
