"""Causal attention in one kernel, derived from its formula by hand: python -m samples.fused_attention"""

import ml_dtypes
import numpy as np

import sdflow
from sdflow.transformations import (
    FuseDependentReductions,
    FuseTiles,
    GpuOffload,
    InferLayouts,
    PipelineCopies,
    Recipe,
    RemoveDeadCode,
    SkipMaskedTiles,
    Specialize,
    UseTileProducts,
)


def attention(q, k, v):
    i = np.arange(len(q))
    s = np.where(i[:, None] >= i, q @ k.T * 0.125, -np.inf)
    e = np.exp(s - s.max(axis=1, keepdims=True))
    return (e / e.sum(axis=1, keepdims=True)).astype(v.dtype) @ v


def scheduled(q, k, v):
    graph = sdflow.program(attention).to_graph(q, k, v)
    Specialize().apply(graph)
    GpuOffload().apply(graph)
    tiles = FuseTiles(rows=128).apply(graph)
    RemoveDeadCode().apply_everywhere(graph)
    keys = FuseDependentReductions(size=128, rough=True).apply(graph, tiles)
    SkipMaskedTiles().apply(graph, keys)
    UseTileProducts().apply(graph, tiles)
    InferLayouts(warpgroups=2).apply(graph, tiles)
    PipelineCopies(stages=2).apply(graph, keys)
    return graph


if __name__ == "__main__":
    q, k, v = np.random.default_rng(0).standard_normal((3, 300, 64)).astype(ml_dtypes.bfloat16)
    graph = scheduled(q, k, v)
    print(Recipe.of(graph), graph, sep="\n\n")
    error = np.abs(sdflow.compile(graph, "emulator")(q, k, v) - attention(q, k, v)).max()
    print(f"\nThe largest difference from NumPy is {error:.1e}.")
