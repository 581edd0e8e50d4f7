"""A statement on whole arrays: one assignment under one map, as in `y[i] (add)= a[i, k] * x[k]`."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from sdflow.errors import Location
from sdflow.ir import Assign, Axis, Cast, Combiner, Load, Map, Memlet, Op, Scalar, StateGraph, Statement, Uses
from sdflow.ir.combiner import is_fused_term
from sdflow.ir.dtypes import FLOAT32, FLOAT64, is_half
from sdflow.symbolic import Expr


class Product(NamedTuple):
    """A sum along `depth` of `left[row, depth] * right[depth, column]`."""

    left: Scalar
    right: Scalar
    row: Axis
    column: Axis
    depth: Axis


@dataclass(frozen=True)
class Formula:
    """Each axis counts from zero. Those that the target lacks are reduced, by `wcr`."""

    axes: tuple[Axis, ...]
    target: Load
    value: Scalar
    wcr: Combiner | None = None
    location: Location | None = field(default=None, compare=False)

    @classmethod
    def of(cls, statement: Statement) -> Formula | None:
        if not isinstance(statement, Map) or statement.derived or statement.bindings or statement.tensors:
            return None
        steps = statement.body.statements() if statement.body.structured else ()
        if len(steps) != 1 or not isinstance(step := steps[0], Assign):
            return None
        if any(axis.range.start != 0 or axis.range.step != 1 for axis in statement.params):
            return None
        return cls(statement.params, step.element, step.value, step.target.wcr, step.location)

    def statement(self) -> Map:
        step = Assign(Memlet.of(self.target, self.wcr), self.value, self.location)
        return Map(params=self.axes, body=StateGraph.of([step]), location=self.location)

    @property
    def name(self) -> str:
        return self.target.tensor

    @property
    def reads(self) -> frozenset[str]:
        return Uses.of(self.value).reads

    @property
    def kept(self) -> tuple[Axis, ...]:
        return self.axes_in(self.target)

    @property
    def reduced(self) -> tuple[Axis, ...]:
        return tuple(axis for axis in self.axes if axis.name not in self.target.symbols)

    def axis(self, name: str) -> Axis | None:
        return next((axis for axis in self.axes if axis.name == name), None)

    def axes_in(self, value: Scalar) -> tuple[Axis, ...]:
        return tuple(axis for axis in self.axes if axis.name in value.symbols)

    def substitute(self, values: Mapping[str, Expr]) -> Formula:
        return self.map(lambda part: part.substitute(values))

    def map(self, change: Callable[[Scalar], Scalar]) -> Formula:
        """With `change` applied to the target and to the value."""
        target = change(self.target)
        assert isinstance(target, Load)
        return replace(self, target=target, value=change(self.value))

    @property
    def factors(self) -> tuple[Scalar, Scalar] | None:
        """The two factors, if this sums products along one axis: of floats, or of halves in float32."""
        term = self.value
        if not self.wcr or self.wcr.operator != "add" or term.dtype not in (FLOAT32, FLOAT64) or len(self.reduced) != 1:
            return None
        if not is_fused_term(term) and not (isinstance(term, Op) and term.name == "multiply"):
            return None
        a, b = term.operands[:2]
        if isinstance(a, Cast) and isinstance(b, Cast) and a.operand.dtype == b.operand.dtype:
            a, b = (a.operand, b.operand) if is_half(a.operand.dtype) and term.dtype == FLOAT32 else (a, b)
        is_summed = all(self.reduced[0].name in factor.symbols for factor in (a, b))
        return (a, b) if is_summed else None

    @property
    def product(self) -> Product | None:
        """The matrix product that this is, with the first axis along its rows."""
        if self.factors is None or len(self.kept) != 2:
            return None
        row, column = self.kept
        for left, right in (self.factors, self.factors[::-1]):
            if (self.axes_in(left), self.axes_in(right)) == (self._with(row), self._with(column)):
                return Product(left, right, row, column, self.reduced[0])
        return None

    def _with(self, kept: Axis) -> tuple[Axis, ...]:
        return tuple(axis for axis in self.axes if axis == kept or axis in self.reduced)
