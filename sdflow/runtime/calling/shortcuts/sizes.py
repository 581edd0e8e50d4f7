"""A signature's binding as formulas: which numbers a call may have, and the symbols and results that follow."""

from __future__ import annotations

import itertools
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from enum import IntEnum
from typing import NamedTuple

from sdflow.codegen.abi import Module
from sdflow.ir import Tensor
from sdflow.runtime.calling.shortcuts.formulas import Formulas
from sdflow.runtime.calling.signature import Signature
from sdflow.symbolic import Condition, Expr, at_least, equal, expr, sym, total


class SlotKind(IntEnum):
    """An array among the leaves, a number among them, a new array, and one whose size depends on data."""

    GIVEN = 0
    SCALAR = 1
    NEW = 2
    RESIZED = 3


class Slot(NamedTuple):
    """A tensor of the module. `stride_bytes` is the unit in which its library counts strides."""

    kind: SlotKind
    leaf: int
    rank: int
    itemsize: int
    stride_bytes: int
    written: bool


class Numbers(NamedTuple):
    """Those of a call. `starts` says where each leaf's begin. Those of the `fixed` leaves must stay as they are."""

    values: Sequence[int]
    starts: Sequence[int]
    fixed: Collection[int]

    def of(self, leaf: int) -> range:
        return range(self.starts[leaf], self.starts[leaf + 1])


def has_no_gaps(tensor: Tensor) -> Condition:
    """For strides that are not negative."""
    last = total((extent - 1) * stride for extent, stride in zip(tensor.shape, tensor.layout, strict=True))
    return equal(last + 1, tensor.size)


class Sizes:
    """`integers` has the leaf of each symbol that is an argument."""

    def __init__(
        self,
        signature: Signature,
        symbols: Mapping[str, int],
        slots: Mapping[str, Slot],
        integers: Mapping[str, int],
        numbers: Numbers,
    ) -> None:
        self._signature, self._symbols, self._slots, self._numbers = signature, symbols, slots, numbers
        self._integers = {name: numbers.starts[leaf] for name, leaf in integers.items() if leaf not in numbers.fixed}
        self._arrays = [
            (signature.tensors[name], slot)
            for name, slot in slots.items()
            if slot.kind == SlotKind.GIVEN and slot.leaf not in numbers.fixed
        ]
        self._free = self._free_symbols()
        self._formulas = Formulas(symbols, self._free)

    def formulas(self, module: Module, conditions: Iterable[Condition]) -> Formulas:
        formulas, signature = self._formulas, self._signature
        self._match_numbers()
        signs = [at_least(sym(name), 0) for name in self._free if signature.symbols[name].nonnegative]
        assumed = [assumption for assumption in signature.assumptions if isinstance(assumption, Condition)]
        for condition in (*signs, *assumed, *(guard[0] for guard in signature.guards), *conditions):
            formulas.require(condition)
        formulas.leave(sym(name) if name in self._symbols else 0 for name in module.symbols)
        for name, slot in self._slots.items():
            tensor = signature.tensors[name]
            if slot.kind == SlotKind.RESIZED:
                formulas.leave(module.symbols.index(str(extent)) for extent in tensor.shape)
            elif slot.kind == SlotKind.NEW:
                formulas.leave([*self._shape(tensor), *_strides(tensor, slot)])
                if tensor.strides:
                    formulas.require(has_no_gaps(tensor))
        return formulas

    def _free_symbols(self) -> dict[str, int]:
        """Those that are an integer argument or a whole extent, and that no check in Python depends on."""
        free = dict(self._integers)
        for tensor, slot in self._arrays:
            for position, extent in enumerate(tensor.shape, self._numbers.starts[slot.leaf]):
                if extent.name:
                    free.setdefault(extent.name, position)
        checked = [tensor.facts.within.symbols for tensor in self._signature.inputs if tensor.facts.within]
        return {name: position for name, position in free.items() if not any(name in used for used in checked)}

    def _match_numbers(self) -> None:
        """A number that does not follow from the symbols has to stay as it is, unless it is only data."""
        expected: dict[int, Expr | int] = dict(enumerate(self._numbers.values))
        expected |= {position: sym(name) for name, position in self._integers.items()}
        for tensor, slot in self._arrays:
            expected |= self._layout(tensor, slot)
        scalars = [slot.leaf for slot in self._slots.values() if slot.kind == SlotKind.SCALAR]
        data = {position for leaf in scalars for position in self._numbers.of(leaf)}
        for position, value in expected.items():
            if position not in data:
                self._formulas.match(position, value)

    def _layout(self, tensor: Tensor, slot: Slot) -> Iterator[tuple[int, Expr]]:
        """A stride that is never stepped may be anything, so it does not follow."""
        first = self._numbers.starts[slot.leaf]
        shape = self._numbers.values[first : first + slot.rank]
        yield from enumerate(self._shape(tensor), first)
        for axis, stride in enumerate(_strides(tensor, slot)):
            if shape[axis] > 1 and 0 not in shape:
                yield first + slot.rank + axis, stride

    def _shape(self, tensor: Tensor) -> list[Expr]:
        """Traces and libraries tell extents of 0 and 1 from the others, and go by the order of the strides."""
        require = self._formulas.require
        now = {value: value.evaluate(self._symbols) for value in (*tensor.shape, *(tensor.strides or ()))}
        for extent in tensor.shape:
            if self._formulas.varies(extent):
                require(at_least(extent, 2) if now[extent] > 1 else equal(extent, now[extent]))
        axes = [axis for axis in zip(tensor.strides or (), tensor.shape, strict=False) if now[axis[1]] > 1]
        axes.sort(key=lambda axis: abs(now[axis[0]]))
        steps = [(stride if now[stride] >= 0 else -stride, extent) for stride, extent in axes]
        for (inner, extent), (outer, _) in itertools.pairwise(steps):
            is_nested = at_least(outer, inner * extent)
            require(is_nested if is_nested.holds(self._symbols) else equal(extent, now[extent]))
        return [extent if now[extent] > 1 else expr(max(now[extent], 0)) for extent in tensor.shape]


def _strides(tensor: Tensor, slot: Slot) -> list[Expr]:
    return [stride * (slot.itemsize // slot.stride_bytes) for stride in tensor.layout]
