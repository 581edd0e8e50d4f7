"""The usual GPU kernels are reachable from a plain graph."""

import pytest

from sdflow.ir import Storage
from sdflow.transformations import (
    AccumulateLocally,
    CacheLocally,
    FissionMap,
    FlattenMap,
    GpuOffload,
    InterchangeMaps,
    SetSchedule,
    SetStorage,
    Specialize,
    SplitMap,
    TileMap,
    Unroll,
    Vectorize,
    together,
)
from tests.transformations import kernels
from tests.transformations.kernels import keeping_results, top


def schedule(graph, **maps):
    for name, nodes in maps.items():
        for node in nodes if isinstance(nodes, list) else [nodes]:
            SetSchedule(name).apply(graph, node)


def spread(graph, sweep, threads=2):
    """map t [thread]: map k [unrolled]: map v [vector]"""
    chunks, _ = Vectorize(2).apply(graph, sweep)
    t, k = SplitMap(size=threads, interleaved=True).apply(graph, chunks)
    schedule(graph, gpu_thread=t)
    if k.trips.is_constant:
        Unroll().apply(graph, k)


def offloaded(graph):
    GpuOffload().apply(graph)
    return top(graph)


def test_elementwise():
    with keeping_results(kernels.scale()) as graph:
        flat = FlattenMap().apply(graph, offloaded(graph))
        chunks, _ = Vectorize(4, align="x").apply(graph, flat)
        block, tile = SplitMap(size=8).apply(graph, chunks)
        thread, steps = SplitMap(size=4, interleaved=True).apply(graph, tile)
        schedule(graph, gpu_block=block, gpu_thread=thread, unrolled=steps)


@pytest.mark.parametrize("in_place", [False, True])
def test_rows_kept_in_registers(in_place):
    with keeping_results(kernels.normalize(in_place), [{"M": 5, "N": 11}]) as graph:
        Specialize({"N": 11}).apply(graph)
        block, row = SplitMap(size=2).apply(graph, offloaded(graph))
        schedule(graph, gpu_block=block, gpu_thread=row)
        for sweep in row.inner_maps():
            spread(graph, sweep)
        local = CacheLocally("x").apply(graph, row)
    assert str(row.tensors[local.tensor]) == "x_local: float32[2, 3, 2] register owners (0,)"
    assert local.flush is None


def test_columns():
    with keeping_results(kernels.columns()) as graph, together(graph):
        block, tile = SplitMap(size=4).apply(graph, offloaded(graph))
        reset, sums, finish = FissionMap().apply(graph, tile)
        rows, lanes = InterchangeMaps().apply(graph, (sums, *sums.inner_maps()))
        r, k = SplitMap(size=3, interleaved=True).apply(graph, rows)
        c, _ = Vectorize(2).apply(graph, lanes)
        InterchangeMaps().apply(graph, (k, c))
        SetStorage("gpu_shared").apply(graph, "acc")
        schedule(graph, gpu_block=block, gpu_thread=[reset, r, c, finish])
    assert str(block.tensors["acc"]) == "acc: float32[4] gpu_shared"


def test_a_sweep_over_blocks():
    with keeping_results(kernels.normalize()) as graph:
        row = offloaded(graph)
        schedule(graph, gpu_block=row)
        pieces, sweep = SplitMap(pieces=3).apply(graph, row.inner_maps()[0])
        schedule(graph, gpu_block=pieces)
        spread(graph, sweep)


@pytest.mark.parametrize(
    ("make", "tensor", "declared"),
    [
        (kernels.stencil, "x", "x_local: float32[5, 6] strides (1, 6) gpu_shared"),
        (kernels.transpose, "y", "y_local: float32[4, 3] strides (1, 5) gpu_shared"),
    ],
)
def test_tiles(make, tensor, declared):
    with keeping_results(make()) as graph:
        block, tile = TileMap((3, 4)).apply(graph, offloaded(graph))
        schedule(graph, gpu_block=block, gpu_thread=tile)
        local = CacheLocally(tensor, "gpu_shared", order=(1, 0), pad=1).apply(graph, block)
        schedule(graph, gpu_thread=local.fill or local.flush)
    assert str(block.tensors[local.tensor]) == declared
    assert (local.fill is None) != (local.flush is None)


def test_partial_results_in_registers():
    with keeping_results(kernels.atax(), [{"M": 5, "N": 11}]) as graph:
        Specialize({"N": 11}).apply(graph)
        block, rows = SplitMap(size=2, interleaved=True).apply(graph, offloaded(graph))
        schedule(graph, gpu_block=block)
        for sweep in rows.inner_maps():
            spread(graph, sweep)
        CacheLocally("x").apply(graph, rows)
        CacheLocally("v").apply(graph, block)
        local = AccumulateLocally("y").apply(graph, block)
    partial = block.tensors[local.tensor]
    assert (partial.shape, partial.owners, partial.storage) == ((2, 3, 2), (0,), Storage.REGISTER)
