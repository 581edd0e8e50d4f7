"""From three loops to the tensor cores, by hand: python -m samples.tensor_core_matmul"""

import ml_dtypes
import numpy as np

import sdflow
from sdflow.ir import Loop, Map
from sdflow.transformations import (
    FuseTiles,
    GpuOffload,
    InferLayouts,
    LoopToMap,
    PipelineCopies,
    Specialize,
    StreamAxis,
    UseTileProducts,
)


def matmul(a, b):
    c = np.empty((a.shape[0], b.shape[1]), a.dtype)
    for i in range(a.shape[0]):
        for j in range(b.shape[1]):
            total = np.float32(0)
            for k in range(a.shape[1]):
                total += np.float32(a[i, k]) * np.float32(b[k, j])
            c[i, j] = total
    return c


def scheduled(a, b):
    graph = sdflow.program(matmul).to_graph(a, b)
    Specialize().apply(graph)
    for loop in reversed(graph.all(Loop)):
        LoopToMap().apply(graph, loop)
    GpuOffload().apply(graph)
    tiles = FuseTiles(rows=128, columns=256).apply(graph, (graph.all(Map)[0],))
    depth = StreamAxis(size=64).apply(graph, tiles)
    UseTileProducts().apply(graph, tiles)
    InferLayouts(warpgroups=2).apply(graph, tiles)
    PipelineCopies(stages=4).apply(graph, depth)
    return graph


if __name__ == "__main__":
    rng = np.random.default_rng(0)
    a, b = (rng.standard_normal(shape).astype(ml_dtypes.bfloat16) for shape in ((150, 200), (200, 264)))
    graph = scheduled(a, b)
    print(graph)
    error = np.abs(sdflow.compile(graph, "emulator")(a, b) - a.astype(float) @ b.astype(float)).max()
    print(f"{len(graph.history)} steps; the largest error is {error:.3f}")
