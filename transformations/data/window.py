"""What a local tensor holds of an outer one, and the steps that caches and accumulators share."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import NamedTuple, TypeAlias

from sdflow.analysis import facts_inside
from sdflow.ir import Element, Map, Memlet, Nest, Statement, Storage, Tensor
from sdflow.symbolic import Expr, Subset, at_least, expr, maximum
from sdflow.transformations.core.editing import element_of
from sdflow.transformations.data.owners import with_owners
from sdflow.transformations.data.uses import Use, move_uses

Indices: TypeAlias = tuple[Expr, ...]
Transfer: TypeAlias = Callable[[Indices, Indices], Statement]
"""Makes the statement for one element, from its local indices and those in the outer tensor."""

_ON_CHIP = (Storage.REGISTER, Storage.GPU_SHARED)
_MOST_ON_CHIP = 1 << 18


class Local(NamedTuple):
    """A new local tensor, and the maps that fill and flush it. A single element needs no map."""

    tensor: str
    fill: Map | None
    flush: Map | None


class Window(ABC):
    """The elements of a tensor that one iteration of a scope may touch, laid out as an array."""

    extents: Indices
    is_overwritten: bool
    """Whether the first access writes every element that a flush would."""

    @abstractmethod
    def position(self, use: Use, indices: Indices) -> Indices:
        """Where in the window an access falls."""

    @abstractmethod
    def cover(self, transfer: Transfer) -> list[Statement]:
        """A statement for every place in the window, with outer indices that are safe to read."""

    @abstractmethod
    def flush(self, transfer: Transfer) -> list[Statement]:
        """A statement for every place that stands for an element."""

    def shape(self, scope: Nest, storage: Storage) -> Indices:
        """The extents as counts; on chip, constants wherever the assumptions give a bound."""
        facts, shape = facts_inside(scope), []
        for extent in self.extents:
            most = facts.bounds(extent)[1] if storage in _ON_CHIP or extent.is_constant else None
            if most is not None and (most <= _MOST_ON_CHIP or extent.is_constant):
                shape.append(expr(max(most, 0)))
            else:
                shape.append(extent if facts.proves(at_least(extent, 0)) else maximum(extent, 0))
        return tuple(shape)

    def send(self, uses: Sequence[Use], outer: str, local: str, prefix: Indices = ()) -> None:
        """Make the accesses go to a tensor of this window's shape, or to its slice `prefix`."""

        def move(use: Use, memlet: Memlet) -> Memlet:
            subset = Subset(prefix + self.position(use, memlet.indices), memlet.shape)
            return replace(memlet, tensor=local, subset=subset)

        move_uses(uses, outer, move)


def install(
    scope: Nest, local: Tensor, uses: Sequence[Use], fill: Sequence[Statement], flush: Sequence[Statement]
) -> Local:
    """Declare a local tensor, fill it before the first statement with a use, and flush it after the last."""
    statements = scope.body.statements()
    holders: set[Element | None] = {use.path[0] if use.path else use.element for use in uses}
    places = [at for at, statement in enumerate(statements) if element_of(statement) in holders]
    start, stop = places[0], places[-1] + 1
    scope.declare(local)
    scope.body.set_statements([*statements[:start], *fill, *statements[start:stop], *flush, *statements[stop:]])
    scope.declare(with_owners(local, scope))
    return Local(local.name, _map_of(fill), _map_of(flush))


def _map_of(statements: Sequence[Statement]) -> Map | None:
    return next((statement for statement in statements if isinstance(statement, Map)), None)
