"""Kernels scheduled by hand, in the forms that the planner makes."""

from contextlib import ExitStack, contextmanager

import numpy as np

from sdflow.ir import Aligned, Axis, Fuse, GraphBuilder, Index, Map, Schedule, Split, op, pack
from sdflow.ir.combiner import argmax, plain
from sdflow.symbolic import ZERO, Range, ceil_div, expr, sym

GLOBAL = {"storage": "gpu_global"}


def axis(name, extent):
    return Axis(name, Range.of(extent))


@contextmanager
def level(build, schedule, derived=(), **extents):
    """A map whose indices keep the given names."""
    params = tuple(axis(name, extent) for name, extent in extents.items())
    with build.inside(Map(params=params, derived=tuple(derived), schedule=Schedule(schedule))):
        yield sym(next(iter(extents))) if len(extents) == 1 else tuple(map(sym, extents))


def splits(index, extent, digits, shift=ZERO):
    """`index` as a number with these digits, the most significant first. Each is (name, count)."""
    (outer, count), *rest = digits
    derived = []
    for at, (inner, factor) in enumerate(rest, 1):
        count, last = expr(count) * factor, at == len(rest)
        whole = axis(index, extent) if last else axis(f"{index}{at}", count)
        derived.append(Split(whole, outer, inner, expr(factor), shift if last else ZERO))
        outer = whole.name
    return derived


@contextmanager
def nest(build, levels, derived):
    """Maps one in another. Each level is (schedule, name, extent), and the last one has the derived indices."""
    with ExitStack() as stack:
        for at, (schedule, name, extent) in enumerate(levels, 1):
            stack.enter_context(level(build, schedule, derived if at == len(levels) else (), **{name: extent}))
        yield


def size(build, name, value, symbolic):
    return build.symbol(name, value) if symbolic else expr(value)


def finish(build, *results):
    return build.finish(*results, assumptions=tuple(Aligned(name, 16) for name in build.arguments))


def elementwise(shape, dtype=np.float32, *, symbolic=False, width=4):
    """out = x * w + 1, with w along the rows."""
    build = GraphBuilder("elementwise")
    m, n = (size(build, name, value, symbolic) for name, value in zip("mn", shape, strict=True))
    x, w = build.argument("x", dtype, m, n, **GLOBAL), build.argument("w", dtype, n, **GLOBAL)
    out = build.tensor("out", dtype, m, n, **GLOBAL)
    blocks = ceil_div(m * n, 2 * 64 * width)
    derived = splits("f", m * n, [("b", blocks), ("k", 2), ("t", 64), ("v", width)])
    levels = [("gpu_block", "b", blocks), ("gpu_thread", "t", 64), ("unrolled", "k", 2), ("vector", "v", width)]
    with nest(build, levels, [*derived, Fuse((axis("i", m), axis("j", n)), "f")]):
        i, j = sym("i"), sym("j")
        build.assign(out[i, j], x[i, j] * w[j] + 1)
    return finish(build, out)


@contextmanager
def sweep(build, n, threads, width, unroll=2, pieces=None, shift=ZERO, block="gpu_block"):
    """The maps over one row, whose index is j."""
    trips = ceil_div(n + (width - 1 if shift != 0 else 0), threads * width * unroll * (pieces or 1))
    digits = [("k", trips), *[("s", pieces)] * bool(pieces), ("u", unroll), ("t", threads), ("v", width)]
    levels = [
        ("gpu_thread", "t", threads),
        ("sequential", "k", trips),
        ("unrolled", "u", unroll),
        ("vector", "v", width),
    ]
    with nest(build, [(block, "s", pieces)] * bool(pieces) + levels, splits("j", n, digits, shift)):
        yield sym("j")


@contextmanager
def each_row(build, m, rows, outer="gpu_block"):
    if rows == 1:
        with level(build, outer, i=m) as i:
            yield i
        return
    blocks = ceil_div(m, rows)
    with nest(build, [(outer, "b", blocks), ("gpu_thread", "r", rows)], splits("i", m, [("b", blocks), ("r", rows)])):
        yield sym("i")


def row_reduction(
    shape, dtype=np.float32, *, threads, rows=1, pieces=None, outer="gpu_block", symbolic=False, unroll=2
):
    """The sum and the argmax of each row, in one sweep over chunks that start at aligned addresses."""
    build = GraphBuilder("rows")
    m, n = (size(build, name, value, symbolic) for name, value in zip("mn", shape, strict=True))
    x = build.argument("x", dtype, m, n, **GLOBAL)
    sums, places = build.tensor("sums", np.float32, m, **GLOBAL), build.tensor("places", np.int64, m, **GLOBAL)
    width, best_of = 16 // x.dtype.itemsize, argmax(x.dtype)
    with each_row(build, m, rows, outer) as i:
        total, best = build.register("total", np.float32, 0), build.register("best", best_of.dtype, best_of.identity)
        with sweep(build, n, threads, width, unroll, pieces, shift=i * n % width) as j:
            build.assign(total, x[i, j], "add")
            build.assign(best, pack(x[i, j], Index(j)), best_of)
        build.assign(sums[i], total)
        build.assign(places[i], best.field(1))
    return finish(build, sums, places)


def softmax(shape, dtype=np.float32, *, threads, rows=1, cluster=None, storage="register"):
    """The row is read once, and stays on chip."""
    build = GraphBuilder("softmax")
    m, n = map(expr, shape)
    x, out = build.argument("x", dtype, m, n, **GLOBAL), build.tensor("out", dtype, m, n, **GLOBAL)
    width = 16 // x.dtype.itemsize
    trips = ceil_div(n + (width - 1) * bool(shape[1] % width), threads * width * (cluster or 1))
    units = [("gpu_block", "s", cluster)] * bool(cluster) + [("gpu_thread", "t", threads)]
    levels = [*units, ("unrolled", "k", trips), ("vector", "v", width)]
    digits = [*[("s", cluster)] * bool(cluster), ("k", trips), ("t", threads), ("v", width)]
    order = [name for _, name, _ in levels] if storage == "register" else [name for name, _ in digits]
    extents = {name: extent for _, name, extent in levels}
    with each_row(build, m, rows, "gpu_cluster" if cluster else "gpu_block") as i:
        owners = tuple(range(len(units) if storage == "register" else bool(cluster)))
        row = build.tensor("row", dtype, *(extents[name] for name in order), storage=storage, owners=owners)
        kept, j, derived = row[tuple(map(sym, order))], sym("j"), splits("j", n, digits, i * n % width)
        top, total = build.register("top", np.float32, -np.inf), build.register("total", np.float32, 0)
        with nest(build, levels, derived):
            build.assign(kept, x[i, j])
            build.assign(top, kept, "maximum")
        with nest(build, levels, derived):
            build.assign(total, op("exp", kept.astype(np.float32) - top), "add")
        with nest(build, levels, derived):
            build.assign(out[i, j], op("exp", kept.astype(np.float32) - top) / total)
    return finish(build, out)


def column_sums(shape, dtype=np.float32, *, rows, columns, pieces=None, width=4, symbolic=False, unroll=2):
    """The sums are cast back to the input's type once, by the block that has them."""
    build = GraphBuilder("columns")
    m, n = size(build, "m", shape[0], symbolic), expr(shape[1])
    x, out = build.argument("x", dtype, m, n, **GLOBAL), build.tensor("out", dtype, n, **GLOBAL)
    across = columns * width
    blocks, trips = ceil_div(n, across), ceil_div(m, rows * unroll * (pieces or 1))
    levels = [("gpu_block", "s", pieces)] * bool(pieces) + [("gpu_thread", "r", rows), ("gpu_thread", "c", columns)]
    levels += [("sequential", "k", trips), ("unrolled", "u", unroll), ("vector", "v", width)]
    derived = splits("i", m, [("k", trips), *[("s", pieces)] * bool(pieces), ("u", unroll), ("r", rows)])
    derived += splits("j", n, [("b", blocks), ("c", columns), ("v", width)])
    with level(build, "gpu_block", b=blocks):
        sums = build.tensor("sums", np.float32, across, storage="gpu_shared")
        with level(build, "gpu_thread", w=across) as w:
            build.assign(sums[w], 0)
        with nest(build, levels, derived):
            build.assign(sums[sym("c") * width + sym("v")], x[sym("i"), sym("j")], plain("add", sums.dtype))
        with level(build, "gpu_thread", splits("j", n, [("b", blocks), ("w", across)]), w=across) as w:
            build.assign(out[sym("j")], sums[w])
    return finish(build, out)


def matmul(m, n, k, *, threads=4, micro=4, depth=4):
    """Tiles of both operands in shared memory, and a square of the result in each thread's registers."""
    build = GraphBuilder("matmul")
    a, b = build.argument("a", np.float32, m, k, **GLOBAL), build.argument("b", np.float32, k, n, **GLOBAL)
    out, side = build.tensor("out", np.float32, m, n, **GLOBAL), threads * micro
    counts = {"i": ceil_div(m, side), "j": ceil_div(n, side), "l": ceil_div(k, depth)}
    y, x, p, q, d, e = map(sym, "yxpqde")

    def index(name, extent, inner, factor):
        return Split(axis(name, extent), f"b{name}", inner, expr(factor))

    @contextmanager
    def square(*more):
        positions = [Split(axis("d", side), "y", "p", expr(micro)), Split(axis("e", side), "x", "q", expr(micro))]
        derived = [*positions, index("i", m, "d", side), index("j", n, "e", side)]
        with (
            level(build, "gpu_thread", y=threads, x=threads),
            nest(
                build,
                [*(level for level, _ in more), ("unrolled", "p", micro), ("vector", "q", micro)],
                derived + [split for _, split in more],
            ),
        ):
            yield

    with level(build, "gpu_block", bi=counts["i"], bj=counts["j"]):
        sums = build.tensor("sums", np.float32, threads, threads, micro, micro, storage="register", owners=(0, 1))
        with square():
            build.assign(sums[y, x, p, q], 0)
        with level(build, "sequential", bl=counts["l"]):
            left = build.tensor("left", np.float32, depth, side, storage="gpu_shared")
            right = build.tensor("right", np.float32, depth, side, storage="gpu_shared")
            deep = index("l", k, "z", depth)
            with level(build, "gpu_thread", [index("i", m, "d", side), deep], d=side, z=depth):
                build.assign(left[sym("z"), d], a[sym("i"), sym("l")])
            with level(build, "gpu_thread", [index("j", n, "e", side), deep], z=depth, e=side):
                build.assign(right[sym("z"), e], b[sym("l"), sym("j")])
            with square((("unrolled", "z", depth), deep)):
                build.assign(sums[y, x, p, q], left[sym("z"), d] * right[sym("z"), e], "add")
        with square():
            build.assign(out[sym("i"), sym("j")], sums[y, x, p, q])
    return finish(build, out)
