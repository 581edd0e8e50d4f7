"""Writes and copies, with or without write-conflict resolution."""

from __future__ import annotations

import ast
from dataclasses import dataclass

from sdflow.frontend.arrays.values import Shape
from sdflow.frontend.arrays.views import squeezed
from sdflow.frontend.dace.arrays import Container
from sdflow.frontend.dace.expressions import OPERATORS, Reader, parsed
from sdflow.frontend.dace.parts import Part
from sdflow.frontend.dace.values import Value, converted
from sdflow.ir import Builder, Copy, DType, Load, Map, Storage
from sdflow.ir.combiner import REORDERABLE_OPERATIONS
from sdflow.ir.dtypes import kind_of
from sdflow.ir.operations import OPERATIONS

_EXTREMES = {"min": "minimum", "Min": "minimum", "max": "maximum", "Max": "maximum", "fmin": "fmin", "fmax": "fmax"}


@dataclass(frozen=True)
class Update:
    """A WCR: the function `lambda old, new: body`."""

    old: str
    new: str
    body: ast.expr

    @classmethod
    def of(cls, part: Part) -> Update | None:
        match parsed(part.text) if part else None:
            case None:
                return None
            case ast.Lambda(args=ast.arguments(args=[old, new]), body=body):
                return cls(old.arg, new.arg, body)
        raise part.damaged("Expected a lambda of two values.")

    def operation(self, dtype: DType) -> str | None:
        """The name of the reorderable operation that this is, if it is one."""
        name, operands = None, []
        match self.body:
            case ast.BinOp(left=left, op=op, right=right) | ast.BoolOp(op=op, values=[left, right]):
                name, operands = OPERATORS.get(type(op)), [left, right]
            case ast.Call(func=ast.Name(id=function), args=[left, right]):
                name, operands = _EXTREMES.get(function), [left, right]
            case ast.IfExp(test=ast.Compare(left=left, ops=[op], comparators=[right]), body=chosen, orelse=other):
                if type(op) in (ast.Lt, ast.LtE, ast.Gt, ast.GtE) and self._are_both([chosen, other]):
                    is_least = isinstance(op, ast.Lt | ast.LtE) == (ast.dump(chosen) == ast.dump(left))
                    name, operands = "minimum" if is_least else "maximum", [left, right]
        fits = name in REORDERABLE_OPERATIONS and kind_of(dtype) in OPERATIONS[str(name)].kinds
        return name if fits and self._are_both(operands) else None

    def _are_both(self, nodes: list[ast.expr]) -> bool:
        return self.old != self.new and {getattr(node, "id", None) for node in nodes} == {self.old, self.new}

    @property
    def subtracts(self) -> bool:
        match self.body:
            case ast.BinOp(left=ast.Name(id=left), op=ast.Sub(), right=ast.Name(id=right)):
                return (left, right) == (self.old, self.new) and left != right
        return False


def store(reader: Reader, target: Load, value: Value, update: Update | None = None) -> None:
    """Any other function than a known reduction is a plain read and write, which then keeps its map in order."""
    new = converted(value, target.dtype)
    if update is None:
        reader.build.assign(target, new)
    elif operation := update.operation(target.dtype):
        reader.build.assign(target, new, operation)
    elif update.subtracts and kind_of(target.dtype) in "iufc":
        reader.build.assign(target, -new, "add")
    else:
        combined = reader.within({update.old: target, update.new: reader.kept(new)}).value(update.body)
        reader.build.assign(target, converted(combined, target.dtype))


def fill(reader: Reader, array: Container, value: Value) -> None:
    array = squeezed(array)
    with reader.build.each(array.shape) as index:
        store(reader, array[index], value)


def temporary(build: Builder, beside: Container, shape: Shape, dtype: DType) -> Container:
    """A new array that the code which uses `beside` can reach."""
    maps = [frame.nest for frame in build.frames if isinstance(frame.nest, Map)]
    if any(node.has_gpu_schedule for node in maps):
        storage = Storage.REGISTER
    elif beside.tensor.storage == Storage.GPU_GLOBAL:
        storage = Storage.GPU_GLOBAL
    else:
        storage = Storage.HOST if shape else Storage.REGISTER
    return Container.of(build.tensor("tmp", dtype, *shape, storage=storage))


def copy(reader: Reader, source: Container, target: Container, update: Update | None = None) -> None:
    """Between arrays of one shape. They may overlap, and then the source is read first."""
    build = reader.build
    if source.memlet == target.memlet and update is None:
        return
    on_gpu = [array.tensor.storage == Storage.GPU_GLOBAL for array in (source, target)]
    is_plain = update is None and source.dtype == target.dtype
    if (source.tensor.name == target.tensor.name and source.ndim) or (on_gpu[0] != on_gpu[1] and not is_plain):
        staged = temporary(build, target, source.shape, source.dtype)
        if staged.tensor.storage != Storage.REGISTER or source.tensor.name == target.tensor.name:
            build.call(Copy(), x=source.memlet, out=staged.memlet)
            source = staged
    if is_plain and (source.ndim or on_gpu[0] != on_gpu[1]):
        build.call(Copy(), x=source.memlet, out=target.memlet)
        return
    with build.each(target.shape) as index:
        store(reader, target[index], source[index] if source.value is None else source.value, update)
