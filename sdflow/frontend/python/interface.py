"""The values that stand for a graph's arguments."""

from __future__ import annotations

import ast
import builtins
import inspect
from collections import ChainMap
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from functools import partial
from types import FunctionType
from typing import Any

import numpy as np

from sdflow.errors import SdflowError, Unsupported
from sdflow.frontend.arrays.arguments import (
    ArraySpec,
    Constant,
    LongList,
    Opened,
    Packed,
    ScalarSpec,
    SparseSpec,
    Spec,
    Structured,
    Unlabelled,
    Unread,
    members_in,
    spec_of,
    tuple_like,
)
from sdflow.frontend.arrays.guards import Parameter
from sdflow.frontend.arrays.values import (
    Array,
    Listed,
    Value,
    axes,
    integer,
    typed_integer,
)
from sdflow.frontend.python import records, sparse_inputs
from sdflow.frontend.python.frames import Frame
from sdflow.frontend.python.heap import Instance, Origin
from sdflow.frontend.python.labelled import Labelled
from sdflow.frontend.python.language import Symbol, Type, symbol
from sdflow.frontend.python.operators import OPERATORS
from sdflow.frontend.python.source import Definition
from sdflow.frontend.python.strategy import ARGUMENT
from sdflow.frontend.python.tracer import Tracer
from sdflow.ir import DType, Tensor
from sdflow.symbolic import ONE, Expr, expr, product, total

Path = tuple[str | int, ...]
_GUESSED_INT = 5040


class Inputs:
    """Declares the graph's arguments. `paths` says where in the call each one is found."""

    def __init__(self, t: Tracer, parameters: list[str], has_examples: bool) -> None:
        self.t, self._has_examples = t, has_examples
        self.names: list[str] = []
        self.paths: dict[str, Path] = {}
        self._buffers: dict[str, Tensor] = {}
        t.namer.taken.update(parameters)

    def values(self, specs: Mapping[str, Spec | Type], annotations: Mapping[str, object]) -> dict[str, Value]:
        """Annotated sizes come first, so that they take their examples from the arrays."""
        for name, spec in specs.items():
            annotation = annotations.get(name)
            if isinstance(spec, ArraySpec) and isinstance(annotation, Type) and annotation.shape is not None:
                self._check_annotation(name, spec, annotation)
                for extent, example in zip(annotation.shape, spec.shape, strict=True):
                    if extent.name:
                        self.t.outside.symbol(extent.name, example)
        return {name: self._value(spec, (name,), annotations.get(name)) for name, spec in specs.items()}

    def _check_annotation(self, name: str, spec: ArraySpec, annotation: Type) -> None:
        if (spec.dtype, len(spec.shape)) != (annotation.dtype, len(annotation.shape or ())):
            cause = f"{name} is annotated as {annotation}, but is {spec.dtype}{list(spec.shape)}."
            raise SdflowError(cause, self.t.location, "Convert the argument, or change the annotation.")

    def _value(self, spec: Spec | Type, path: Path, annotation: object = None) -> Value:
        if isinstance(spec, Constant):
            return self.t.outside.constant(spec.value, str(path[0]))
        if isinstance(spec, tuple) and spec and isinstance(getattr(spec[0], "value", None), SparseSpec):
            return self._sparse(spec, path)
        if isinstance(spec, Structured):
            dtype = spec[0].value
            fields = {name: self._value(spec[at], (*path, at)) for at, name in enumerate(dtype.names, 1)}
            return self.t.outside.standing_for(records.alike(self.t, dtype, fields), path, partial(_at, path))
        if isinstance(spec, Unread) and not self.t.strategy.appended.setdefault(path, True):
            raise Unsupported(f"The items of a list in {path[0]} are needed, and were left out.")
        if isinstance(spec, LongList):
            return Listed(ARGUMENT, self._value(spec[0], (*path, 0)), None, weak=True, depth=0)
        if isinstance(spec, tuple):
            members = tuple_like(spec, (self._value(member, (*path, at)) for at, member in enumerate(spec)))
            if isinstance(spec, Unlabelled):
                return Labelled.of(self.t, spec.keys, members)
            if isinstance(spec, Opened) and spec.keys:
                instance = Instance(spec.keys[0], dict(zip(spec.keys[1:], members, strict=True)))
                self.t.adopted(Origin(instance.attributes, path, partial(_at, path), has_attributes=True))
                return instance
            if not isinstance(members, Packed):
                return members
            return self.t.outside.standing_for(members.unpacked(), path, partial(_at, path))
        if isinstance(spec, ArraySpec) and spec.buffer is not None:
            return self._of_library(self._in_buffer(spec), spec)
        hint = "_".join(map(str, path))
        if len(path) == 1:
            self.t.namer.taken.discard(hint)
        if isinstance(spec, Type):
            if spec.shape is not None:
                return self._array(hint, path, spec.dtype, [self._declared(n) for n in spec.shape])
            is_symbol = spec.dtype.kind in "iu" and spec.dtype != np.uint64
            return self._number(hint, path, ScalarSpec(spec.dtype, False, 1 if is_symbol else None), guessed=True)
        if isinstance(spec, ScalarSpec):
            return self._number(hint, path, spec, guessed=not self._has_examples)
        declared = annotation.shape if isinstance(annotation, Type) else None
        shape = [self._size(hint, axis, n, declared[axis] if declared else None) for axis, n in enumerate(spec.shape)]
        return self._of_library(self._array(hint, path, spec.dtype, shape, self._strides(hint, spec, shape)), spec)

    def _of_library(self, array: Array, spec: ArraySpec) -> Array:
        if spec.library:
            self.t.foreign.libraries[array.load.tensor] = spec.library
        return array

    def _sparse(self, spec: tuple[Any, ...], path: Path) -> Value:
        matrix, places = sparse_inputs.argument(self.t, "_".join(map(str, path)), spec[0].value, spec[1:])
        self.names += [name for name in places if name in self.t.tensors]
        self.paths |= {name: (*path, 1 + at) for name, at in places.items()}
        return matrix

    def _declared(self, extent: Expr) -> Expr:
        return extent.substitute({name: self.t.outside.symbol(name) for name in sorted(extent.symbols)})

    def _size(self, hint: str, axis: int, example: int, declared: Expr | None) -> Expr:
        if declared is None:
            return ONE if example == 1 else self._symbol(f"{hint}_n{axis}", Parameter(example))
        extent = self._declared(declared)
        if self.t.guards.example(extent) not in (None, example):
            cause = f"Axis {axis} of {hint} has {example} elements, but is annotated as {declared}."
            raise SdflowError(
                cause, self.t.location, f"With the other arguments, that is {self.t.guards.example(extent)}."
            )
        return extent

    def _symbol(self, hint: str, parameter: Parameter) -> Expr:
        return self.t.guards.declare(self.t.namer.fresh(hint), parameter)

    def _strides(self, hint: str, spec: ArraySpec, shape: list[Expr]) -> tuple[Expr, ...] | None:
        """A stride is tied to the sizes where it is that of a transposed array without gaps."""
        if spec.strides is None:
            return None
        strides: dict[int, Expr] = {}
        inner: list[int] = []
        for axis in sorted(range(len(shape)), key=spec.strides.__getitem__):
            example = spec.strides[axis]
            if example == product(spec.shape[other] for other in inner) and spec.shape[axis] > 1:
                strides[axis] = product(shape[other] for other in inner)
                inner.append(axis)
            elif abs(example) <= 1 or spec.shape[axis] == 1:
                strides[axis] = expr(example)
            else:
                strides[axis] = self._symbol(f"{hint}_stride{axis}", Parameter(example, nonnegative=example > 0))
        return tuple(strides[axis] for axis in range(len(shape)))

    def _tensor(self, hint: str, dtype: DType, shape: list[Expr], strides: tuple[Expr, ...] | None = None) -> Tensor:
        tensor = self.t.register(hint, dtype, shape, strides=strides)
        self.t.aliases.born[tensor.name] = 0
        self.names.append(tensor.name)
        return tensor

    def _array(
        self, hint: str, path: Path, dtype: DType, shape: list[Expr], strides: tuple[Expr, ...] | None = None
    ) -> Array:
        tensor = self._tensor(hint, dtype, shape, strides)
        self.paths[tensor.name] = path
        return Array.of(tensor)

    def _number(self, hint: str, path: Path, spec: ScalarSpec, *, guessed: bool) -> Value:
        if spec.example is None:
            return replace(self.t.freeze(self._array(hint, path, spec.dtype, [])), weak=spec.weak)
        example = _GUESSED_INT if guessed else spec.example
        symbol = self._symbol(hint, Parameter(example, nonnegative=False, named=True, guessed=guessed))
        self.names.append(str(symbol))
        self.paths[str(symbol)] = path
        return integer(symbol) if spec.weak else typed_integer(symbol, spec.dtype)

    def _in_buffer(self, spec: ArraySpec) -> Array:
        assert spec.buffer is not None
        if spec.buffer.name not in self._buffers:
            self.t.namer.taken.discard(spec.buffer.name)
            self._buffers[spec.buffer.name] = self._tensor(spec.buffer.name, spec.dtype, [expr(spec.buffer.size)])
        tensor, shape = self._buffers[spec.buffer.name], tuple(map(expr, spec.shape))
        self.t.overlapping.add(tensor.name)
        strides = tuple(map(expr, spec.strides or Tensor("", spec.dtype, shape).layout))
        index = total(axis * stride for axis, stride in zip(axes(len(shape)), strides, strict=True)) + spec.offset
        return Array(tensor[index], shape, stored=True)


def _at(path: Path, arguments: Mapping[str, Any]) -> Any:
    value = arguments[str(path[0])]
    for position in path[1:]:
        value = [*(members_in(value) or vars(value).values())][int(position)]
    return value


def annotations_of(frame: Frame, definition: Definition) -> dict[str, object]:
    """The annotations that are types of ours or Python's numbers. Postponed ones are read from the syntax tree."""
    found: dict[str, object] = dict(frame.function.__annotations__)
    for parameter in (*definition.args.posonlyargs, *definition.args.args, *definition.args.kwonlyargs):
        if isinstance(found.get(parameter.arg), str) and parameter.annotation is not None:
            found[parameter.arg] = _postponed(parameter.annotation, frame.function)
    return found


def _outer_names(function: FunctionType) -> Mapping[str, object]:
    closed = {}
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        with suppress(ValueError):
            closed[name] = cell.cell_contents
    return ChainMap(closed, function.__globals__, vars(builtins))


def sees_symbol(function: FunctionType, name: str) -> bool:
    """Whether a symbol of this name was declared round the function, or is in its annotations."""
    sizes = [value.expression for value in _outer_names(function).values() if isinstance(value, Symbol)]
    sizes += [size for x in function.__annotations__.values() if isinstance(x, Type) for size in x.shape or ()]
    return any(name in size.symbols for size in sizes)


def _postponed(node: ast.expr, function: FunctionType) -> object:
    """The little of Python that annotations are written in; None for anything else."""
    match node:
        case ast.Constant(value=int(number)):
            return number
        case ast.Constant(value=str(text)):
            with suppress(SyntaxError, ValueError):
                return _postponed(ast.parse(text, mode="eval").body, function)
        case ast.Name():
            found = _outer_names(function).get(node.id)
            return symbol(node.id) if found is None else found  # a local that only annotations use is gone
        case ast.Attribute():
            return getattr(_postponed(node.value, function), node.attr, None)
        case ast.BinOp(op=ast.Add() | ast.Sub() | ast.Mult() | ast.FloorDiv()):
            sides = [_postponed(side, function) for side in (node.left, node.right)]
            return OPERATORS[type(node.op)].python(*sides) if all(isinstance(s, Symbol | int) for s in sides) else None
        case ast.Subscript():
            base, parts = _postponed(node.value, function), getattr(node.slice, "elts", [node.slice])
            sizes = [size for part in parts if isinstance(size := _postponed(part, function), Symbol | int)]
            return base[tuple(sizes)] if isinstance(base, Type) and len(sizes) == len(parts) else None
    return None


def annotated_specs(
    signature: inspect.Signature, annotations: Mapping[str, object], t: Tracer
) -> dict[str, Spec | Type]:
    specs: dict[str, Spec | Type] = {}
    for name, parameter in signature.parameters.items():
        annotation = annotations.get(name)
        if isinstance(annotation, Type):
            specs[name] = annotation
        elif annotation in (int, float, complex):
            specs[name] = spec_of({int: _GUESSED_INT, float: 0.0, complex: 0j}[annotation])
        elif parameter.default is not parameter.empty:
            specs[name] = Constant(parameter.default)
        else:
            remedy = f"Pass example arguments, or annotate it, as in {name}: sdflow.float32[M, N]."
            raise SdflowError(f"The type of {name!r} is not known.", t.location, remedy)
    return specs
