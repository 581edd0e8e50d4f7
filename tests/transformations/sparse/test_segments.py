"""The transformations of maps over stored entries."""

from dataclasses import replace

import numpy as np
import pytest
import scipy.sparse

import sdflow
from sdflow.ir import IndexFacts, Map
from sdflow.transformations import ChunkSegments, FuseSegments, Precompute
from sdflow.transformations.auto.pipeline import prepare
from sdflow.transformations.maps.nesting import NestedMaps
from tests.frontend.index.packing import Problem
from tests.support import GPU_TARGETS, assert_matches
from tests.transformations.kernels import assert_refused

SPMV = "y(i) = A(i,j) * x(j)"
STEPS = [FuseSegments(), ChunkSegments(1), ChunkSegments(3), ChunkSegments(64)]


def rows_of(graph):
    return NestedMaps(*graph.all(Map)[-2:])


@pytest.mark.parametrize("step", STEPS, ids=str)
@pytest.mark.parametrize("formats", ["A:ds", "A:ss"])
def test_every_entry_counts_once(step, formats):
    problem = Problem(SPMV, formats, {"i": 11, "j": 7})
    step.apply(problem.graph)
    problem.check("interpreter")


@pytest.mark.parametrize("step", STEPS, ids=str)
@pytest.mark.parametrize(
    ("offsets", "expected"), [([5, 5, 7, 8], [0, 11, 7]), ([0, 2], [1]), ([20, 20], [0]), ([0], [])]
)
def test_positions_outside_all_segments_do_not_count(step, offsets, expected):
    graph, stored = Problem(SPMV, "A:ds").graph, 20 * bool(expected)
    step.apply(graph)
    arrays = np.array(offsets, np.int32), np.zeros(stored, np.int32), np.arange(float(stored)), np.ones(1)
    assert sdflow.compile(graph, "interpreter")(*arrays, i_size=len(expected)).tolist() == expected


@pytest.mark.parametrize("step", [FuseSegments(), ChunkSegments()], ids=str)
def test_offsets_must_be_known_to_rise(step):
    graph = Problem(SPMV, "A:ds").graph
    offsets = graph.tensors["A2_pos"]
    graph.declare(replace(offsets, facts=IndexFacts(offsets.facts.within)))
    assert_refused(step, graph, rows_of(graph), "sorted")


@pytest.mark.parametrize(
    ("text", "reason"), [("y(j) = A(i,j) * x(i)", "changes along"), ("y(i) = A(i,j) * x(i)", "depend on i")]
)
def test_chunks_need_terms_that_stand_alone(text, reason):
    graph = Problem(text, "A:ds").graph
    assert_refused(ChunkSegments(), graph, rows_of(graph), reason)


@pytest.mark.parametrize("target", GPU_TARGETS)
def test_chunks_of_a_broken_matrix_raise(target):
    rng, product = np.random.default_rng(0), sdflow.index_program(SPMV, target=target)
    dense = rng.random((40, 9000)) * (rng.random((40, 9000)) < 0.05)
    dense[7] = 1
    matrix, x = scipy.sparse.csr_array(dense), np.ones(9000)
    for _ in range(3):  # Later calls leave the checks to the kernels.
        assert_matches(product(matrix, x), matrix @ x, len(x))
    assert "ChunkSegments" in [record.transformation for record in product.variants[-1].graph.history]
    for array, at, value in [(matrix.indptr, 20, 3), (matrix.indptr, 9, 1 << 30), (matrix.indices, 5000, -1)]:
        array[at], sound = value, array[at]
        with pytest.raises(IndexError):
            product(matrix, x)
        array[at] = sound


def test_precomputed_factors_are_regrouped():
    problem = Problem("y(i) = A(i,j) * b(i) * x(j)", "A:ds")
    _, fill, use = Precompute(("A_vals", "x")).apply(problem.graph, problem.graph.all(Map)[-1])
    assert (fill.uses.reads, use.uses.reads) == ({"A2_crd", "A_vals", "x"}, {"workspace", "b"})
    problem.check("interpreter")


def test_a_row_is_written_once():
    problem = Problem(SPMV, "A:ds")
    prepare(problem.graph)
    assert "FoldUpdates" in [record.transformation for record in problem.graph.history]
    assert not problem.graph.all(Map)[0].uses.updates
    problem.check("interpreter")
