"""Maps that compute one element an iteration, and how to find the iteration that touches a given element."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import reduce
from operator import and_
from typing import NamedTuple

import networkx as nx

from sdflow.ir import Assign, Axis, Binding, Fuse, Load, Map, Scalar, Statement, op, scalar
from sdflow.symbolic import ZERO, Expr, Func, Range, at_least, equal, maximum, minimum, product, total, view_axis
from sdflow.symbolic.expr import without_remainders
from sdflow.transformations.differentiation.workspace import Workspace, view_axes


@dataclass(frozen=True)
class Space:
    """The iterations of a map. With no parameters, those of a lone assignment."""

    params: tuple[Axis, ...] = ()
    bindings: tuple[Binding, ...] = ()

    @property
    def position(self) -> tuple[Expr, ...]:
        return tuple(axis.position for axis in self.params)

    def shape(self, work: Workspace) -> tuple[Expr, ...]:
        return tuple(work.count(axis.length) for axis in self.params)

    def by_position(self, value: Scalar) -> Scalar:
        """A value that needs no binding, in terms of the view axes."""
        return value.substitute({axis.name: axis.range.at(view_axis(k)) for k, axis in enumerate(self.params)})

    def needs_bindings(self, *values: Scalar) -> bool:
        return any(binding.name in value.symbols for binding in self.bindings for value in values)

    @contextmanager
    def sweeping(self, work: Workspace, *values: Scalar) -> Iterator[None]:
        """Write the body of a map over the space, with the bindings if these values need them."""
        if not self.params and not self.bindings:
            yield
            return
        with work.inside(Map(self.params, bindings=self.bindings if self.needs_bindings(*values) else ())):
            yield

    def computed(self, work: Workspace, name: str, value: Scalar) -> Load:
        """Store a value for each iteration, and give the element that holds it."""
        element = work.tensor(name, value.dtype, *self.shape(work))[self.position]
        with self.sweeping(work, value):
            work.assign(element, value)
        return element


def as_elementwise(statement: Statement) -> tuple[Space, Assign] | None:
    """The one assignment that a statement amounts to, with its own scalars written out."""
    if isinstance(statement, Assign):
        return Space(), statement
    if not isinstance(statement, Map):
        return None
    values: dict[Scalar, Scalar] = {}
    steps = statement.body.statements()
    for step in steps:
        if not isinstance(step, Assign):
            return None
        value = step.value.map(lambda node: values.get(node, node))
        if step is steps[-1]:
            is_plain = step.target.name not in statement.tensors
            is_plain &= all(load.tensor not in statement.tensors for load in value.loads)
            return (Space(statement.params, statement.bindings), replace(step, value=value)) if is_plain else None
        if step.target.name not in statement.tensors or step.target.indices or step.target.wcr:
            return None
        values[step.element] = value
    return None


class Inverse(NamedTuple):
    """Which iterations touch the element `_0, _1, ...` of a tensor.

    positions  along those parameters that the subscripts use; all values of the others touch it
    tests      what tells whether any does
    """

    positions: dict[str, Expr]
    tests: tuple[Scalar, ...] = ()

    @property
    def is_touched(self) -> Scalar:
        return reduce(and_, self.tests)


def inverse(work: Workspace, space: Space, indices: Sequence[Expr], shape: Sequence[Expr]) -> Inverse | None:
    """For an access to all of a tensor or to all but a margin, each subscript following one parameter."""
    positions: dict[str, Expr] = {}
    tests: list[Scalar] = []
    for element, index, extent in zip(view_axes(len(shape)), indices, shape, strict=True):
        if extent == 1:
            continue
        axes = [axis for axis in space.params if axis.name in index.symbols]
        found = _along(work, axes[0], index, element, extent) if len(axes) == 1 else None
        if found is None or axes[0].name in positions or any(b.name in index.symbols for b in space.bindings):
            return _reshaped(space, indices, shape)
        positions[axes[0].name] = found[0]
        tests += found[1]
    return Inverse(positions, tuple(tests))


def _along(work: Workspace, axis: Axis, index: Expr, element: Expr, extent: Expr) -> tuple[Expr, list[Scalar]] | None:
    """The position at which a subscript is `element`, and the tests of whether there is one."""
    index = index.substitute({axis.name: axis.range.at(axis.index)})
    wraps = isinstance(index.atom, Func) and index.atom.kind == "mod" and index.atom.args[1] == extent
    index = index.atom.args[0] if isinstance(index.atom, Func) and wraps else index
    slope = index.coefficient(axis.name)
    if slope is None or slope not in (1, -1):
        return None
    position = (element - index.substitute({axis.name: 0})) * slope
    if work.facts.proves(equal(axis.length, extent)):
        return position % extent if wraps else position, []
    ends = [position.substitute({str(element): end}) for end in (ZERO, extent - 1)][:: slope.offset]
    margins = -ends[0], ends[1] - axis.length + 1
    if wraps or not all(margin.is_constant for margin in margins) or not work.holds(at_least(axis.length, 1)):
        return None
    tests = [scalar(position) >= 0, scalar(position) < axis.length]
    clamped = position if margins[0] == 0 else maximum(position, 0)
    clamped = clamped if margins[1] == 0 else minimum(clamped, axis.length - 1)
    return clamped, [test for test, margin in zip(tests, margins, strict=True) if margin != 0]


def _reshaped(space: Space, indices: Sequence[Expr], shape: Sequence[Expr]) -> Inverse | None:
    """For an access to all of a tensor where a parameter spans several dimensions, or the other way round."""
    ties = nx.Graph(
        [(k, axis) for k, index in enumerate(indices) for axis in space.params if axis.name in index.symbols]
    )
    if any(k not in ties and extent != 1 for k, extent in enumerate(shape)):
        return None
    positions: dict[str, Expr] = {}
    for group in nx.connected_components(ties):
        dimensions, axes = [k for k in range(len(shape)) if k in group], [a for a in space.params if a in group]
        extents, lengths = [shape[k] for k in dimensions], [axis.length for axis in axes]
        offset = without_remainders(_flat([indices[k] for k in dimensions], extents))
        is_in_order = offset == _flat([axis.position for axis in axes], lengths) and product(lengths) == product(
            extents
        )
        if not is_in_order or min(len(dimensions), len(axes)) > 1:  # the bounds of that inverse could not be proved
            return None
        digits = Fuse(tuple(Axis(axis.name, Range.of(axis.length)) for axis in axes), "flat").values
        flat = {"flat": _flat([view_axis(k) for k in dimensions], extents)}
        positions |= {axis.name: digit.substitute(flat) for axis, digit in zip(axes, digits, strict=True)}
    return Inverse(positions)


def _flat(position: Sequence[Expr], shape: Sequence[Expr]) -> Expr:
    return total(index * product(shape[axis + 1 :]) for axis, index in enumerate(position))


def chosen_inverse(work: Workspace, space: Space, load: Load) -> Inverse | None:
    """For an access such as `x[i, label[i]]`, which takes one element of each row."""
    shape = work.known[load.tensor].shape
    chosen = [k for k, index in enumerate(load.indices) if any(b.name in index.symbols for b in space.bindings)]
    if len(chosen) != 1:
        return None
    rows = inverse(
        work, space, load.indices, [extent if k not in chosen else ZERO + 1 for k, extent in enumerate(shape)]
    )
    if rows is None or any(axis.name not in rows.positions for axis in space.params) or not space.params:
        return None
    choice = space.computed(work, "chosen", scalar(load.indices[chosen[0]]))
    choice = replace(choice, indices=tuple(rows.positions[axis.name] for axis in space.params))
    return Inverse(rows.positions, (*rows.tests, op("equal", choice, view_axis(chosen[0]))))
