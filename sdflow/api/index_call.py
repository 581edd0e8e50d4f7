"""The operands of one call of an index program: their types, and their arrays under the graph's names."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from sdflow.api.specs import Path
from sdflow.api.variants import Sparsity
from sdflow.frontend.index import Assignment, Format, Lowered, TensorType
from sdflow.ir import DType
from sdflow.ir.dtypes import as_dtype, kind_of
from sdflow.runtime.calling.arrays import Array, DeviceArray, is_dense
from sdflow.runtime.calling.caller import Caller
from sdflow.runtime.calling.libraries import library_of
from sdflow.runtime.calling.signature import ArgumentError
from sdflow.runtime.sparse.fitting import Spacing, fitted, index_dtypes, spacings, viewed
from sdflow.runtime.sparse.kinds import Operand, note, operand_of, result_in
from sdflow.runtime.sparse.levels import Levels, densified, entries_of
from sdflow.runtime.sparse.placing import laid_out, on_host, placed_like
from sdflow.runtime.sparse.structure import checked
from sdflow.runtime.sparse.tensor import SparseTensor

_PYTHON_NUMBERS = (bool, int, float, complex)


@dataclass(frozen=True)
class Bound:
    values: Mapping[str, Any]
    paths: Mapping[str, Path]
    sparsity: Sparsity
    repeatable: bool


class Inputs:
    """Each operand is an `Operand`, an array of any library, or a number."""

    def __init__(self, assignment: Assignment, given: Mapping[str, Any], caller: Caller) -> None:
        self._assignment, self._caller = assignment, caller
        self._operands = {name: _operand(name, value) for name, value in given.items()}
        self._is_as_given = all(isinstance(x, Operand) or x is given[name] for name, x in self._operands.items())
        self._views = {name: self._view(name, value) for name, value in self._operands.items()}
        self._types: dict[str, TensorType] = {}
        self.spacings: tuple[tuple[str, Spacing], ...] = ()
        caller.refuse_mixing()

    @property
    def library(self) -> str:
        """That of a sparse result: the first sparse operand's."""
        return next((x.kind.library for x in self._operands.values() if isinstance(x, Operand)), "sdflow")

    def sizes(self, declared: Mapping[str, int], out: Any) -> dict[str, int]:
        """The size of each index."""
        found = {index: (size, "sizes=") for index, size in declared.items()}
        for access in self._assignment.accesses:
            shape = getattr(self._views[access.tensor], "shape", ())
            if len(shape) != len(access.indices):
                raise self._error(
                    f"{access} has {len(access.indices)} modes, but {access.tensor} has the shape {shape}."
                )
            for index, extent in zip(access.indices, shape, strict=True):
                size, source = found.setdefault(index, (extent, str(access)))
                if size != extent:
                    raise self._error(f"The size of {index} is {size} in {source}, but {extent} in {access}.")
        result = self._assignment.result
        for index, extent in zip(result.indices, getattr(out, "shape", ()), strict=False):
            found.setdefault(index, (extent, "out="))
        if unknown := [index for index in result.indices if index not in found]:
            raise self._error(f"No operand tells the size of {unknown[0]}.", f"Pass sizes={{{unknown[0]!r}: ...}}.")
        return {index: int(size) for index, (size, _) in found.items()}

    def types(
        self, formats: Mapping[str, Format], dtypes: Mapping[str, DType], on_gpu: bool, keeps_order: bool
    ) -> dict[str, TensorType]:
        """With `keeps_order`, a dense operand of no declared format is read in the order that its axes are stored."""
        own = {name: _dtype(view) for name, view in self._views.items() if type(view) not in _PYTHON_NUMBERS}
        for name, view in self._views.items():
            dtype = own.get(name) or dtypes.get(name) or _weakly_typed(view, [*own.values()])
            if dtypes.get(name, dtype) != dtype:
                raise self._error(f"{name} is declared as {dtypes[name]}, but is {dtype}.", "Convert it with astype.")
            shape = tuple(getattr(view, "shape", ()))
            if not isinstance(view, Levels):
                order = _order_of(view) if keeps_order and shape else ()
                format_ = formats.get(name, Format("d" * len(shape), order))
                width = np.dtype(np.int32 if np.prod(shape, dtype=float) < 2**31 else np.int64)
                plain = TensorType(format_, dtype, shape=shape)
                self._types[name] = plain if format_.is_dense else TensorType(format_, dtype, width, width, shape)
                continue
            format_ = formats.get(name, view.format)
            found = spacings(self._operands[name].levels, on_gpu) if format_ == view.format else ()
            stored = {level: array.size for level, array in view.coordinates.items() if format_ == view.format}
            longest = {spacing.level: spacing.longest for spacing in found if spacing.longest}
            self._types[name] = TensorType(format_, dtype, *index_dtypes(view), shape, stored, longest)
            self.spacings += tuple((name, spacing) for spacing in found)
        return self._types

    def bind(self, lowered: Lowered, sizes: Mapping[str, int]) -> Bound:
        result = zip(lowered.result.shape, self._assignment.result.indices, strict=True)
        values: dict[str, Any] = {str(symbol): sizes[index] for symbol, index in result}
        paths: dict[str, Path] = {}
        trusted: list[str] = []
        borrowed: list[str] = []
        for wanted in lowered.inputs:
            name, stored = wanted.tensor, wanted.stored
            names = [tensor.name for tensor in stored.arrays]
            values |= dict(zip(map(str, stored.shape), self._types[name].shape or (), strict=True))
            if stored.format.is_dense:
                values[names[0]], paths[names[0]] = self._dense(name, stored.format), (name,)
                continue
            operand = self._sparse(name, stored.format)
            levels = fitted(name, operand, stored.format, wanted.canonical)
            is_checked_here = not operand.kind.is_owned and wanted.canonical
            self._is_as_given &= levels is operand.levels and not is_checked_here
            (trusted if operand.kind.is_owned or is_checked_here else borrowed).extend(names[:-1])
            for at, (array, value) in enumerate(zip(names, levels.arrays, strict=True), 1 + stored.format.ndim):
                values[array], paths[array] = self._laid_out(self._caller.view(value)), (name, at)
        sparsity = Sparsity(tuple(trusted), tuple(borrowed), tuple(spacing for _, spacing in self.spacings))
        return Bound(values, paths, sparsity, self._is_as_given)

    def _view(self, name: str, value: Any) -> Any:
        if not isinstance(value, Operand):
            return self._caller.view(value)
        views = viewed(name, value)
        self._caller.view(value.levels.values)
        return views

    def _dense(self, name: str, format_: Format) -> Any:
        view, operand = self._views[name], self._operands[name]
        if isinstance(operand, Operand):
            note(f"{name} is sparse, but is declared as {format_}, so it is made dense at each call.")
            array = densified(entries_of(checked(name, operand.levels.mapped(on_host))))
            view, self._is_as_given = self._caller.view(placed_like(operand.levels.values, array)), False
        return self._laid_out(view, format_.order) if format_.ndim else view

    def _sparse(self, name: str, format_: Format) -> Operand:
        operand = self._operands[name]
        if isinstance(operand, Operand):
            return operand
        remedy = f"Convert it once, with sdflow.SparseTensor.of({name}, {str(format_)!r})."
        note(f"{name} is dense, but is needed as {format_}, so it is converted at each call. {remedy}")
        self._is_as_given = False
        packed = Operand.of(SparseTensor.of(operand, str(format_)).spread)
        width = self._types[name].coordinate_dtype
        return Operand(
            packed.kind, packed.levels.with_indices(lambda x: placed_like(operand, on_host(x).astype(width)))
        )

    def _laid_out(self, view: Array, order: tuple[int, ...] = ()) -> Array:
        array = laid_out(self._caller, view, order or tuple(range(view.ndim)))
        self._is_as_given &= array is view
        return array

    def _error(self, cause: str, remedy: str = "") -> ArgumentError:
        return ArgumentError(f"{self._assignment}: {cause}", remedy=remedy)


def sparse_result(library: str, format_: Format, shape: tuple[int, ...], arrays: Sequence[Any]) -> Any:
    """Of the operands' own type, where their library has the format."""
    levels = Levels.of(format_, shape, arrays)
    result = result_in(library, levels)
    return SparseTensor.around(levels) if result is None else result


def _operand(name: str, value: Any) -> Any:
    if isinstance(value, (*_PYTHON_NUMBERS, np.number, np.bool_)):
        return value
    if (operand := operand_of(value)) or library_of(value):
        return operand or value
    try:
        array = np.asarray(value)
    except ValueError:
        array = np.asarray(None)
    if array.dtype.kind not in "biufc":
        raise ArgumentError(f"{name} is a {type(value).__name__}, not an array, a sparse tensor or a number.")
    return array


def _dtype(view: Any) -> DType:
    return as_dtype((view.values if isinstance(view, Levels) else view).dtype)


def _weakly_typed(number: complex, others: Sequence[DType]) -> DType:
    """A Python number takes the type of the arrays that it meets, if that is of its kind or a wider one."""
    common = np.result_type(*others) if others else np.asarray(type(number)()).dtype
    return common if kind_of(common) == "f" and type(number) is not complex else np.result_type(common, type(number)())


def _order_of(array: Array) -> tuple[int, ...]:
    """The axes from the outermost in memory."""
    if isinstance(array, DeviceArray | np.ndarray) and is_dense(array) and min(array.shape) > 1:
        return tuple(sorted(range(array.ndim), key=lambda axis: -abs(array.strides[axis])))
    return ()
