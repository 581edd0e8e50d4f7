"""Maps over the stored positions of a sparse matrix."""

import numpy as np
import pytest
import scipy.sparse

import sdflow
from sdflow.ir import Axis, GraphBuilder, IndexFacts, Map, Search
from sdflow.symbolic import Range, sym
from sdflow.transformations import CacheLocally, GpuOffload, ReorderMaps, SetSchedule, SplitMap, together
from tests.support import TARGETS, assert_matches
from tests.transformations.kernels import F32, top


def product_by_positions():
    build = GraphBuilder("spmv")
    m, n, stored = (build.symbol(name, 8) for name in ("M", "N", "S"))
    build.argument("offsets", np.int64, m + 1, facts=IndexFacts(Range.of(stored + 1), sorted=True))
    columns, values = build.argument("columns", np.int64, stored), build.argument("values", F32, stored)
    x, y = build.argument("x", F32, n), build.argument("y", F32, m)
    with build.inside(Map((Axis("p", Range.of(stored)),), (Search(Axis("i", Range.of(m)), "p", "offsets"),))):
        j = build.bind("j", columns[sym("p")], limit=n)
        build.assign(y[sym("i")], values[sym("p")] * x[j], "add")
    return build.finish()


@pytest.mark.parametrize("target", TARGETS)
def test_positions_are_split_reordered_and_gathered(target):
    graph = product_by_positions()
    SplitMap("p", 8, names=("block", "rest")).apply(graph)
    SplitMap("rest", 4, names=("turn", "thread")).apply(graph)
    block, thread, turn = ReorderMaps(("block", "thread", "turn")).apply(graph, top(graph))
    CacheLocally("x", indexed_by="sweep").apply(graph, thread)
    if target != "cpu":
        GpuOffload().apply(graph, block)
        with together(graph):
            for node, schedule in (block, "gpu_block"), (thread, "gpu_thread"), (turn, "unrolled"):
                SetSchedule(schedule).apply(graph, node)

    rng = np.random.default_rng(0)
    dense = rng.normal(size=(9, 7)) * (rng.random((9, 7)) < 0.6) * (np.arange(9) % 4 != 0)[:, None]
    matrix, x, y = scipy.sparse.csr_array(dense.astype(F32)), rng.normal(size=7).astype(F32), np.zeros(9, F32)
    sdflow.compile(graph, target)(matrix.indptr.astype(np.int64), matrix.indices.astype(np.int64), matrix.data, x, y)
    assert_matches(y, dense @ x, 7)
