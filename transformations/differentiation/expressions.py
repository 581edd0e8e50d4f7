"""The derivatives of one scalar expression, in forward and in reverse mode."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Iterator
from functools import reduce
from typing import NamedTuple

from sdflow.errors import Unsupported
from sdflow.ir import Cast, Const, DType, Load, Op, Scalar, op, scalar, where
from sdflow.ir.derivatives import CHOICES, PARTIALS, STEPS, converted
from sdflow.ir.dtypes import BOOL, fields_of, kind_of, widened


class Term(NamedTuple):
    """A derivative, or a part of one. Unless it `is_dense`, a zero in it may stand for a value that is not used."""

    value: Scalar
    is_dense: bool = True


def summed(terms: Iterable[Term]) -> Term:
    return reduce(lambda a, b: Term(a.value + b.value, a.is_dense or b.is_dense), terms)


def is_differentiable(dtype: DType) -> bool:
    return kind_of(dtype) in "fc" or any(map(is_differentiable, fields_of(dtype)))


def sources(value: Scalar) -> list[Load]:
    """The loads by which a value has a derivative."""
    reached = {value} if is_differentiable(value.dtype) else set()
    for node in value.walk():
        if node in reached and not _is_step(node):
            reached.update(operand for operand in node.operands if is_differentiable(operand.dtype))
    return [load for load in value.loads if load in reached]


def tangent(value: Scalar, tangent_of: Callable[[Load], Scalar | None]) -> Scalar | None:
    """None stands for zero."""
    value = value.map(_smooth)
    tangents = {load: given for load in sources(value) if (given := tangent_of(load)) is not None}
    found: dict[Scalar, Scalar] = {**tangents}  # type: ignore[dict-item]
    for node in value.bottom_up():
        terms = [
            _scaled(node, Term(found[operand], _is_finite(node)), partial)
            for operand, partial in _partials(node, found)
        ]
        if terms:
            found[node] = converted(summed(terms).value, node.dtype)
    return found.get(value)


def adjoints(value: Scalar, seed: Term, active: Collection[str]) -> dict[Load, Term]:
    """What each load of an active tensor gets of the adjoint of a value. Those of halves are in single precision."""
    value = value.map(_smooth)
    varied: set[Scalar] = {load for load in sources(value) if load.tensor in active}
    for node in value.bottom_up():
        if is_differentiable(node.dtype) and not _is_step(node) and not varied.isdisjoint(node.operands):
            varied.add(node)
    terms: dict[Scalar, list[Term]] = {value: [Term(converted(seed.value, widened(value.dtype)), seed.is_dense)]}
    for node in value.walk():
        for operand, partial in _partials(node, varied) if node in terms else ():
            term = _scaled(node, summed(terms[node]), _conjugate(partial))
            terms.setdefault(operand, []).append(Term(converted(term.value, widened(operand.dtype)), term.is_dense))
    return {load: summed(terms[load]) for load in value.loads if load in terms and load in varied}


def _is_step(node: Scalar) -> bool:
    return isinstance(node, Op) and node.name in STEPS and not _is_direction(node)


def _is_direction(node: Scalar) -> bool:
    return isinstance(node, Op) and node.name == "sign" and node.dtype.kind == "c"


def _smooth(node: Scalar) -> Scalar:
    if not _is_direction(node):
        return node
    length = op("absolute", node.operands[0])
    return node.operands[0] / where(op("equal", length, 0), float("inf"), length)


def _is_finite(node: Scalar) -> bool:
    """Whether the operation's derivative is finite wherever its operands are."""
    return isinstance(node, Op) and node.name in ("multiply", "fma", "sin", "cos", "tanh")


def _partials(node: Scalar, varied: Collection[Scalar]) -> Iterator[tuple[Scalar, Scalar]]:
    """The varied operands, each with the node's derivative by it."""
    if not is_differentiable(node.dtype) or _is_step(node) or not any(x in varied for x in node.operands):
        return
    if isinstance(node, Cast):
        yield node.operand, scalar(1)
        return
    if not isinstance(node, Op) or node.name not in PARTIALS:
        raise Unsupported(f"`{node}` has no derivative.")
    for operand, partial in zip(node.args, PARTIALS[node.name](node, *node.args), strict=True):
        if operand in varied and (isinstance(partial, Scalar) or partial != 0):
            yield operand, scalar(partial)


def _conjugate(value: Scalar) -> Scalar:
    if value.dtype.kind != "c":
        return value
    return scalar(value.value.conjugate(), value.dtype) if isinstance(value, Const) else op("conjugate", value)


def _times(value: Scalar, factor: complex) -> Scalar:
    """A quarter turn only moves the parts, so that a NaN in one does not reach the other."""
    if factor not in (1j, -1j):
        return value if factor == 1 else -value if factor == -1 else value * factor
    real, imag = (op("real", value), op("imag", value)) if value.dtype.kind == "c" else (value, scalar(0, value.dtype))
    return op("complex", -imag, real) if factor == 1j else op("complex", imag, -real)


def _scaled(node: Scalar, term: Term, partial: Scalar) -> Term:
    """A derivative times a partial one. What is not used contributes zero, even if the other factor is not finite."""
    name = node.name if isinstance(node, Op) else ""
    value = _conjugate(term.value) if name == "conjugate" else term.value
    if isinstance(partial, Const):
        return Term(_times(value, partial.value), term.is_dense)
    if partial.dtype == BOOL:
        return Term(where(partial, value, 0), False)
    product = partial if isinstance(value, Const) and value.value == 1 else value * partial
    if name in CHOICES:
        return Term(where(op("equal", partial, 0), 0, product), False)
    if term.is_dense:
        return Term(product)
    # Testing for zero alone would lose the second derivative where the first happens to vanish.
    return Term(where(op("equal", value, 0) & op("isnan", product), 0, product), False)
