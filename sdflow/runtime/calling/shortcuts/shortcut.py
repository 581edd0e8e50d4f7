"""What must be kept of a call to repeat it, and whether it can be repeated at all."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from sdflow.ir import Result, Results
from sdflow.ir.dtypes import DType
from sdflow.ir.graph import flatten_results
from sdflow.runtime.calling.arrays import DeviceArray
from sdflow.runtime.calling.call import Call, converted, nested
from sdflow.runtime.calling.facts import has_facts
from sdflow.runtime.calling.libraries import ALIGNMENT, library_of
from sdflow.runtime.calling.signature import Signature, layout_of
from sdflow.runtime.executables import Generated
from sdflow.symbolic import Condition

NEW = -1
_LEAST, _MOST = -(2**63), 2**63 - 1
_IMMUTABLE = (int, float, complex, str, np.number, np.bool_, np.dtype)


class Slot(NamedTuple):
    """A tensor of the module: the value at `source`, or a NEW array. A `scalar` one is a plain number."""

    source: int
    dtype: DType
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    written: bool
    scalar: bool


class FreeSymbol(NamedTuple):
    """A symbol slot that takes the integer at `source`, if that is in [low, high]."""

    slot: int
    source: int
    low: int
    high: int


class Watched(NamedTuple):
    """What the code was made from, besides arguments. It is surely current if each reader gives its object."""

    identities: tuple[tuple[Callable[[], object], object], ...] | None = ()
    is_current: Callable[[], bool] = lambda: True


@dataclass(frozen=True)
class Finish:
    """Makes what a call returns from the objects in its slots."""

    results: Results
    picks: tuple[tuple[Result, int], ...]

    def __call__(self, objects: Sequence[Any]) -> Any:
        return nested(self.results, iter([converted(result, objects[slot]) for result, slot in self.picks]))

    def only(self, kind: str) -> int | None:
        """The slot that is returned alone, as this kind of result."""
        return self.picks[0][1] if isinstance(self.results, Result) and self.picks[0][0].kind == kind else None


@dataclass(frozen=True)
class Shortcut:
    """`extras`, which are defaults and captured arrays, count as values after the call's own."""

    executable: Generated
    slots: tuple[Slot, ...]
    symbols: tuple[int, ...]
    free: tuple[FreeSymbol, ...]
    pins: tuple[tuple[int, Any], ...]
    extras: tuple[Any, ...]
    stream: int | None
    watched: Watched
    finish: Finish


def shortcut_of(
    call: Call,
    args: tuple[Any, ...],
    kwargs: Mapping[str, Any],
    sources: Mapping[str, int],
    watched: Watched,
) -> Shortcut | None:
    executable, symbols = call.executable, call.binding.symbols
    if not isinstance(executable, Generated) or not _is_repeatable(call):
        return None
    tensors, values = executable.module.tensors, (*args, *kwargs.values())
    positions = {name: len(args) + at for at, name in enumerate(kwargs)}
    has_out = any(out is not None for out in call.outs)
    extras = {name: array for name, array in call.binding.arrays.items() if name not in sources}
    sources = {
        **sources,
        **{name: len(values) + at for at, name in enumerate(extras)},
        **({call.results[0].tensor: positions["out"]} if has_out else {}),
    }
    slots = tuple(_slot(call, name, sources.get(name, NEW), (*values, *extras.values())) for name in tensors)
    integers = {name: sources[name] for name in symbols if name in sources and type(values[sources[name]]) is int}
    free = _free_symbols(executable, symbols, integers)
    stream = positions["stream"] if call.caller.stream is not None and not isinstance(kwargs["stream"], int) else None
    varying = {stream, *(slot.source for slot in slots), *(symbol.source for symbol in free)}
    pins = tuple((position, value) for position, value in enumerate(values) if position not in varying)
    picks = tuple(
        (Result(r.tensor) if has_out else r, tensors.index(r.tensor)) for r in flatten_results(call.signature.results)
    )
    numbers_return = any(slots[slot].scalar for _, slot in picks)
    extras_change = any(
        isinstance(x, DeviceArray) or (not x.ndim and n in call.signature.written) for n, x in extras.items()
    )
    if numbers_return or extras_change or not all(_is_immutable(value) for _, value in pins):
        return None
    finish = Finish(call.signature.results, picks)
    return Shortcut(
        executable,
        slots,
        executable.symbol_slots(symbols),
        free,
        pins,
        tuple(extras.values()),
        stream,
        watched,
        finish,
    )


def _is_repeatable(call: Call) -> bool:
    """Whether the key says all that the call depended on, and it used every array in place."""
    signature = call.signature
    return (
        call.is_direct
        and not any(has_facts(tensor) or tensor.resizable for tensor in signature.tensors.values())
        and all(origin.library.probe and origin.array is origin.view for origin in call.caller.origins.values())
        and all(ALIGNMENT % signature.alignment(name) == 0 for name in signature.tensors)
        and (len(call.outs) == 1 or all(out is None for out in call.outs))
    )


def _slot(call: Call, name: str, source: int, values: Sequence[Any]) -> Slot:
    tensor = call.signature.tensors[name]
    scalar = source != NEW and library_of(values[source]) is None
    return Slot(source, tensor.dtype, *layout_of(tensor, call.binding.symbols), name in call.signature.written, scalar)


def _is_immutable(value: object) -> bool:
    """An object that is known by its identity counts too: what a trace read from it is watched."""
    if isinstance(value, tuple):
        return all(map(_is_immutable, value))
    return (
        isinstance(value, _IMMUTABLE)
        or value is None
        or (type(value).__hash__ is object.__hash__ and not library_of(value))
    )


def _free_symbols(
    executable: Generated, symbols: Mapping[str, int], sources: Mapping[str, int]
) -> tuple[FreeSymbol, ...]:
    """The integer arguments that can change without changing any layout."""
    free, fixed = [], dict(symbols)
    for name, source in sources.items():
        others = {other: value for other, value in fixed.items() if other != name}
        if name in executable.module.symbols and (bounds := _bounds(executable.signature, name, others)):
            free.append(FreeSymbol(executable.module.symbols.index(name), source, *bounds))
            fixed = others
    return tuple(free)


def _bounds(signature: Signature, name: str, fixed: Mapping[str, int]) -> tuple[int, int] | None:
    """The interval that the assumptions allow a symbol, if they ask no more of it than that."""
    if any(name in tensor.symbols for tensor in signature.tensors.values()):
        return None
    low, high = 0 if signature.symbols[name].nonnegative else _LEAST, _MOST
    for condition in (*signature.assumptions, *(guard[0] for guard in signature.guards)):
        if isinstance(condition, Condition) and name in condition.symbols:
            value = condition.value.substitute(fixed)
            slope = value.coefficient(name)
            if condition.relation != ">=" or value.symbols != {name} or slope is None:
                return None
            if slope.offset > 0:
                low = max(low, -(value.offset // slope.offset))
            else:
                high = min(high, value.offset // -slope.offset)
    return low, high
