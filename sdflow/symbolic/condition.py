"""Statements about integers."""

from __future__ import annotations

import operator
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal

from sdflow.symbolic.expr import Expr, ExprLike, Func, expr, maximum

_TESTS = {">=": operator.ge, "==": operator.eq, "!=": operator.ne}


@dataclass(frozen=True)
class Condition:
    """`value` compared with zero."""

    value: Expr
    relation: Literal[">=", "==", "!="]

    @property
    def symbols(self) -> frozenset[str]:
        return self.value.symbols

    @property
    def sides(self) -> tuple[Expr, Expr]:
        """The value as a difference of two sums without negative terms, which is how people write it."""
        left = Expr({atoms: factor for atoms, factor in self.value.terms if factor > 0})
        return left, left - self.value

    def holds(self, values: Mapping[str, int]) -> bool:
        return bool(_TESTS[self.relation](self.value.evaluate(values), 0))

    def substitute(self, values: Mapping[str, ExprLike]) -> Condition:
        return Condition(self.value.substitute(values), self.relation)

    def negated(self) -> Condition:
        if self.relation == ">=":
            return Condition(-self.value - 1, ">=")
        return Condition(self.value, "!=" if self.relation == "==" else "==")

    def __str__(self) -> str:
        left, right = self.sides
        if left.is_constant and not right.is_constant:
            return f"{right} {self.relation.replace('>', '<')} {left}"
        return f"{left} {self.relation} {right}"


def at_least(left: ExprLike, right: ExprLike) -> Condition:
    return Condition(expr(left) - right, ">=")


def at_most(left: ExprLike, right: ExprLike) -> Condition:
    return at_least(right, left)


def less(left: ExprLike, right: ExprLike) -> Condition:
    return at_least(right, expr(left) + 1)


def equal(left: ExprLike, right: ExprLike) -> Condition:
    return Condition(expr(left) - right, "==")


def unequal(left: ExprLike, right: ExprLike) -> Condition:
    return Condition(expr(left) - right, "!=")


def within(value: Expr, limit: int) -> Condition:
    """That a value is small enough for arithmetic on it not to overflow."""
    return at_most(maximum(value, -value), limit)


def is_within(condition: Condition) -> bool:
    """Such a condition tells nothing of subscripts, and would only give a proof more cases to try."""
    size = (condition.value.offset - condition.value).atom
    return isinstance(size, Func) and size.kind == "max" and len(size.args) == 2 and size.args[0] == -size.args[1]
