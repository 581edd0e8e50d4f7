"""Cutting, merging and reordering maps."""

import numpy as np
import pytest

from sdflow.errors import SdflowError
from sdflow.ir import Loop, Map, Split, clone, text
from sdflow.symbolic import Range
from sdflow.transformations import (
    Assume,
    BoundMap,
    CollapseMaps,
    FissionMap,
    FlattenMap,
    InterchangeMaps,
    MapToLoop,
    PermuteMap,
    ReorderMaps,
    SeparateMap,
    SplitMap,
    TileMap,
    Unroll,
    Vectorize,
)
from tests.transformations import kernels
from tests.transformations.kernels import F32, assert_refused, keeping_results, start, top

STEPS = [
    SplitMap(size=4),
    SplitMap("i", 2, interleaved=True),
    SplitMap(size="max(1, N // 3)"),
    SplitMap(pieces=3),
    TileMap((2, 4)),
    TileMap((3, 1)),
    SeparateMap(),
    SeparateMap(0),
    PermuteMap(),
    FlattenMap(),
    FlattenMap(("j", "i")),
    ReorderMaps(("j", "i")),
    Vectorize(4),
    Unroll(3),
    MapToLoop(),
]


@pytest.mark.parametrize("make", [kernels.backwards, kernels.stencil])
@pytest.mark.parametrize("step", STEPS, ids=repr)
def test_a_step_keeps_the_results(make, step):
    with keeping_results(make()) as graph:
        before = str(graph)
        step.apply(graph, top(graph))
        assert str(graph) != before


def test_tiles_keep_the_original_indices():
    graph = kernels.scale()
    outer, _ = TileMap((2, 4)).apply(graph)
    assert text(outer).splitlines() == [
        "map io in 0:(M + 1) // 2, jo in 0:(N + 3) // 4:",
        "    map ii in 0:2, ji in 0:4:",
        "        i in 0:M = ii + 2*io",
        "        j in 0:N = ji + 4*jo",
        "        y[i, j] = 2.0 * x[i, j]",
    ]


def test_a_derived_index_follows_its_sources():
    with keeping_results(kernels.scale()) as graph:
        outer, inner = SplitMap("i", 2).apply(graph)
        first, second = InterchangeMaps().apply(graph, outer)
        assert (first, second) == (inner, outer)
        assert not first.derived and second.derived
        assert [axis.name for axis in CollapseMaps().apply(graph).params] == ["ii", "io", "j"]


def test_two_empty_ranges_flatten_to_an_empty_one():
    with keeping_results(kernels.stencil(), [{"M": 1, "N": 1}]) as graph:
        assert FlattenMap().apply(graph).trips.evaluate({"M": 1, "N": 1}) == 0


def test_aligned_chunks_start_at_multiples():
    with keeping_results(kernels.stencil()) as graph:
        _, inner = SplitMap(size=4, align="y").apply(graph)
    (split,) = (derivation for derivation in inner.derived if isinstance(derivation, Split))
    first = {"N": 11, "i": 3, "jo": 1, "ji": 0}
    assert (3 * 11 + split.values[0].evaluate(first)) % 4 == 0


def test_a_bound_needs_a_proof():
    with keeping_results(kernels.scale()) as graph:
        assert_refused(BoundMap(16), graph, top(graph), "cannot prove that j in 0:N has at most 16")
        Assume("N <= 16").apply(graph)
        assert BoundMap(16).apply(graph).params[-1].length == 16


@pytest.mark.parametrize("make", [kernels.normalize, kernels.atax, kernels.columns])
def test_fission_gives_private_tensors_a_dimension(make):
    with keeping_results(make()) as graph:
        extent = top(graph).trips
        assert len(FissionMap().apply(graph, top(graph))) == 3
        assert graph.tensors["acc"].shape == (extent,)


def test_fission_renames_a_tensor_that_a_sibling_has_too():
    graph = kernels.columns()
    graph.body.set_statements([top(graph), clone(top(graph))])
    with keeping_results(graph):
        FissionMap().apply(graph, top(graph))
    assert "acc_1" in graph.tensors


def test_a_map_with_bindings_becomes_a_loop():
    with keeping_results(kernels.histogram()) as graph:
        assert MapToLoop().apply_everywhere(graph) == 2
        assert len(graph.all(Loop)) == 2


@pytest.mark.parametrize(
    ("step", "reason"),
    [
        (SplitMap("k"), "has no parameter k"),
        (SplitMap(size=0), "at least 1, not 0"),
        (SplitMap(size="N // 2"), "cannot prove"),
        (SplitMap(size="j + 1"), "no value outside"),
        (SplitMap("i", 4, align="x"), "neighbouring elements of x"),
        (SplitMap(names=("x", "b")), "'x' is taken"),
        (TileMap((2, 2, 2)), "1 to 2 sizes"),
        (TileMap((-1,)), "at least 1"),
        (SeparateMap(3), "0 to 2 parameters"),
        (PermuteMap(("i", "i")), "named twice"),
        (FlattenMap(("i", "q")), "no parameter q"),
        (ReorderMaps(("i",)), "each parameter"),
        (Vectorize(3), "power of two"),
        (Unroll(), "no constant extent"),
        (FissionMap(), "no two statements"),
        (InterchangeMaps(), "is not a site"),
    ],
    ids=str,
)
def test_bad_parameters_are_refused(step, reason):
    graph = kernels.scale()
    assert_refused(step, graph, top(graph), reason)


def test_a_parameter_of_the_wrong_type_is_named():
    with pytest.raises(SdflowError, match=r"TileMap\(sizes=...\)"):
        TileMap(2.5)


@pytest.mark.parametrize("step", [InterchangeMaps(), CollapseMaps(), ReorderMaps()], ids=repr)
def test_a_range_stays_inside_what_it_depends_on(step):
    graph = kernels.triangle()
    assert_refused(step, graph, top(graph), "the range j in 0:i depends on i")


def test_an_imperfect_nest_is_refused():
    graph = kernels.normalize()
    assert_refused(InterchangeMaps(), graph, tuple(graph.all(Map)[:2]), "FissionMap")


def test_the_source_of_an_index_stays_a_map():
    graph = kernels.scale()
    outer, _ = SplitMap().apply(graph)
    assert_refused(MapToLoop(), graph, outer, "j is derived from jo")


def test_fission_does_not_part_a_symbol_from_its_use():
    build, m, n, x = start("lookup")
    with build.map(i=m) as i:
        value = build.register("value", F32, x[i, 0])
        column = build.bind("column", value.astype(np.int64), limit=n)
        build.assign(x[i, column], 0)
    graph = build.finish()
    assert_refused(FissionMap(at=(2,)), graph, top(graph), "column is bound before statement 2")


def test_an_index_is_not_read_again_after_it_changes():
    build, m, n, _ = start("chase")
    links = build.argument("links", np.int64, m, n)
    with build.map(i=m) as i:
        first = build.bind("first", links[i, 0])
        with build.map(j=Range.of(n)) as j:
            build.assign(links[i, j], first + j + 1)
    graph = build.finish()
    assert_refused(InterchangeMaps(), graph, top(graph), "takes an index from links")
