"""`sdflow.index_program`: an expression in tensor index notation, compiled for the tensors that it is called with."""

from __future__ import annotations

import functools
import operator
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from sdflow.api.compile import compile
from sdflow.api.dispatch import MOST_GRAPHS, Dispatcher, Resolved, compiling, kept
from sdflow.api.index_call import Inputs, sparse_result
from sdflow.api.index_operands import annotate
from sdflow.api.variants import GPU_TARGETS
from sdflow.errors import SdflowError
from sdflow.frontend.index import Assignment, Format, Lowered, TensorType, lower, parse
from sdflow.frontend.index.lowering import result_dtype
from sdflow.frontend.index.splitting import split
from sdflow.ir import DType, Graph
from sdflow.ir.dtypes import FLOAT64, as_dtype
from sdflow.runtime.calling.call import split_options
from sdflow.runtime.calling.caller import Caller
from sdflow.runtime.calling.shortcuts import Terms
from sdflow.runtime.calling.signature import ArgumentError, Signature
from sdflow.runtime.cpu.host import host_device

DEFAULT_SIZE = 42


def index_program(
    expression: str,
    formats: Mapping[str, str] | None = None,
    schedule: str | Sequence[str] | None = None,
    target: str | None = None,
    *,
    dtypes: Mapping[str, Any] | None = None,
    sizes: Mapping[str, int] | None = None,
) -> IndexProgram:
    """Makes an expression such as "y(i) = A(i,j) * x(j)" a program, which takes its operands by name or in order.

    formats   TACO's letters by tensor. An operand that is left out keeps the format that it comes in; a result is dense
    schedule  TACO's commands. Without any, the planner chooses
    target    by default "cuda" for device arrays or a GPU schedule, and otherwise "cpu"
    dtypes    by tensor. By default operands keep their own, and the result's follows NumPy's promotion
    sizes     by index, for one that no operand has
    """
    return IndexProgram(expression, formats, schedule, target, dtypes, sizes)


@dataclass(frozen=True)
class _Lowering:
    lowered: Lowered
    signature: Signature


class IndexProgram(Dispatcher):
    """Call it with its operands, and with `out=` and `stream=` besides. `prefix` goes before its graph's name."""

    def __init__(
        self,
        expression: str,
        formats: Mapping[str, str] | None = None,
        schedule: str | Sequence[str] | None = None,
        target: str | None = None,
        dtypes: Mapping[str, Any] | None = None,
        sizes: Mapping[str, int] | None = None,
        prefix: str = "",
    ) -> None:
        self._prefix = prefix
        self.assignment: Assignment = parse(expression)
        result = self.assignment.result
        orders = {result.tensor: len(result.indices), **self.assignment.operands}
        self.formats = {name: _format(name, text, orders[name]) for name, text in _among("formats", formats, orders)}
        self.dtypes = {name: _dtype(name, dtype) for name, dtype in _among("dtypes", dtypes, orders)}
        self.sizes = {name: _size(name, size) for name, size in _among("sizes", sizes, self.assignment.indices)}
        self.schedule = _commands(schedule)
        self.is_scheduled = bool(self.schedule)
        if self.schedule and _implies_gpu(self.schedule):
            if target == "cpu":
                raise SdflowError("The schedule has GPU units.", remedy='Use target="cuda" or target="emulator".')
            target = target or "cuda"
        self._recipe = expression, formats, schedule, target, dtypes, sizes, prefix
        self._lowerings: dict[Hashable, _Lowering] = {}
        super().__init__(target)
        if self.schedule and self.formats.keys() >= {name for name, order in orders.items() if order > 1} - {
            result.tensor
        }:
            self._declared()  # so that an illegal command is refused here

    def __repr__(self) -> str:
        formats = "".join(f", {name}: {format_}" for name, format_ in self.formats.items())
        return f"<index program {self.assignment}{formats}>"

    def __reduce__(self) -> tuple[Any, ...]:
        return IndexProgram, self._recipe

    def to_graph(self, /, *args: Any, **kwargs: Any) -> Graph:
        """The graph with its schedule, but not optimised: for example operands, or else for the declared types."""
        return (self.resolve(args, kwargs).graph if args or kwargs else self._declared().lowered.graph).copy()

    @property
    def source(self) -> str:
        """The code of the latest variant, or before any call, for the declared types."""
        if self.variants:
            return self.variants[-1].source
        from sdflow.transformations import optimize

        graph, target = self.to_graph(), self.target or "cpu"
        return compile(graph if self.schedule else optimize(graph, target, host_device()), target).source

    @property
    def notes(self) -> tuple[str, ...]:
        """What the compiler has to say of the declared formats, such as that an operand must be converted."""
        return self._declared().lowered.notes

    def resolve(self, args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> Resolved:
        _, out, stream = split_options(kwargs, self.assignment.operands)
        caller = Caller(stream)
        inputs = Inputs(self.assignment, self._named(args, kwargs), caller)
        target = self.target_for(caller)
        sizes = inputs.sizes(self.sizes, out)
        types = inputs.types(self.formats, self.dtypes, target in GPU_TARGETS, keeps_order=not self.schedule)
        lowering = self._lowering(types, sizes, target, inputs.spacings)
        lowered, is_dense = lowering.lowered, lowering.lowered.result.format.is_dense
        if out is not None and not is_dense:
            raise ArgumentError("out= cannot take a sparse result.", remedy="Use what the call returns.")
        bound = inputs.bind(lowered, sizes)
        binding = lowering.signature.unify(bound.values)
        shape = tuple(sizes[index] for index in self.assignment.result.indices)
        finish = None if is_dense else functools.partial(sparse_result, inputs.library, lowered.result.format, shape)
        terms = Terms(conditions=None, finish=finish)
        return Resolved(lowered.graph, binding, caller, out, bound.paths, terms, bound.sparsity, bound.repeatable)

    def _named(self, args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> dict[str, Any]:
        operands = self.assignment.operands
        named = split_options(kwargs, operands)[0]
        if len(args) + len(named) != len(operands) or named.keys() != set(list(operands)[len(args) :]):
            given = ", ".join([f"{len(args)} by position"] * bool(args) + list(named)) or "nothing"
            raise ArgumentError(f"{self.assignment} takes {', '.join(operands) or 'nothing'}, but got {given}.")
        return {**dict(zip(operands, args, strict=False)), **{name: named[name] for name in operands if name in named}}

    def _declared(self) -> _Lowering:
        sizes = {index: self.sizes.get(index, DEFAULT_SIZE) for index in self.assignment.indices}
        types = {
            access.tensor: TensorType(
                self.formats.get(access.tensor, Format.dense(len(access.indices))),
                self.dtypes.get(access.tensor, FLOAT64),
                shape=tuple(sizes[index] for index in access.indices),
            )
            for access in self.assignment.accesses
        }
        return self._lowering(types, sizes, self.target or "cpu", "declared")

    def _lowering(
        self, types: Mapping[str, TensorType], sizes: Mapping[str, int], target: str, distinction: Hashable
    ) -> _Lowering:
        """The hints of the first call stay, since each variant brings its own."""
        plain = [(t.format, t.dtype, t.offset_dtype, t.coordinate_dtype) for t in types.values()]
        result = self._result_type(types, sizes)
        steps = () if self.schedule else split(self.assignment, types, result)  # a schedule names the loops as written
        key = *plain, steps, result.offset_dtype, result.coordinate_dtype, target, distinction
        with compiling():
            if key not in self._lowerings:
                lowered = lower(self.assignment, types, result, steps)
                lowered.graph.name = self._prefix + lowered.graph.name
                annotate(lowered, self.assignment)
                if self.schedule:
                    from sdflow.api.index_schedule import apply_schedule

                    apply_schedule(lowered.graph, lowered, self.schedule, target)
                kept(self._lowerings, key, _Lowering(lowered, Signature.of(lowered.graph)), MOST_GRAPHS)
            return self._lowerings[key]

    def _result_type(self, types: Mapping[str, TensorType], sizes: Mapping[str, int]) -> TensorType:
        """Its indices are 64-bit if any operand's are, or if its shape calls for that."""
        result = self.assignment.result
        shape = tuple(sizes[index] for index in result.indices)
        widths = [dtype for t in types.values() for dtype in (t.offset_dtype, t.coordinate_dtype)]
        width = np.result_type(np.int32 if max(shape, default=0) < 2**31 else np.int64, *widths)
        format_ = self.formats.get(result.tensor, Format.dense(len(shape)))
        dtype = self.dtypes.get(result.tensor) or result_dtype(self.assignment, {n: t.dtype for n, t in types.items()})
        return TensorType(format_, dtype, width, width, shape)


def _implies_gpu(schedule: Sequence[str]) -> bool:
    from sdflow.api.index_schedule import implies_gpu  # the transformations are slow to import

    return implies_gpu(schedule)


def _among(
    option: str, given: Mapping[str, Any] | None, known: Sequence[str] | Mapping[str, int]
) -> list[tuple[str, Any]]:
    if given is not None and not isinstance(given, Mapping):
        raise SdflowError(f"{option} takes a dict by name, not {type(given).__name__}.")
    for name in given or {}:
        if name not in known:
            raise SdflowError(
                f"{option} names {name!r}, which the expression lacks.", remedy=f"It has: {', '.join(known)}."
            )
    return list((given or {}).items())


def _format(name: str, text: str, order: int) -> Format:
    format_ = Format.parse(text)
    if format_.ndim != order:
        raise SdflowError(f"The format of {name}, {format_}, has {format_.ndim} levels, but {name} has {order} modes.")
    return format_


def _dtype(name: str, dtype: Any) -> DType:
    try:
        return as_dtype(dtype)
    except (TypeError, ValueError):
        raise SdflowError(f"The dtype of {name}, {dtype!r}, is not one of NumPy's.") from None


def _size(index: str, size: Any) -> int:
    if not isinstance(size, int | np.integer) or not 0 <= size < 2**63:
        raise SdflowError(f"The size of {index} is {size!r}.", remedy="Give a whole number that is not negative.")
    return operator.index(size)


def _commands(schedule: str | Sequence[str] | None) -> list[str]:
    parts = [schedule] if isinstance(schedule, str) else schedule or []
    if not isinstance(parts, Sequence) or not all(isinstance(part, str) for part in parts):
        raise SdflowError("A schedule is text, or a list of texts.", remedy='For example: "split(i,i0,i1,32)".')
    return [part for part in parts if part.strip()]
