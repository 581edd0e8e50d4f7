"""Read a time loop as sweeps over a grid, and work out how far around a tile each one has to reach."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from sdflow.analysis import facts_at
from sdflow.errors import Refusal, Refused
from sdflow.ir import Assign, Index, Load, Loop, Map, Statement, Storage, Tensor, title
from sdflow.symbolic import Expr, Func, Range, at_least, at_most
from sdflow.transformations.control.liveness import is_live_after

Offset = tuple[int, ...]
_NEAR = 8
"""So short a distance is taken as it is, though the way over the edge of a small grid may be shorter."""


class Reach(NamedTuple):
    """A box, by how far its lower and upper corners lie from those of a tile."""

    low: Offset
    high: Offset

    def __or__(self, other: Reach | None) -> Reach:
        other = other or self
        return Reach(tuple(map(min, self.low, other.low)), tuple(map(max, self.high, other.high)))

    def moved(self, offset: Offset, times: int = 1) -> Reach:
        return self.grown(Reach(offset, offset), times)

    def grown(self, growth: Reach, times: int) -> Reach:
        low, high = (
            tuple(a + times * b for a, b in zip(*pair, strict=True)) for pair in zip(self, growth, strict=True)
        )
        return Reach(low, high)

    @property
    def margins(self) -> tuple[int, ...]:
        """How much larger than the tile the box is."""
        return tuple(high - low for low, high in zip(self.low, self.high, strict=True))


@dataclass(frozen=True)
class Sweep:
    """A map seen from the point of the grid that it first writes. `params` has the parameter of each dimension.

    `wraps` holds the dimensions along which it reaches over one edge of the grid to the other.
    """

    node: Map
    steps: tuple[Assign, ...]
    point: tuple[Expr, ...]
    params: tuple[str | None, ...]
    domain: tuple[Range, ...]
    reads: tuple[tuple[str, Offset], ...]
    writes: tuple[tuple[str, Offset], ...]
    offsets: Mapping[Load, Offset]
    wraps: frozenset[int]

    @property
    def is_alike_everywhere(self) -> bool:
        """Whether it uses its position only to reach the fields."""
        leaves = (node for step in self.steps for node in step.value.walk() if isinstance(node, Load | Index))
        return all(node in self.offsets or node.symbols.isdisjoint(self.node.indices) for node in leaves)


@dataclass(frozen=True)
class Stencil:
    """`fields` are the arrays that the loop changes. It reads them at constant offsets, and all others as it likes."""

    loop: Loop
    fields: Mapping[str, Tensor]
    sweeps: tuple[Sweep, ...]

    @property
    def ndim(self) -> int:
        return len(self.sweeps[0].point)

    @property
    def tile(self) -> Reach:
        return Reach((0,) * self.ndim, (0,) * self.ndim)

    @cached_property
    def periods(self) -> dict[int, Expr]:
        """The extent of each periodic dimension. Tiles see the grid as repeated without end along those."""
        shape = next(iter(self.fields.values())).shape
        return {axis: shape[axis] for axis in sorted(frozenset().union(*(sweep.wraps for sweep in self.sweeps)))}

    @cached_property
    def refilled(self) -> dict[str, tuple[Range, ...]]:
        """The fields of which each trip first overwrites all that ever changes, with that part."""
        boxes = {name: self._refilled_part(name) for name in self.fields}
        return {name: box for name, box in boxes.items() if box is not None}

    def _refilled_part(self, name: str) -> tuple[Range, ...] | None:
        first = next(sweep for sweep in self.sweeps if name in sweep.node.uses.tensors)
        box, *others = (_moved(s.domain, offset) for s in self.sweeps for field, offset in s.writes if field == name)
        if name in self.loop.tensors:
            return box
        if first.wraps and any(any(offset) for field, offset in first.writes if field == name):
            return None  # the part may lie on both sides of an edge
        pairs = (pair for other in others for pair in zip(box, other, strict=True))
        tests = (test for a, b in pairs for test in (at_most(a.start, b.start), at_least(a.stop, b.stop)))
        return box if name not in first.node.uses.reads and all(map(facts_at(self.loop).proves, tests)) else None

    @cached_property
    def carried(self) -> tuple[str, ...]:
        """The fields through which one trip depends on the last."""
        return tuple(name for name in self.fields if name not in self.refilled)

    @cached_property
    def outlasting(self) -> tuple[str, ...]:
        """The refilled fields whose last values are wanted after the loop."""
        return tuple(name for name in self.refilled if name not in self.loop.tensors and is_live_after(name, self.loop))

    @cached_property
    def _needs(self) -> tuple[tuple[Reach, ...], dict[str, Reach]]:
        """From the end of a trip to its start: where each sweep has to compute, and how much of each field is used."""
        needs = dict.fromkeys((*self.carried, *self.outlasting), self.tile)
        regions: list[Reach] = []
        for sweep in reversed(self.sweeps):
            wanted = [needs[name].moved(offset, -1) for name, offset in sweep.writes if name in needs]
            regions.insert(0, _hull(wanted or [self.tile]))
            for name, offset in (*sweep.reads, *sweep.writes):
                needs[name] = regions[0].moved(offset) | needs.get(name)
        return tuple(regions), needs

    @property
    def regions(self) -> tuple[Reach, ...]:
        """Where each sweep of the last trip has to compute."""
        return self._needs[0]

    @cached_property
    def growth(self) -> Reach:
        """How much further each earlier trip has to reach."""
        return _hull([self.tile, *(self._needs[1][name] for name in self.carried)])

    def box(self, name: str, trips: int) -> Reach:
        """The part of a field that some trips on one tile use."""
        last = self.growth if name in self.carried else self._needs[1][name]
        return last.grown(self.growth, trips - 1)

    def window(self, trips: int) -> Reach:
        """A box around all fields' parts."""
        return _hull(self.box(name, trips) for name in self.fields)


def _hull(boxes: Iterable[Reach]) -> Reach:
    result, *others = boxes
    for box in others:
        result |= box
    return result


def _moved(box: tuple[Range, ...], offset: Offset) -> tuple[Range, ...]:
    return tuple(Range(part.start + by, part.stop + by) for part, by in zip(box, offset, strict=True))


def as_stencil(loop: Loop) -> Stencil | Refusal:
    if loop.axis is None or not loop.body.structured or not loop.body.statements():
        return Refusal("this is not a counted loop of sweeps.")
    fields = {name: loop.tensor(name) for name in sorted(loop.body.uses.changes)}
    for tensor in fields.values():
        if tensor.storage != Storage.HOST or tensor.resizable or loop.axis.name in tensor.symbols:
            return Refusal(f"{tensor.name} is not a host array of fixed size.", remedy="Tile first, then offload.")
    if len({tensor.ndim for tensor in fields.values()}) != 1 or not all(tensor.ndim for tensor in fields.values()):
        return Refusal("the arrays that the loop changes are not all on one grid.")
    if not fields.keys() >= loop.tensors.keys():
        return Refusal("the loop owns an array that it never writes.")
    try:
        stencil = Stencil(loop, fields, tuple(_sweep(step, loop.axis.name, fields) for step in loop.body.statements()))
    except Refused as refused:
        return refused.refusal
    if any(field.shape[axis] != period for axis, period in stencil.periods.items() for field in fields.values()):
        return Refusal("the arrays that the loop changes differ in size along a periodic dimension.")
    return stencil


def _sweep(node: Statement, time: str, fields: Mapping[str, Tensor]) -> Sweep:
    if not isinstance(node, Map) or node.schedule or node.derived or node.bindings or not node.body.structured:
        raise Refused(Refusal(f"`{title(node)}` is not a plain map.", node.location))
    steps = tuple(step for step in node.body.statements() if isinstance(step, Assign) and not step.target.wcr)
    stores = [step.element for step in steps if step.target.name in fields]
    if len(steps) < len(node.body.statements()) or not stores or any(t.shape for t in node.tensors.values()):
        raise Refused(Refusal(f"{title(node)} does more than assign elements of the grid.", node.location))
    point, ranges = stores[0].indices, {axis.name: axis.range for axis in node.params if axis.length != 1}
    params = tuple(next((name for name in ranges if index.coefficient(name) == 1), None) for index in point)
    starts = tuple(index.substitute({axis.name: axis.range.start for axis in node.params}) for index in point)
    lengths = (ranges[name].length if name else 1 for name in params)
    domain = tuple(Range(start, start + length) for start, length in zip(starts, lengths, strict=True))
    is_regular = all(
        len(index.symbols & ranges.keys()) == bool(name) for index, name in zip(point, params, strict=True)
    )
    is_regular &= sorted(filter(None, params)) == sorted(ranges) and all(part.step == 1 for part in ranges.values())
    if not is_regular or any(time in part.symbols for part in domain):
        raise Refused(Refusal(f"{title(node)} does not write the same dense box in every trip.", node.location))
    loads = dict.fromkeys(load for step in steps for load in step.value.loads if load.tensor in fields)
    distances = {element: _distances(node, point, element, fields) for element in (*loads, *stores)}
    offsets = {element: tuple(gap for gap, _ in found) for element, found in distances.items()}
    wraps = frozenset(axis for found in distances.values() for axis, (_, is_wrapped) in enumerate(found) if is_wrapped)
    reads, writes = (tuple((element.tensor, offsets[element]) for element in part) for part in (loads, stores))
    return Sweep(node, steps, point, params, domain, reads, writes, offsets, wraps)


def _distances(
    node: Map, point: tuple[Expr, ...], element: Load, fields: Mapping[str, Tensor]
) -> list[tuple[int, bool]]:
    """Along each dimension: how far the element lies from the point, and whether that way leads over an edge."""
    single = {axis.name: axis.range.start for axis in node.params if axis.length == 1}
    found = []
    for index, centre, extent in zip(element.indices, point, fields[element.tensor].shape, strict=True):
        dividend = _without_remainder(index, extent)
        gap = (dividend - centre).substitute(single)
        ways = [way.offset for way in (gap, gap - extent, gap + extent) if way.is_constant]
        if not ways:
            raise Refused(Refusal(f"{element} is not at a constant distance from what is written.", node.location))
        shortest = ways[0] if abs(ways[0]) <= _NEAR else min(ways, key=abs)
        found.append((shortest, dividend != index or gap != shortest))
    return found


def _without_remainder(index: Expr, extent: Expr) -> Expr:
    """`i` for `i % extent`, and any other index as it is."""
    match index.terms:
        case [((Func(kind="mod", args=(dividend, divisor)),), 1)] if divisor == extent:
            return dividend
    return index
