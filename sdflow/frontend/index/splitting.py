"""Which parts of an assignment to compute beforehand, into dense temporaries, so that the loops do less work."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache, partial, reduce
from typing import TypeAlias

from sdflow.frontend.contraction import pairs_in_order
from sdflow.frontend.index.notation import (
    Access,
    Assignment,
    Binary,
    Expression,
    Negation,
    Sum,
    accesses,
    as_sum,
    factors_of,
    free_indices,
    summed,
    terms,
    walk,
)
from sdflow.frontend.index.storage import TensorType
from sdflow.ir import Namer

Steps: TypeAlias = tuple[Assignment, ...]
_Group: TypeAlias = frozenset[int]

_COST_OF_A_TEMPORARY = 200  # in multiplications, besides its elements
_ENTRIES_IN_A_ROW = 8  # where nothing is known


def split(assignment: Assignment, types: Mapping[str, TensorType], result: TensorType) -> Steps:
    """An assignment for each temporary, and last the result's. The types have shapes."""
    if len(assignment.accesses) < 2 or not any(isinstance(node, Sum) for node in walk(assignment.value)):
        return (assignment,)
    shapes = [(assignment.result, result.shape), *((a, types[a.tensor].shape) for a in assignment.accesses)]
    sizes = {i: size for access, shape in shapes for i, size in zip(access.indices, shape or (), strict=True)}
    if 0 in sizes.values():
        return (assignment,)
    densities = {name: _density(kind) for name, kind in types.items() if not kind.format.is_dense}
    return _split(assignment, _rounded(sizes), _rounded(densities), result.format.is_dense)


def _density(kind: TensorType) -> float:
    extents = [(kind.shape or ())[mode] for mode in kind.format.order[: kind.format.sparse_depth]]
    stored = kind.stored.get(kind.format.sparse_depth - 1, _ENTRIES_IN_A_ROW * max(extents))
    return min(max(stored, 1) / math.prod(extents), 1)


def _rounded(figures: Mapping[str, float]) -> tuple[tuple[str, float], ...]:
    """So that similar calls share the search."""
    return tuple((name, 2 ** (round(2 * math.log2(figure)) / 2)) for name, figure in figures.items())


@lru_cache(256)
def _split(
    assignment: Assignment,
    sizes: tuple[tuple[str, float], ...],
    densities: tuple[tuple[str, float], ...],
    is_dense: bool,
) -> Steps:
    splitter = _Splitter(assignment, dict(sizes), dict(densities), is_dense)
    steps = splitter.assigned((), assignment.result, assignment.value)
    return steps if len(steps) > 1 else (assignment,)


@dataclass(frozen=True)
class _Splitter:
    """Its methods take the steps so far, and return them with those that they add."""

    whole: Assignment
    sizes: Mapping[str, float]
    densities: Mapping[str, float]
    is_dense: bool

    def assigned(self, steps: Steps, result: Access, value: Expression) -> Steps:
        parts = []
        for term in map(as_sum, terms(value)):
            trips = self._trips(term.operand, (*result.indices, *term.indices))
            steps, operand = self._hoisted(steps, term.operand, trips)
            steps, part = self._ordered(steps, Sum(term.indices, operand))
            parts.append(part)
        return *steps, replace(self.whole, result=result, value=reduce(partial(Binary, "+"), parts))

    def _hoisted(self, steps: Steps, node: Expression, trips: float) -> tuple[Steps, Expression]:
        """An inner sum is stored if the loops around it would compute each of its values several times."""
        match node:
            case Sum() if self._may_store(node) and 2 * self._cost_of_storing(free_indices(node)) < trips:
                *steps_before, last = self.assigned(steps, Access("", free_indices(node)), node)
                temporary = self._temporary(steps_before, free_indices(node))
                return (*steps_before, replace(last, result=temporary)), temporary
            case Negation(operand):
                steps, operand = self._hoisted(steps, operand, trips)
                return steps, Negation(operand)
            case Binary(operator, left, right):
                steps, left = self._hoisted(steps, left, trips)
                steps, right = self._hoisted(steps, right, trips)
                return steps, Binary(operator, left, right)
        return steps, node

    def _ordered(self, steps: Steps, term: Sum) -> tuple[Steps, Expression]:
        """A pairwise product is left inside the next one where storing it would cost more, as under a sparse mask."""

        def cost(groups: Sequence[_Group]) -> float:
            stored, rest = self._grouped(steps, term, groups)
            values = [step.value for step in stored[len(steps) :]]
            if not all(map(self._may_store, values)):
                return math.inf
            return self._work(rest) + sum(self._work(v) + self._cost_of_storing(free_indices(v)) for v in values)

        choices: list[list[_Group]] = [[]]
        for groups in self._orders(term):
            while groups:
                choices.append(groups)
                groups = min(([other for other in groups if other != group] for group in reversed(groups)), key=cost)
        return self._grouped(steps, term, min(choices, key=cost))

    def _orders(self, term: Sum) -> Iterator[list[_Group]]:
        """The factors in each product but the last: the dense ones alone, and the best pairs at two sets of sizes."""
        factors = factors_of(_product_in(term.operand))
        if len(factors) < 3 or not term.indices:
            return
        dense = frozenset(at for at, factor in enumerate(factors) if not self._is_sparse(factor))
        if 1 < len(dense) < len(factors):
            yield [dense]
        labels = [free_indices(factor) for factor in factors]
        sizes = {index: self.sizes[index] for own in labels for index in own}
        shrunk = dict(sizes)  # so that each sparse factor has as many elements as it has entries
        for factor, own in zip(factors, labels, strict=True):
            shrunk |= {i: min(shrunk[i], sizes[i] * self._density(factor) ** (1 / len(own))) for i in own}
        kept = [index for index in sizes if index not in term.indices]
        for extents in (sizes, shrunk):
            live, groups = [frozenset([at]) for at in range(len(factors))], []
            for pair in pairs_in_order(labels, kept, {index: math.ceil(size) for index, size in extents.items()})[:-1]:
                groups.append(live[pair[0]] | live[pair[1]])
                live = [*(group for at, group in enumerate(live) if at not in pair), groups[-1]]
            yield groups

    def _grouped(self, steps: Steps, term: Sum, groups: Sequence[_Group]) -> tuple[Steps, Expression]:
        """The product of each group goes to a temporary. Returns what is left of the term."""
        live = {frozenset([at]): factor for at, factor in enumerate(factors_of(_product_in(term.operand)))}
        indices = term.indices
        for group in groups:
            product = _product(live.pop(part) for part in sorted(live, key=min) if part <= group)
            needed = free_indices(_with_product(term.operand, _product(live.values())))
            ended = tuple(index for index in free_indices(product) if index in indices and index not in needed)
            live[group] = temporary = self._temporary(steps, free_indices(value := summed(ended, product)))
            steps = *steps, replace(self.whole, result=temporary, value=value)
            indices = tuple(index for index in indices if index not in ended)
        rest = _with_product(term.operand, _product(live[part] for part in sorted(live, key=min)))
        return steps, summed(indices, rest if groups else term.operand)

    def _temporary(self, steps: Sequence[Assignment], indices: tuple[str, ...]) -> Access:
        taken = [self.whole.result.tensor, *self.whole.operands, *(step.result.tensor for step in steps)]
        return Access(Namer(taken).fresh("partial"), indices)

    def _may_store(self, value: Expression) -> bool:
        """A sparse result has entries where the sparse operands meet, which a dense temporary would forget."""
        return self.is_dense or not self._is_sparse(value)

    def _is_sparse(self, value: Expression) -> bool:
        return any(access.tensor in self.densities for access in accesses(value))

    # ---- Estimates ----

    def _size(self, indices: Iterable[str]) -> float:
        return math.prod(self.sizes[index] for index in set(indices))

    def _cost_of_storing(self, indices: Iterable[str]) -> float:
        return 2 * self._size(indices) + _COST_OF_A_TEMPORARY

    def _work(self, value: Expression) -> float:
        term = as_sum(value)
        multiplications = max(len(accesses(value)) - 1, 1)
        return multiplications * self._trips(term.operand, (*free_indices(value), *term.indices))

    def _trips(self, operand: Expression, indices: Iterable[str]) -> float:
        entries = (self._size(a.indices) * self._density(a) for a in accesses(operand) if a.tensor in self.densities)
        return max(self._size(indices) * self._density(operand), min(entries, default=0))

    def _density(self, node: Expression) -> float:
        """The share of its places where a value is present, if entries lie at random."""
        match node:
            case Access(tensor):
                return self.densities.get(tensor, 1)
            case Negation(operand) | Binary("/", operand, _):
                return self._density(operand)
            case Sum(indices, operand):
                return min(self._density(operand) * self._size(indices), 1)
            case Binary("*", left, right):
                return self._density(left) * self._density(right)
            case Binary(_, left, right):
                return min(self._density(left) + self._density(right), 1)
        return 1


def _product(factors: Iterable[Expression]) -> Expression:
    return reduce(partial(Binary, "*"), factors)


def _product_in(operand: Expression) -> Expression:
    """Without the signs and divisors around it."""
    match operand:
        case Negation(inner) | Binary("/", inner, _):
            return _product_in(inner)
    return operand


def _with_product(operand: Expression, product: Expression) -> Expression:
    match operand:
        case Negation(inner):
            return Negation(_with_product(inner, product))
        case Binary("/", inner, divisor):
            return Binary("/", _with_product(inner, product), divisor)
    return product
