"""Integer expressions in a canonical form, so that equal values usually compare equal."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Literal, SupportsIndex, TypeAlias

import numpy as np

FuncKind: TypeAlias = Literal["floordiv", "mod", "min", "max"]

_remembered = lru_cache(maxsize=1 << 15)
"""The optimiser does the same arithmetic on the same few subscripts and sizes over and over."""


@dataclass(frozen=True)
class Func:
    """A part of an expression that is no polynomial. Division floors; dividing by zero gives zero."""

    kind: FuncKind
    args: tuple[Expr, ...]

    def __hash__(self) -> int:
        return hash(self.text)

    @cached_property
    def text(self) -> str:
        if self.kind in ("min", "max"):
            return f"{self.kind}({', '.join(map(str, self.args))})"
        left, right = (str(arg) if arg.name or arg.is_constant else f"({arg})" for arg in self.args)
        return f"{left} {'//' if self.kind == 'floordiv' else '%'} {right}"

    def __str__(self) -> str:
        return self.text


Atom: TypeAlias = str | Func
Monomial: TypeAlias = tuple[Atom, ...]


class Expr:
    """A polynomial with integer coefficients over symbols and `Func`s.

    `==` compares forms, not values: ask `Facts` about values. An expression equals the int that it is.
    """

    __slots__ = ("_hash", "_symbols", "terms")

    def __init__(self, terms: Mapping[Monomial, int]) -> None:
        kept = [term for term in terms.items() if term[1]]
        if len(kept) > 1:
            kept.sort(key=lambda term: (-len(term[0]), [str(atom) for atom in term[0]]))
        self.terms: tuple[tuple[Monomial, int], ...] = tuple(kept)
        self._hash: int | None = None
        self._symbols: frozenset[str] | None = None

    @property
    def is_constant(self) -> bool:
        return not self.terms or not self.terms[0][0]

    @property
    def constant(self) -> int | None:
        """The value, if no symbol is involved."""
        return self.offset if self.is_constant else None

    @property
    def offset(self) -> int:
        """The constant term."""
        return self.terms[-1][1] if self.terms and not self.terms[-1][0] else 0

    @property
    def atom(self) -> Atom | None:
        """The symbol or function that this expression consists of, if it is just one."""
        if len(self.terms) == 1 and self.terms[0][1] == 1 and len(self.terms[0][0]) == 1:
            return self.terms[0][0][0]
        return None

    @property
    def name(self) -> str | None:
        atom = self.atom
        return atom if isinstance(atom, str) else None

    @property
    def symbols(self) -> frozenset[str]:
        if self._symbols is None:
            self._symbols = frozenset(name for atoms, _ in self.terms for a in atoms for name in _symbols_of(a))
        return self._symbols

    def coefficient(self, name: str) -> Expr | None:
        """How much the value grows when `name` grows by one; None unless it is linear in `name`."""
        slope: dict[Monomial, int] = {}
        for atoms, factor in self.terms:
            rest = tuple(atom for atom in atoms if atom != name)
            if len(atoms) - len(rest) > 1 or any(name in _symbols_of(atom) for atom in rest):
                return None
            if len(rest) < len(atoms):
                slope[rest] = factor
        return Expr(slope)

    def substitute(self, values: Mapping[str, ExprLike]) -> Expr:
        """Replace symbols, all at once."""
        if replaced := [(name, expr(values[name])) for name in self.symbols if name in values]:
            return _substituted(self, tuple(replaced))
        return self

    def evaluate(self, values: Mapping[str, int]) -> int:
        """The value; KeyError names a symbol that `values` lacks."""
        result = 0
        for atoms, term in self.terms:
            for atom in atoms:
                term *= values[atom] if isinstance(atom, str) else _evaluate(atom, values)
            result += term
        return result

    def __add__(self, other: ExprLike) -> Expr:
        return _sum(self, other) if isinstance(other, _OPERANDS) else NotImplemented

    def __mul__(self, other: ExprLike) -> Expr:
        return _times(self, other) if isinstance(other, _OPERANDS) else NotImplemented

    __radd__ = __add__
    __rmul__ = __mul__

    def __neg__(self) -> Expr:
        return _times(self, -1)

    def __sub__(self, other: ExprLike) -> Expr:
        return _difference(self, other) if isinstance(other, _OPERANDS) else NotImplemented

    def __rsub__(self, other: ExprLike) -> Expr:
        return -self + other

    def __floordiv__(self, other: ExprLike) -> Expr:
        return _floordiv(self, expr(other))

    def __rfloordiv__(self, other: ExprLike) -> Expr:
        return _floordiv(expr(other), self)

    def __mod__(self, other: ExprLike) -> Expr:
        return _mod(self, expr(other))

    def __rmod__(self, other: ExprLike) -> Expr:
        return _mod(expr(other), self)

    def __eq__(self, other: object) -> bool:
        if isinstance(other, Expr):
            return self is other or self.terms == other.terms
        return self.constant == other if isinstance(other, int) else NotImplemented

    def __hash__(self) -> int:
        if self._hash is None:
            self._hash = hash(self.offset if self.is_constant else self.terms)
        return self._hash

    def __reduce__(self) -> tuple[type[Expr], tuple[dict[Monomial, int]]]:
        return Expr, (dict(self.terms),)  # string hashes differ between processes

    def __str__(self) -> str:
        text = ""
        for atoms, factor in sorted(self.terms, key=lambda term: term[1] < 0):
            alone = len(atoms) == 1 and (factor == 1 or (factor == -1 and bool(text)))
            parts = [str(a) if alone or isinstance(a, str) or a.kind in ("min", "max") else f"({a})" for a in atoms]
            if abs(factor) != 1 or not atoms:
                parts.insert(0, str(abs(factor)))
            sign = (" - " if text else "-") if factor < 0 else (" + " if text else "")
            text += sign + "*".join(parts)
        return text or "0"

    __repr__ = __str__


ExprLike: TypeAlias = Expr | SupportsIndex
_OPERANDS = (Expr, int, np.integer)


def expr(value: ExprLike) -> Expr:
    return value if isinstance(value, Expr) else _constant(value.__index__())


@_remembered
def _constant(value: int) -> Expr:
    return Expr({(): int(value)})


@_remembered
def sym(name: str) -> Expr:
    return Expr({(name,): 1})


ZERO, ONE = expr(0), expr(1)


def total(values: Iterable[ExprLike]) -> Expr:
    terms: dict[Monomial, int] = {}
    for value in values:
        for atoms, factor in expr(value).terms:
            terms[atoms] = terms.get(atoms, 0) + factor
    return Expr(terms)


@_remembered
def _sum(left: Expr, right: ExprLike) -> Expr:
    return total((left, right))


@_remembered
def _difference(left: Expr, right: ExprLike) -> Expr:
    return total((left, _times(expr(right), -1)))


@_remembered
def _times(first: Expr, second: ExprLike) -> Expr:
    terms: dict[Monomial, int] = {}
    for left, a in first.terms:
        for right, b in expr(second).terms:
            atoms = tuple(sorted(left + right, key=str)) if left and right else left or right
            terms[atoms] = terms.get(atoms, 0) + a * b
    return Expr(terms)


@_remembered
def _substituted(value: Expr, replaced: tuple[tuple[str, Expr], ...]) -> Expr:
    values = dict(replaced)
    return total(product(_substitute(atom, values) for atom in atoms) * factor for atoms, factor in value.terms)


def product(values: Iterable[ExprLike]) -> Expr:
    result = ONE
    for value in values:
        result = expr(value) if result is ONE else result * value
    return result


def ceil_div(dividend: ExprLike, divisor: ExprLike) -> Expr:
    """The quotient rounded up, for a positive divisor."""
    return (expr(dividend) + divisor - 1) // divisor


def minimum(*values: ExprLike) -> Expr:
    return _extreme("min", values)


def maximum(*values: ExprLike) -> Expr:
    return _extreme("max", values)


def without_remainders(value: Expr) -> Expr:
    """`a % b` spelled as `a - a // b * b`, so that the parts of an unravelled index cancel."""

    def spelled(atom: Atom) -> Expr:
        if isinstance(atom, Func) and atom.kind == "mod":
            dividend, divisor = atom.args
            return without_remainders(dividend) - dividend // divisor * divisor
        return Expr({(atom,): 1})

    return total(product(map(spelled, atoms)) * factor for atoms, factor in value.terms)


def call(kind: FuncKind, args: Iterable[Expr]) -> Expr:
    """A function of expressions, simplified."""
    if kind == "min" or kind == "max":
        return _extreme(kind, args)
    return (_floordiv if kind == "floordiv" else _mod)(*args)


def _opaque(kind: FuncKind, *args: Expr) -> Expr:
    return Expr({(Func(kind, args),): 1})


def _symbols_of(atom: Atom) -> frozenset[str]:
    return frozenset((atom,)) if isinstance(atom, str) else frozenset().union(*(arg.symbols for arg in atom.args))


def _substitute(atom: Atom, values: Mapping[str, ExprLike]) -> Expr:
    if isinstance(atom, str):
        return expr(values[atom]) if atom in values else sym(atom)
    return call(atom.kind, [arg.substitute(values) for arg in atom.args])


def _evaluate(func: Func, values: Mapping[str, int]) -> int:
    args = [arg.evaluate(values) for arg in func.args]
    if func.kind in ("min", "max"):
        return min(args) if func.kind == "min" else max(args)
    if args[1] == 0:
        return 0
    return args[0] // args[1] if func.kind == "floordiv" else args[0] % args[1]


def _extreme(kind: Literal["min", "max"], values: Iterable[ExprLike]) -> Expr:
    """Of values that differ by a constant only one can win, so one is kept."""
    better = min if kind == "min" else max
    offsets: dict[Expr, int] = {}
    for value in map(expr, values):
        atom = value.atom
        for arg in atom.args if isinstance(atom, Func) and atom.kind == kind else (value,):
            base = arg - arg.offset
            offsets[base] = better(offsets.get(base, arg.offset), arg.offset)
    args = sorted((base + offset for base, offset in offsets.items()), key=str)
    return args[0] if len(args) == 1 else _opaque(kind, *args)


def _divide_out(dividend: Expr, divisor: Expr) -> tuple[Expr, Expr]:
    """(q, r) with dividend = q * divisor + r, taking into q the terms that divide exactly."""
    if dividend == divisor:
        return ONE, ZERO
    if len(divisor.terms) != 1:
        return ZERO, dividend
    (divisor_atoms, divisor_factor), quotient, rest = divisor.terms[0], {}, {}
    for atoms, factor in dividend.terms:
        left = list(atoms)
        for atom in divisor_atoms:
            if atom in left:
                left.remove(atom)
        if not atoms and not divisor_atoms:
            quotient[atoms], rest[atoms] = divmod(factor, divisor_factor)
        elif len(left) == len(atoms) - len(divisor_atoms) and factor % divisor_factor == 0:
            quotient[tuple(left)] = factor // divisor_factor
        else:
            rest[atoms] = factor
    return Expr(quotient), Expr(rest)


@_remembered
def _floordiv(dividend: Expr, divisor: Expr) -> Expr:
    if divisor == 0:
        return ZERO
    if divisor.is_constant and divisor.offset < 0:
        return _floordiv(-dividend, -divisor)
    quotient, rest = _divide_out(dividend, divisor)
    if rest == 0 or (rest.is_constant and divisor.is_constant):
        return quotient
    if divisor.is_constant:
        common = math.gcd(divisor.offset, *(factor for atoms, factor in rest.terms if atoms))
        rest, divisor = Expr({atoms: factor // common for atoms, factor in rest.terms}), divisor // common
        inner = rest.atom
        if isinstance(inner, Func) and inner.kind == "floordiv" and inner.args[1].is_constant:
            return quotient + inner.args[0] // (inner.args[1] * divisor)
    return quotient + _opaque("floordiv", rest, divisor)


@_remembered
def _mod(dividend: Expr, divisor: Expr) -> Expr:
    if divisor == 0:
        return ZERO
    rest = _divide_out(dividend, divisor)[1]
    if rest == 0 or (rest.is_constant and divisor.is_constant):
        return rest
    inner = rest.atom
    if isinstance(inner, Func) and inner.kind == "mod" and inner.args[1] == divisor:
        return rest
    return _opaque("mod", rest, divisor)
