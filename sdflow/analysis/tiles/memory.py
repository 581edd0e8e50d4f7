"""How a tile of global memory is reached: by the copy engine, or by a thread's wide stores."""

from __future__ import annotations

from typing import NamedTuple

from sdflow.analysis.context import facts_at
from sdflow.analysis.tiles.formulas import Formula
from sdflow.ir import Aligned, Element, Graph, Operand, Swap, Tensor
from sdflow.ir.dtypes import FLOAT32, is_half
from sdflow.symbolic import ONE, ZERO, Condition, Expr, Func, at_most, equal, minimum

PIECE_BYTES = 16
"""Copies and wide stores move aligned pieces of this size."""
MOST_DIMENSIONS = 5
_WORD_BYTES = 2


class Source(NamedTuple):
    """A tensor as the copy engine sees it, the fastest dimension first and then the one along a tile's rows.

    Beyond `limits` it reads zeros. `corner` is the first element of a tile. All count words of 16 bits.
    """

    tensor: Tensor
    limits: tuple[Expr, ...]
    strides: tuple[Expr, ...]
    corner: tuple[Expr, ...]


def source_of(view: Operand, tile: Tensor, place: Element, varying: frozenset[str]) -> Source | str:
    """The source of a copy of a matrix into a tile, or why there is none. `varying` are the kernel's own symbols."""
    tensor, corner = view.tensor, view.subset.at((ZERO, ZERO))
    moves = [[index.coefficient(f"_{axis}") for index in view.subset.indices] for axis in (1, 0)]
    if tensor.ndim > MOST_DIMENSIONS:
        return f"it has more than {MOST_DIMENSIONS} dimensions"
    if any(move.count(ONE) != 1 or move.count(ZERO) != tensor.ndim - 1 for move in moves):
        return "the tile is not a block of neighbouring elements"
    tiled = [move.index(ONE) for move in moves]
    order = [*tiled, *(at for at in reversed(range(tensor.ndim)) if at not in tiled)]
    strides = tuple(tensor.layout[at] for at in order)
    if tiled[0] == tiled[1] or strides[0] != 1:
        return "neither axis of the tile runs along memory"
    if not is_aligned(tensor, (corner[tiled[0]], *strides[1:]), place):
        return f"its rows are not known to start at multiples of {PIECE_BYTES} bytes"
    if not all(facts_at(place).proves(at_most(0, stride)) for stride in strides):
        return "its strides may be negative"
    limits = [tensor.shape[at] for at in order]
    for at, (length, size) in enumerate(zip(view.shape[::-1], tile.shape[::-1], strict=True)):
        if length != size:
            limits[at] = corner[tiled[at]] + _rest(length, size)
    if any(limit.symbols & varying for limit in limits):
        return "a tile that is cut short does not end where the array does"
    words, first = tensor.dtype.itemsize // _WORD_BYTES, [corner[at] for at in order]
    strides = (ONE, *(words * stride for stride in strides[1:]))
    return Source(tensor, (words * limits[0], *limits[1:]), strides, (words * first[0], *first[1:]))


def words_in_a_row(tile: Tensor) -> Expr:
    return tile.shape[1] * (tile.dtype.itemsize // _WORD_BYTES)


def reachable(tensor: Tensor) -> list[Condition]:
    """That the copy engine's coordinates, which have 32 bits, reach all of a tensor."""
    return [at_most(extent * (tensor.dtype.itemsize // _WORD_BYTES), 2**31 - 1) for extent in tensor.shape]


def _rest(length: Expr, size: Expr) -> Expr:
    """The `n` of `min(size, n)`."""
    if isinstance(atom := length.atom, Func) and atom.kind == "min" and size in atom.args:
        return minimum(*(part for part in atom.args if part != size))
    return length


def is_aligned(tensor: Tensor, offsets: tuple[Expr, ...], place: Element) -> bool:
    """Whether the tensor, and each of these distances in elements, is a whole number of pieces."""
    assert place.graph is not None
    facts, elements = facts_at(place), PIECE_BYTES // tensor.dtype.itemsize
    are_whole = all(facts.proves(equal(offset % elements, 0)) for offset in offsets)
    return are_whole and alignment(tensor, place.graph) >= PIECE_BYTES


def alignment(tensor: Tensor, graph: Graph) -> int:
    """In bytes. What we allocate is aligned; an argument is if the graph assumes so, also one that is swapped in."""
    swapped = {name for swap in graph.all(Swap) for name in (swap.first, swap.second)}
    arguments = [name for name in graph.arguments if name == tensor.name or {name, tensor.name} <= swapped]
    promises = [assumption for assumption in graph.assumptions if isinstance(assumption, Aligned)]
    known = (max((a.bytes & -a.bytes for a in promises if a.tensor == name), default=1) for name in arguments)
    return min(known, default=PIECE_BYTES)


def wide_store(formula: Formula, place: Element) -> Expr | None:
    """The distance between the rows that a formula stores, if they are whole aligned pieces."""
    tensor, (row, column) = place.tensor(formula.name), formula.axes
    offset = tensor.offset(formula.target.indices)
    pitch, corner = offset.coefficient(row.name), offset.substitute({row.name: 0, column.name: 0})
    if pitch is None or column.name in pitch.symbols or offset.coefficient(column.name) != 1:
        return None
    lengths = (
        column.length.atom.args
        if isinstance(column.length.atom, Func) and column.length.atom.kind == "min"
        else (column.length,)
    )
    is_wide = (is_half(tensor.dtype) or tensor.dtype == FLOAT32) and is_aligned(
        tensor, (pitch, corner, *lengths), place
    )
    return pitch if is_wide else None
