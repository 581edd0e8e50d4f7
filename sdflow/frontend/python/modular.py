"""Arithmetic on Python ints that is at once masked or reduced, as in `(seed * a + c) % m`.

Such a result is exact however large the values on the way are.
"""

from __future__ import annotations

import ast
import operator
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import reduce
from typing import NamedTuple

from sdflow.frontend.arrays.values import Number, Value, as_number
from sdflow.frontend.python.arithmetic import OVERFLOW, UINT64, leaves_64_bits
from sdflow.frontend.python.checks import Check, check, rare_branch
from sdflow.frontend.python.mixed import Mixed, is_numeric, number_forms
from sdflow.frontend.python.operators import OPERATORS, operate
from sdflow.frontend.python.tracer import Tracer
from sdflow.ir import Const, Scalar, const, op
from sdflow.ir.dtypes import FLOAT64, INT64

_RING = ("add", "subtract", "multiply", "negative")
_OF_LOW_BITS = (*_RING, "power", "left_shift", "invert", "bitwise_or", "bitwise_xor")
"""The low bits of these results depend on no higher ones."""

_DEEPEST = 32
_STEEP_FACTOR = 1 << 24


class Term(NamedTuple):
    """A value. A Python int that was just computed also has the operation that gave it, and its overflow checks."""

    value: Value
    operation: str = ""
    operands: tuple[Term, ...] = ()
    checks: tuple[Check, ...] = ()
    depth: int = 0

    def steps(self, operations: Sequence[str]) -> Iterator[Term]:
        """The terms that lead to this one by nothing but these operations."""
        if self.operation in operations:
            yield self
            for operand in self.operands[: 1 if self.operation in ("power", "left_shift") else None]:
                yield from operand.steps(operations)


def applied(t: Tracer, kind: type[ast.AST], *terms: Term) -> Term:
    values = [term.value for term in terms]
    if not all(map(_is_python_int, values)) or all(isinstance(value, int) for value in values):
        return Term(operate(t, kind, *values))
    if kind in (ast.Mod, ast.BitAnd) and (result := _reduced(t, kind, *terms)) is not None:
        return Term(result)
    start, depth = len(t.draft.items), 1 + max(term.depth for term in terms)
    value = operate(t, kind, *values)
    checks = tuple(item for item in t.draft.items[start:] if isinstance(item, Check) and item.operations is not None)
    is_kept = depth < _DEEPEST and _is_python_int(value)
    return Term(value, OPERATORS[kind].ufunc.__name__, terms, checks, depth) if is_kept else Term(value)


def as_subscript(term: Term) -> Value:
    """An offset that leaves 64 bits is out of bounds either way, so it needs no check of its own."""
    for step in term.steps(_RING):
        if step.operation != "multiply" or _is_gentle(step.value):
            _cancel([step])
    return term.value


def _is_python_int(value: Value) -> bool:
    if isinstance(value, Mixed) and (value.shared is None or not is_numeric(value)):
        return False
    forms = number_forms(value) if isinstance(value, Number | Mixed) else []
    return isinstance(value, int) or (bool(forms) and all(form.weak and form.dtype.kind in "iu" for form in forms))


def _number(value: Value) -> Number:
    return as_number(value.shared if isinstance(value, Mixed) else value)


def _is_gentle(value: Value) -> bool:
    """Whether it is the kind of expression that subscripts are made of, which proofs should keep seeing."""
    index = _number(value).index
    return index is not None and all(len(atoms) <= 2 and abs(factor) < _STEEP_FACTOR for atoms, factor in index.terms)


def _cancel(steps: Sequence[Term]) -> None:
    for step in steps:
        for one in step.checks:
            one.cancel()


def _reduced(t: Tracer, kind: type[ast.AST], term: Term, by: Term) -> Value:
    """The exact result, or None if the plain operation gives it."""
    if kind is ast.BitAnd and (isinstance(term.value, int) or not term.operation) and by.operation:
        term, by = by, term
    mask = (by.value - 1 if kind is ast.Mod else by.value) if isinstance(by.value, int) else -1
    is_mask = 0 <= mask < 2**64 and (kind is ast.BitAnd or mask & (mask + 1) == 0)
    if isinstance(term.value, int) or (kind is ast.Mod and mask < 2**31 and _is_small(t, term.value)):
        return None
    if is_mask:
        _cancel([*term.steps(_OF_LOW_BITS)])
        dtype = INT64 if mask < 2**63 else UINT64
        return Number(_number(term.value).tree.astype(dtype) & const(mask, dtype), True)
    steps = [step for step in term.steps(_OF_LOW_BITS if kind is ast.BitAnd else _RING) if step.checks]
    if not steps or _number(by.value).dtype != INT64 or any(step.operation.startswith("bitwise") for step in steps):
        return None
    tests = (leaves_64_bits(step.operation, [_number(one.value) for one in step.operands]) for step in steps)
    wraps = reduce(operator.or_, tests)
    proofs = [one.operations for step in steps for one in step.checks]
    operations = tuple(one for proof in proofs for one in proof or ()) if all(proofs) else ()
    _cancel(steps)
    result = operate(t, kind, replace(_number(term.value), index=None), by.value)
    if kind is ast.BitAnd:
        check(t, wraps & (_number(by.value).tree < 0), OverflowError, OVERFLOW, operations)
        return result
    modulus, place = _number(by.value).tree, t.allocate("remainder", INT64).load
    t.assign(place, result.tree)
    with t.inside(rare_branch(t, wraps, operations).then):
        t.assign(place, _residue(t, term, modulus) % modulus)
    return Number(place, True)


def _is_small(t: Tracer, value: Value) -> bool:
    index = _number(value).index
    example = None if index is None else t.guards.example(t.guards.normal(index))
    return _is_gentle(value) and abs(example or 0) < 2**62


def _residue(t: Tracer, term: Term, modulus: Scalar) -> Scalar:
    """A number that is smaller than the modulus, and differs from the term by a multiple of it."""
    if term.operation not in _RING:
        tree = _number(term.value).tree
        return op("fmod", tree, op("absolute", modulus).astype(tree.dtype)).astype(INT64)
    first, last = (_residue(t, term.operands[at], modulus) for at in (0, -1))
    if term.operation == "negative":
        return -first
    if term.operation != "multiply":
        return _nearest(t, modulus, (first, const(1)), (last, const(1 if term.operation == "add" else -1)))
    high = _nearest(t, modulus, (first, op("right_shift", last, 32)))
    return _nearest(t, modulus, (high, const(1 << 32)), (first, last & 0xFFFFFFFF))


def _nearest(t: Tracer, modulus: Scalar, *products: tuple[Scalar, Scalar]) -> Scalar:
    """A sum of products less the nearest multiple of the modulus.

    The quotient has at most 34 bits, so floats find it. The difference fits 64 bits, so products that wrap find that.
    """
    estimate = reduce(operator.add, (a.astype(FLOAT64) * b.astype(FLOAT64) for a, b in products))
    quotient = op("rint", estimate / modulus.astype(FLOAT64)).astype(INT64)
    wrapped = reduce(operator.add, (a if b == Const(1, INT64) else a * b for a, b in products))
    return as_number(t.settle(Number(wrapped - quotient * modulus), "residue")).tree
