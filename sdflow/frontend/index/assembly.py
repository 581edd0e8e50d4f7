"""Sparse results: count the entries, allocate, and then fill in order.

Each coordinate of a dense first level is a slice, and the slices are made in parallel.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial
from typing import TypeAlias

import numpy as np

from sdflow.frontend.index.formats import Format
from sdflow.frontend.index.iteration import Point
from sdflow.frontend.index.notation import Access, Binary, Expression, Negation, Sum, as_sum, terms
from sdflow.frontend.index.ordering import by_level
from sdflow.frontend.index.storage import Stored, TensorType
from sdflow.frontend.index.workspace import Workspace
from sdflow.ir import Allocate, Builder, DType, IndexFacts, Load, Operand, Raise, Scalar, Tensor, op, scalar
from sdflow.ir.combiner import plain
from sdflow.ir.dtypes import INT64
from sdflow.ir.library import Scan
from sdflow.symbolic import ONE, ZERO, Expr, Range, ceil_div, minimum, product, sym

Append: TypeAlias = Callable[[Sequence[Expr], Scalar], None]

_WORKSPACES, _SLICES_IN_A_ROW = 32, 64
_SCAN_BLOCK = 1024
_MOST_ENTRIES = 2**62
_RISING = IndexFacts(Range.of(_MOST_ENTRIES), sorted=True)


def assemble(point: Point, expression: Expression, indices: Sequence[str], name: str, kind: TensorType) -> Stored:
    """`indices` are the result's, by level. All but the last come first in the order of the loops."""
    build, format_ = point.build, kind.format
    entries = _Entries(point, expression, tuple(indices), format_.levels[0] == "d", kind.coordinate_dtype)
    counted = [level for level in range(format_.ndim) if format_.levels[level] in "su"]
    counts = {level: build.tensor(f"{name}{level + 1}_counts", INT64, entries.slices + 1) for level in counted}
    for tensor in counts.values():
        fill_with_zeros(build, tensor)
    with entries.each_slice(needs_values=False) as (number, produce):
        tally = _Tally(build, format_)
        produce(lambda coordinates, _: tally.enter(coordinates))
        for level, count in tally.counts.items():
            build.assign(counts[level][number + 1], count)
    starts = dict(counts)
    for level, tensor in counts.items() if entries.is_sliced else ():
        starts[level] = build.tensor(f"{name}{level + 1}_starts", INT64, *tensor.shape, facts=_RISING)
        build.call(Scan(plain("add", INT64), block=_SCAN_BLOCK), x=tensor, out=starts[level])
    shape = tuple(point.sizes[indices[format_.order.index(mode)]] for mode in range(format_.ndim))
    result = _allocate(build, name, kind, shape, {level: tensor[entries.slices] for level, tensor in starts.items()})
    with build.region("fill"):
        ends = {level: build.tensor(f"{t.name}_ends", t.dtype, *t.shape) for level, t in result.offsets.items()}
        for tensor in ends.values():
            fill_with_zeros(build, tensor)
        with entries.each_slice(needs_values=True) as (number, produce):
            rooms = {level: _room(build, starts[level], number, result.coordinates[level]) for level in counted}
            produce(partial(_store, build, result, _Tally(build, format_), rooms, ends))
        # A segment without entries ends where the one before it does.
        for level, offsets in result.offsets.items():
            build.call(Scan(plain("maximum", offsets.dtype), block=_SCAN_BLOCK), x=ends[level], out=offsets)
    return result


def fill_with_zeros(build: Builder, tensor: Tensor | Operand) -> None:
    with build.over(tensor.shape, "z") as position:
        build.assign(tensor[position], 0)


@dataclass(frozen=True)
class _Entries:
    """Writes the loops that find the result's entries, in order and each once."""

    point: Point
    expression: Expression
    indices: tuple[str, ...]
    is_sliced: bool
    width: DType

    @property
    def slices(self) -> Expr:
        return self.point.sizes[self.indices[0]] if self.is_sliced else ONE

    @property
    def _scatters(self) -> bool:
        """Whether the last index runs inside a sum."""
        rank = self.point.order.index
        summed = (index for term in terms(self.expression) for index in as_sum(term).indices)
        return any(rank(index) < rank(self.indices[-1]) for index in summed)

    def _most_in_a_row(self, node: Expression) -> Expr | None:
        """How many coordinates the operands store for the last index. None if it may take others."""
        match node:
            case Access(tensor):
                stored = self.point.operands[tensor]
                levels = (at for at, index in enumerate(by_level(node, stored.format)) if index == self.indices[-1])
                return next((stored.coordinates[at].shape[0] for at in levels if at in stored.coordinates), None)
            case Negation(operand) | Sum(_, operand) | Binary("/", operand, _):
                return self._most_in_a_row(operand)
            case Binary(operator, left, right):
                first, second = self._most_in_a_row(left), self._most_in_a_row(right)
                if operator == "*":
                    return second if first is None else first
                return None if first is None or second is None else first + second
        return None

    @contextmanager
    def each_slice(self, *, needs_values: bool) -> Iterator[tuple[Expr, Callable[[Append], None]]]:
        point, build, first = self.point, self.point.build, self.indices[0]
        with ExitStack() as scopes:
            workspace, number = None, ZERO
            if not self.is_sliced:
                scopes.enter_context(build.map(whole=1))  # one kernel, and not one for each row
            elif not self._scatters:
                number = scopes.enter_context(build.map(None, **{first: self.slices}))
                point.note_visit(first, number)
            else:
                # Clearing a workspace takes as long as a dense slice, so each one serves many slices.
                batches = ceil_div(self.slices, _SLICES_IN_A_ROW)
                number = scopes.enter_context(build.map(worker=minimum(batches, _WORKSPACES)))
                point.note_visit(first, number)
            if self._scatters:
                side, most = point.sizes[self.indices[-1]], self._most_in_a_row(self.expression)
                workspace = Workspace(build, side, most, self.width, point.dtype if needs_values else None)
            if self._scatters and self.is_sliced:
                start = _SLICES_IN_A_ROW * scopes.enter_context(
                    build.loop(batch=Range.of(number, batches, _WORKSPACES))
                )
                numbers = Range(start, minimum(start + _SLICES_IN_A_ROW, self.slices))
                number = scopes.enter_context(build.loop(**{first: numbers}))
            yield number, partial(self._produce, point.at(first, number) if self.is_sliced else point, workspace)

    def _produce(self, point: Point, workspace: Workspace | None, append: Append) -> None:
        *outer, last = self.indices
        with point.over(self.expression, outer[self.is_sliced :], in_order=True) as row:
            prefix = [row.coordinates[index] for index in outer]
            if workspace is None:
                with row.over(self.expression, [last], in_order=True) as entry, self._value(entry) as value:
                    append([*prefix, entry.coordinates[last]], value)
                return
            for term in map(as_sum, terms(self.expression)):
                with row.over(term.operand, (*term.indices, last), in_order=True) as entry:
                    workspace.add(entry.coordinates[last], partial(entry.value, term.operand))
            with workspace.drained() as (coordinate, value):
                append([*prefix, coordinate], value)

    @contextmanager
    def _value(self, entry: Point) -> Iterator[Scalar]:
        """A sum of nothing makes no entry."""
        if not isinstance(self.expression, Sum):
            yield entry.value(self.expression)
            return
        total, any_terms = entry.total(self.expression)
        with entry.build.if_(any_terms):
            yield total


class _Tally:
    """How many positions a slice has so far in each compressed level."""

    def __init__(self, build: Builder, format_: Format) -> None:
        self._build, self._format = build, format_
        levels = [level for level in range(format_.ndim) if format_.levels[level] in "su"]
        self.counts = {level: build.register("count", INT64, 0) for level in levels}
        remembered = max((depth for depth in map(self._depth, levels) if depth < format_.ndim), default=0)
        self._previous = [build.register("previous", INT64, -1) for _ in range(remembered)]

    def _depth(self, level: int) -> int:
        """How many coordinates a position of this level stands for."""
        return self._depth(level + 1) if self._format.is_singleton(level + 1) else level + 1

    def enter(self, coordinates: Sequence[Expr]) -> None:
        is_new: list[Scalar] = [scalar(False)]
        for previous, coordinate in zip(self._previous, coordinates, strict=False):
            is_new.append(is_new[-1] | op("not_equal", previous, coordinate))
        for level, count in self.counts.items():
            depth = self._depth(level)
            self._build.assign(count, count + (is_new[depth].astype(INT64) if depth < self._format.ndim else 1))
        for previous, coordinate in zip(self._previous, coordinates, strict=False):
            self._build.assign(previous, coordinate)


def _allocate(
    build: Builder, name: str, kind: TensorType, shape: tuple[Expr, ...], totals: Mapping[int, Load]
) -> Stored:
    def resized(hint: str, dtype: np.dtype[np.generic], *extents: Expr) -> Tensor:
        sizes = [sym(build.namer.fresh(f"{hint}_size")) for _ in extents]
        tensor = build.tensor(hint, dtype, *sizes, resizable=True)
        build.add(Allocate(tensor.name, extents))
        return tensor

    format_, positions = kind.format, [ONE]
    offsets: dict[int, Tensor] = {}
    coordinates: dict[int, Tensor] = {}
    for level, mode in enumerate(format_.order):
        prefix = f"{name}{level + 1}"
        if not format_.has_coordinates(level):
            positions.append(shape[mode])
            continue
        if format_.has_offsets(level):
            offsets[level] = resized(f"{prefix}_pos", kind.offset_dtype, product(positions) + 1)
        if level in totals:
            positions = [build.bind(f"{prefix}_stored", totals[level], limit=_MOST_ENTRIES)]
        if level in offsets and kind.offset_dtype.itemsize < INT64.itemsize:
            with build.if_(scalar(positions[0]) > int(np.iinfo(kind.offset_dtype).max)):
                build.add(Raise("OverflowError", f"{name} has too many entries for offsets of {kind.offset_dtype}"))
        coordinates[level] = resized(f"{prefix}_crd", kind.coordinate_dtype, *positions)
    values = resized(f"{name}_vals", kind.dtype, *positions)
    if format_.sparse_depth < format_.ndim:
        fill_with_zeros(build, values)
    return Stored(format_, shape, values, offsets, coordinates)


def _room(build: Builder, starts: Tensor, number: Expr, coordinates: Tensor) -> Range:
    stop = build.bind("stop", starts[number + 1], limit=coordinates.shape[0] + 1)
    return Range(build.bind("start", starts[number], limit=stop + 1), stop)


def _store(
    build: Builder,
    result: Stored,
    tally: _Tally,
    rooms: Mapping[int, Range],
    ends: Mapping[int, Tensor],
    coordinates: Sequence[Expr],
    value: Scalar,
) -> None:
    tally.enter(coordinates)
    axes, segment = [ZERO], ZERO
    for level, coordinate in enumerate(coordinates):
        if level in rooms:
            position = rooms[level].start + build.bind("rank", tally.counts[level] - 1, limit=rooms[level].length)
            if level in ends:
                end = segment + 1
                if len(axes) > 1 and level > 1:
                    end = build.bind("end", end, limit=ends[level].shape[0])
                build.assign(ends[level][end], position + 1, "maximum")
            axes, segment = [position], position
        if level in result.coordinates:
            build.assign(result.coordinates[level][axes[0]], coordinate)
        else:
            axes, segment = [*axes, coordinate], segment * result.extent(level) + coordinate
    build.assign(result.values[tuple(axes)], value)
