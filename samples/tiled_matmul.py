"""From a plain triple loop to a matrix product that is tiled in shared memory and in registers.

A block of 256 threads makes a tile of 128 x 128. Each thread keeps 8 x 8 of it in registers, as four squares
of 4 x 4 that lie 64 apart, so that a warp's 16-byte loads from shared memory do not collide.
"""

import numpy as np

import sdflow
from sdflow import MissingDependency
from sdflow.ir import Aligned, Map
from sdflow.transformations import (
    AccumulateLocally,
    Assume,
    CacheLocally,
    FlattenMap,
    GpuOffload,
    LoopToMap,
    Recipe,
    ReorderMaps,
    SetSchedule,
    Specialize,
    SplitMap,
    Vectorize,
    select_one,
    together,
)


def matmul(a, b, c):
    for i in range(a.shape[0]):
        for j in range(b.shape[1]):
            for k in range(a.shape[1]):
                c[i, j] += a[i, k] * b[k, j]


def schedule(graph):
    for step in Specialize(), LoopToMap(), *(Assume(Aligned(name, 16)) for name in "abc"):
        step.apply_everywhere(graph)
    GpuOffload().apply(graph)
    with together(graph):
        nest = select_one(graph, Map, variable="i")
        SplitMap("k", 16, names=("slab", "depth")).apply(graph)
        for x in "ij":
            SplitMap(x, 128, names=(f"block_{x}", f"tile_{x}")).apply(graph)
            SplitMap(f"tile_{x}", 64, names=(f"half_{x}", f"rest_{x}")).apply(graph)
            SplitMap(f"rest_{x}", 4, names=(f"thread_{x}", f"lane_{x}")).apply(graph)
        order = "block_i block_j", "slab", "thread_i thread_j", "depth", "half_i half_j", "lane_i", "lane_j"
        block, slab, _, depth, *_ = maps = ReorderMaps(order).apply(graph, nest)
        for node, level in zip(maps, ["gpu_block", None, "gpu_thread", *["unrolled"] * 3, "vector"], strict=True):
            SetSchedule(level).apply(graph, node)
        AccumulateLocally("c").apply(graph, block)
        for name, layout in ("a", {"order": (1, 0), "pad": 4}), ("b", {}):
            tile = CacheLocally(name, "gpu_shared", **layout).apply(graph, slab)
            chunks = FlattenMap().apply(graph, Vectorize(4).apply(graph, tile.fill).outer)
            threads, turns = SplitMap(size=256, interleaved=True).apply(graph, chunks)
            lanes = CacheLocally(tile.tensor).apply(graph, depth).fill.all(Map)[-1]
            for node, level in (threads, "gpu_thread"), (turns, "unrolled"), (lanes, "vector"):
                SetSchedule(level).apply(graph, node)
    return graph


def main():
    rng = np.random.default_rng(0)
    a, b = rng.standard_normal((2, 256, 256), np.float32)
    c = np.zeros((256, 256), np.float32)
    graph = schedule(sdflow.program(matmul).to_graph(a, b, c))
    print(Recipe.of(graph), graph, sep="\n\n")
    try:
        sdflow.compile(graph, "cuda")(a, b, c)
    except MissingDependency as error:
        print(f"\n{error.cause} Running the same CUDA on the emulator.")
        sdflow.compile(graph, "emulator")(a, b, c)
    print(f"\nThe largest difference from NumPy is {np.abs(c - a @ b).max():.1e}.")


if __name__ == "__main__":
    main()
