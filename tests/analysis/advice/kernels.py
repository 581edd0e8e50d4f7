"""Small kernels with and without each fault. `python -m benchmarks.counters` checks their counts on a GPU."""

import numpy as np

from sdflow.ir import Aligned, GraphBuilder, op
from sdflow.transformations import CacheLocally, SetSchedule, TileMap, together


def _arrays(name, size, dtype="float32"):
    build = GraphBuilder(name)
    x = build.argument("x", dtype, size, size, storage="gpu_global")
    return build, x, build.tensor("y", dtype, size, size, storage="gpu_global")


def scale(size=1024, by_columns=False):
    build, x, y = _arrays("scale", size)
    with build.map("gpu_thread", i=size, j=size) as (i, j):
        at = (j, i) if by_columns else (i, j)
        build.assign(y[at], x[at] * 2)
    return build.finish(y)


def transpose(size=1024, pad=None, flush="gpu_thread", dtype="float32"):
    """With a `pad`, the result goes through shared memory."""
    build, x, y = _arrays("transpose", size, dtype)
    with build.map("gpu_thread", i=size, j=size) as (i, j):
        build.assign(y[j, i], x[i, j])
    graph = build.finish(y)
    with together(graph):
        blocks, tile = TileMap((32, 32)).apply(graph)
        SetSchedule("gpu_block").apply(graph, blocks)
        SetSchedule("gpu_thread").apply(graph, tile)
        if pad is not None:
            SetSchedule(flush).apply(graph, CacheLocally("y", "gpu_shared", pad=pad).apply(graph, blocks).flush)
    return graph


def chunks(size=1024, lanes="vector"):
    """Each thread takes four neighbours."""
    build, x, y = _arrays("chunks", size)
    with build.map("gpu_thread", i=size, j=size // 4) as (i, j), build.map(lanes, k=4) as k:
        build.assign(y[i, 4 * j + k], x[i, 4 * j + k] + 1)
    graph = build.finish(y)
    graph.assume(*[Aligned("x", 16)] * (lanes == "vector"))
    return graph


def row_sums(rows=16384, columns=256):
    """A thread for each row."""
    build = GraphBuilder("row_sums")
    x = build.argument("x", "float32", rows, columns, storage="gpu_global")
    y = build.tensor("y", "float32", rows, storage="gpu_global")
    with build.map("gpu_thread", i=rows) as i:
        total = build.register("total", "float32", 0)
        with build.map(k=columns) as k:
            build.assign(total, x[i, k], "add")
        build.assign(y[i], total)
    return build.finish(y)


def staged(words, threads=64, blocks=1024):
    """Each block keeps a row of `words` in shared memory."""
    build = GraphBuilder("staged")
    x = build.argument("x", "float32", blocks, words, storage="gpu_global")
    y = build.tensor("y", "float32", blocks, words, storage="gpu_global")
    with build.map("gpu_block", i=blocks) as i:
        row = build.tensor("row", "float32", words, storage="gpu_shared")
        with build.map("gpu_thread", t=threads) as t, build.map(k=words // threads) as k:
            build.assign(row[threads * k + t], x[i, threads * k + t])
        with build.map("gpu_thread", t=threads) as t, build.map(k=words // threads) as k:
            build.assign(y[i, threads * k + t], row[words - 1 - threads * k - t])
    return build.finish(y)


def normalised(length, schedule="unrolled", threads=1024):
    """Each thread keeps `length` values until it has their sum."""
    build = GraphBuilder("normalised")
    x = build.argument("x", "float32", 256, length, threads, storage="gpu_global")
    with build.map("gpu_block", i=256) as i, build.map("gpu_thread", t=threads) as t:
        kept = build.tensor("kept", np.float32, length, storage="register")
        total = build.register("total", "float32", 0)
        with build.map(schedule, k=length) as k:
            build.assign(kept[k], op("exp", x[i, k, t]))
            build.assign(total, kept[k], "add")
        with build.map(schedule, k=length) as k:
            build.assign(x[i, k, t], kept[k] * total)
    return build.finish()
