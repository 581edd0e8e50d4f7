"""What a function returns: whole tensors for the graph, and the way from those back to the function's own value."""

from __future__ import annotations

import operator
from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Protocol

from sdflow.errors import Unsupported
from sdflow.frontend.arrays.arguments import members_in
from sdflow.frontend.arrays.conversion import data_of
from sdflow.frontend.arrays.values import (
    Array,
    Listed,
    Value,
    as_number,
    complex_whole,
    integer,
    is_number,
    kind_name,
    leaves,
    python_type,
)
from sdflow.frontend.python.mixed import Mixed, is_numeric, number_forms, unified
from sdflow.frontend.python.tracer import Tracer
from sdflow.ir import DType, Load, Op, Result, Results
from sdflow.symbolic import Expr
from sdflow.symbolic.expr import without_remainders


class ViewMaker(Protocol):
    def __call__(
        self, base: Any, shape: Sequence[int], indices: Sequence[Sequence[int]], *, is_flat: bool, writable: bool
    ) -> Any:
        """A view of an array. Each of `indices` is an axis of the base: its start, then its step for each new axis.

        If `is_flat`, the base has one axis, which runs through its memory.
        """


class Returned(NamedTuple):
    """`repack` makes the value from the graph's results. It is None if they are the value already."""

    results: Results
    repack: Callable[[Any], Any] | None = None

    def of(self, results: Any) -> Any:
        return self.repack(results) if self.repack else results


def returned(t: Tracer, value: Value, make_view: ViewMaker | None) -> Returned:
    """Without `make_view`, views and global arrays are copied, and the graph's results are the function's."""
    arrays = (complex_whole(leaf) or leaf for leaf in leaves(value) if isinstance(leaf, Array))
    return _Returning(t, Counter(array.load.tensor for array in arrays if array.stored), make_view).value(value)


class _Returning:
    """`uses` counts the returned arrays that lie in each tensor."""

    def __init__(self, t: Tracer, uses: Counter[str], make_view: ViewMaker | None) -> None:
        self.t, self._uses, self._make_view = t, uses, make_view

    def value(self, value: Value) -> Returned:
        t = self.t
        if value is None:
            return Returned(None)
        if (members := members_in(value)) is not None:
            return _container(value, [self.value(member) for member in members])
        if isinstance(value, Mixed):
            kinds = {python_type(form.dtype) for form in number_forms(value) if not form.constants}
            if is_numeric(value) and value.shared is not None and len(kinds) <= 1:
                return self.value(unified(t, value))
            cases = self.value(tuple(value.cases))
            return Returned(cases.results, lambda results: next(case for is_it, case in cases.of(results) if is_it))
        t.foreign.refuse_pair(value, is_returned=True)
        if is_number(value):
            number = as_number(value)
            array = Array(number.tree, (), stored=isinstance(number.tree, Load))
            is_own = array.stored and t.aliases.born[array.load.tensor] and self._is_whole(array)
            return Returned(Result(self._tensor(array, is_own), "python" if number.weak else "scalar"))
        if isinstance(value, Listed):
            depth, weak, fields = value.depth, value.weak, value.fields
            return Returned(self.value(data_of(t, value)).results, lambda items: _as_list(items, depth, weak, fields))
        if not isinstance(value, Array):
            remedy = "Return arrays, numbers, None, or tuples of those, or dicts of them by name."
            raise Unsupported(f"A compiled function cannot return {kind_name(value)}.", t.location, remedy)
        return self._array(value)

    def _array(self, array: Array) -> Returned:
        if (whole := complex_whole(array)) and self._shows_sharing(whole):
            assert isinstance(array.tree, Op)
            inner, part = self._array(whole), operator.attrgetter(array.tree.name)
            return Returned(inner.results, lambda results: part(inner.of(results)))
        array = self.t.settle(array, "result")
        is_whole = self._is_whole(array)
        if self._shows_sharing(array):
            if is_whole and array.writable:
                return Returned(Result(self._tensor(array, in_place=True)))
            if view := self._view(array):
                return view
        return Returned(Result(self._tensor(array, is_whole and array.load.tensor not in self.t.outside.captured)))

    def _shows_sharing(self, array: Array) -> bool:
        """Whether the caller can reach the array's memory in another way too."""
        tensor = array.load.tensor
        return self._make_view is not None and (not self.t.aliases.born[tensor] or self._uses[tensor] > 1)

    def _is_whole(self, array: Array) -> bool:
        tensor, normal = self.t.tensors[array.load.tensor], self.t.guards.normal
        is_whole = array.tree == Array.of(tensor).tree and array.ndim == tensor.ndim
        return is_whole and all(normal(a - b) == 0 for a, b in zip(array.shape, tensor.shape, strict=True))

    def _tensor(self, array: Array, in_place: object) -> str:
        if not in_place:
            return self.t.computed(array, "result").load.tensor
        self.t.note_reads(array.tree)
        return array.load.tensor

    def _view(self, array: Array) -> Returned | None:
        """The graph returns the tensor, and those numbers of the view that are not constants."""
        make_view, tensor, writable, rank = (
            self._make_view,
            self.t.tensors[array.load.tensor],
            array.writable,
            array.ndim,
        )
        assert make_view is not None
        affine = self._affine(array.load.indices, rank)
        is_flat = affine is None
        if is_flat and (affine := self._affine([tensor.offset(array.load.indices)], rank)) is None:
            return None
        numbers = [self.t.guards.normal(number) for number in (*array.shape, *(affine or ()))]
        varying = list(dict.fromkeys(number for number in numbers if not number.is_constant))
        picks = [(None, n.offset) if n.is_constant else (1 + varying.index(n), 0) for n in numbers]

        def view(results: Any) -> Any:
            values = [constant if at is None else results[at] for at, constant in picks]
            indices = [values[start : start + rank + 1] for start in range(rank, len(values), rank + 1)]
            return make_view(results[0], values[:rank], indices, is_flat=is_flat, writable=writable)

        base = Result(self._tensor(array, in_place=True))
        return Returned((base, *(self.value(integer(number)).results for number in varying)), view)

    def _affine(self, indices: Sequence[Expr], rank: int) -> list[Expr] | None:
        """For each index in turn, its start and its step along each axis of the view; None if those vary."""
        axes, numbers = [f"_{axis}" for axis in range(rank)], []
        for index in indices:
            index = without_remainders(self.t.guards.normal(index))
            steps = [step for axis in axes if (step := index.coefficient(axis)) is not None]
            if len(steps) < rank or any(step.symbols.intersection(axes) for step in steps):
                return None
            numbers += [index.substitute(dict.fromkeys(axes, 0)), *steps]
        return numbers


def _container(model: Any, members: Sequence[Returned]) -> Returned:
    keys = tuple(model) if isinstance(model, dict) else None
    make: Callable[[Any], Any] = list if isinstance(model, list) else getattr(type(model), "_make", tuple)
    is_nested = any(member.repack for member in members)

    def repack(results: Any) -> Any:
        values = [member.of(result) for member, result in zip(members, results, strict=True)] if is_nested else results
        return make(values) if keys is None else dict(zip(keys, values, strict=True))

    is_plain = keys is None and make is tuple and not is_nested
    return Returned(tuple(member.results for member in members), None if is_plain else repack)


def _as_list(items: Any, depth: int, weak: bool, fields: Sequence[tuple[DType, bool]] = ()) -> list[Any]:
    """The list that a `Listed` with these attributes stands for."""
    if fields and items.ndim == 2:
        kinds = [(python_type(dtype) if is_pythons else dtype.type, dtype.kind == "c") for dtype, is_pythons in fields]
        return [
            tuple(kind(x if is_complex else x.real) for x, (kind, is_complex) in zip(row, kinds, strict=True))
            for row in _as_list(items, 1, weak=True)
        ]
    if weak and not fields and items.ndim == depth + 1:
        numbers: list[Any] = (items if hasattr(items, "tolist") else items.get()).tolist()  # PyCUDA has no tolist
        return numbers
    return [_as_list(items[at], depth - 1, weak, fields) if depth else items[at] for at in range(len(items))]
