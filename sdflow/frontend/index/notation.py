"""Tensor index notation as a tree."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from itertools import count
from typing import Literal, TypeAlias

from sdflow.errors import Location


@dataclass(frozen=True)
class Access:
    tensor: str
    indices: tuple[str, ...] = ()

    def renamed(self, names: Mapping[str, str]) -> Access:
        return Access(self.tensor, tuple(names.get(index, index) for index in self.indices))

    def __str__(self) -> str:
        return f"{self.tensor}({','.join(self.indices)})" if self.indices else self.tensor


@dataclass(frozen=True)
class Number:
    value: int | float

    def __str__(self) -> str:
        return str(self.value)


@dataclass(frozen=True)
class Negation:
    operand: Expression

    def __str__(self) -> str:
        return f"-{_bracketed(self.operand)}"


@dataclass(frozen=True)
class Binary:
    operator: Literal["+", "-", "*", "/"]
    left: Expression
    right: Expression

    def __str__(self) -> str:
        return f"{_bracketed(self.left)} {self.operator} {_bracketed(self.right)}"


@dataclass(frozen=True)
class Sum:
    indices: tuple[str, ...]
    operand: Expression

    def __str__(self) -> str:
        return "".join(f"sum({index}, " for index in self.indices) + str(self.operand) + ")" * len(self.indices)


Expression: TypeAlias = Access | Number | Negation | Binary | Sum


@dataclass(frozen=True)
class Assignment:
    """`result = value`. Each index of `value` is one of the result's, or else is bound by a `Sum`."""

    result: Access
    value: Expression
    location: Location

    @property
    def accesses(self) -> list[Access]:
        """The distinct accesses on the right, from left to right."""
        return accesses(self.value)

    @property
    def operands(self) -> dict[str, int]:
        """The number of modes of each tensor that is read. The result's old value may be among them."""
        return {access.tensor: len(access.indices) for access in self.accesses}

    @property
    def indices(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(index for access in (self.result, *self.accesses) for index in access.indices))

    def __str__(self) -> str:
        return self.location.text


def _bracketed(expression: Expression) -> str:
    return f"({expression})" if isinstance(expression, Binary) else str(expression)


def children(expression: Expression) -> tuple[Expression, ...]:
    if isinstance(expression, Binary):
        return expression.left, expression.right
    return (expression.operand,) if isinstance(expression, Negation | Sum) else ()


def walk(expression: Expression) -> Iterator[Expression]:
    yield expression
    for child in children(expression):
        yield from walk(child)


def accesses(expression: Expression) -> list[Access]:
    return list(dict.fromkeys(node for node in walk(expression) if isinstance(node, Access)))


def free_indices(expression: Expression) -> tuple[str, ...]:
    if isinstance(expression, Access):
        return tuple(dict.fromkeys(expression.indices))
    bound = expression.indices if isinstance(expression, Sum) else ()
    inner = (index for child in children(expression) for index in free_indices(child))
    return tuple(index for index in dict.fromkeys(inner) if index not in bound)


def terms(expression: Expression) -> list[Expression]:
    """What is added up, each with its sign."""
    match expression:
        case Binary("+", left, right):
            return terms(left) + terms(right)
        case Binary("-", left, right):
            return terms(left) + terms(Negation(right))
        case Negation(operand):
            return [summed(term.indices, Negation(term.operand)) for term in map(as_sum, terms(operand))]
    return [expression]


def as_sum(expression: Expression) -> Sum:
    return expression if isinstance(expression, Sum) else Sum((), expression)


def summed(indices: tuple[str, ...], operand: Expression) -> Expression:
    inner = as_sum(operand)
    return Sum(indices + inner.indices, inner.operand) if indices else operand


def with_sums(expression: Expression, kept: frozenset[str]) -> Expression:
    """Make the sums explicit: each index that is not `kept` is summed over the least term that holds all its uses."""
    match expression:
        case Sum(indices, operand):
            return summed(indices, with_sums(operand, kept.union(indices)))
        case Binary("+" | "-" as operator, left, right):
            return Binary(operator, with_sums(left, kept), with_sums(right, kept))
        case Binary(operator, left, right):
            shared = tuple(i for i in free_indices(left) if i in free_indices(right) and i not in kept)
            left, right = (with_sums(side, kept.union(shared)) for side in (left, right))
            return summed(shared, _product(Binary(operator, left, right)))
        case Negation(operand):
            inner = as_sum(with_sums(operand, kept))
            return summed(inner.indices, Negation(inner.operand))
    return summed(tuple(index for index in free_indices(expression) if index not in kept), expression)


def _product(product: Binary) -> Expression:
    """The sum of one factor goes around the whole product, which leaves the order of the loops free."""
    left, right = as_sum(product.left), as_sum(product.right)
    inside = [{index for access in accesses(side) for index in access.indices} for side in (left, right)]
    if left.indices and not right.indices and inside[1].isdisjoint(left.indices):
        return Sum(left.indices, Binary(product.operator, left.operand, product.right))
    if right.indices and not left.indices and product.operator == "*" and inside[0].isdisjoint(right.indices):
        return Sum(right.indices, Binary("*", product.left, right.operand))
    return product


def rewritten(expression: Expression, change: Callable[[Access], Access]) -> Expression:
    match expression:
        case Access():
            return change(expression)
        case Binary(operator, left, right):
            return Binary(operator, rewritten(left, change), rewritten(right, change))
        case Negation() | Sum():
            return replace(expression, operand=rewritten(expression.operand, change))
    return expression


def with_distinct_sums(expression: Expression, taken: set[str]) -> Expression:
    """Add primes to the index of each sum until it is not among those `taken`, which it then joins."""
    match expression:
        case Sum(indices, operand):
            fresh = []
            for index in indices:
                fresh.append(next(name for primes in count() if (name := index + "'" * primes) not in taken))
                taken.add(fresh[-1])
            names = dict(zip(indices, fresh, strict=True))
            inner = with_distinct_sums(operand, taken)
            inner = rewritten(inner, lambda access: access.renamed(names))
            return Sum(tuple(fresh), inner)
        case Binary(operator, left, right):
            return Binary(operator, with_distinct_sums(left, taken), with_distinct_sums(right, taken))
        case Negation(operand):
            return Negation(with_distinct_sums(operand, taken))
    return expression


def factors_of(expression: Expression) -> list[Expression]:
    """The operands of a product, from left to right. Anything else is its own only factor."""
    if isinstance(expression, Binary) and expression.operator == "*":
        return factors_of(expression.left) + factors_of(expression.right)
    return [expression]
