"""Precompute."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import reduce
from operator import mul
from typing import NamedTuple

from sdflow.errors import Refusal
from sdflow.ir import (
    Assign,
    Derivation,
    Graph,
    Map,
    Memlet,
    Op,
    Scalar,
    Search,
    StateGraph,
    Statement,
    Storage,
    Tensor,
    Uses,
    declared_names,
    rename,
    title,
    uses_of,
)
from sdflow.ir.names import is_valid_name
from sdflow.symbolic import product
from sdflow.transformations.core.base import Transformation
from sdflow.transformations.core.checks import schedules_survive
from sdflow.transformations.core.editing import Place, not_negative
from sdflow.transformations.maps.nesting import maps_with_parameters, needed_bindings, only_inner_map
from sdflow.transformations.maps.split import names_are_free

_MOST_IN_REGISTERS = 64


class Precomputed(NamedTuple):
    tensor: str
    fill: Map
    use: Map


@dataclass(frozen=True)
class Precompute(Transformation[Map]):
    """Compute part of a map's value for all its iterations first, into a workspace.

    before: map i: y[r] (add)= a[i] * x[i] * s
    after:  (w[N]) map iw: w[iw] = a[iw] * x[iw]; map i: y[r] (add)= w[i] * s

    tensors  the part is the largest that reads these and no others, or else such factors of a product. All by default
    names    for the parameters of the filling maps: one for each perfectly nested map that the workspace spans
    name     of the workspace

    The nest holds one assignment. If the part is all that maps further inside add up, they move along, and the
    workspace holds their totals. Returns (tensor, fill, use).
    """

    tensors: tuple[str, ...] = ()
    names: tuple[str, ...] = ()
    name: str = "workspace"

    def sites(self, graph: Graph) -> Iterable[Map]:
        return [node for node in maps_with_parameters(graph) if _only_step(node)]

    def check(self, graph: Graph, site: Map) -> Refusal | None:
        step, nest, spanned = _only_step(site), _nest(site), self._spanned(site)
        if step is None or len(self.names) > len(nest) or not all(node.params for node in spanned):
            return Refusal(f"{title(site)} is not a perfect nest of enough maps around a single assignment.")
        if not is_valid_name(self.name):
            return Refusal(f"{self.name!r} is not a name.")
        if (parted := self._parted(step.value)) is None:
            return Refusal(f"no part of `{step.value}` reads just {', '.join(self.tensors)}.")
        if step.target.name in site.uses.reads:
            return Refusal(f"{title(site)} reads {step.target.name}, which it changes.")
        if varying := [axis for node in spanned for axis in node.params if axis.range.symbols & declared_names(site)]:
            return Refusal(f"the range {varying[0]} changes within the nest, so the workspace would have no one shape.")
        new = [name for name, node in zip(self.names, spanned, strict=False) if name != node.params[-1].name]
        return (
            names_are_free(new, len(new), site)
            or self._can_leave_inner_maps(site, step, parted[0])
            or schedules_survive(self, graph, site)
        )

    def rewrite(self, graph: Graph, site: Map) -> Precomputed:
        step, spanned, place = _only_step(site), self._spanned(site), Place(site)
        assert step is not None
        parted, innermost, last = self._parted(step.value), _nest(site)[-1], spanned[-1]
        assert parted is not None
        axes = [axis for node in spanned for axis in node.params]
        shape = tuple(not_negative(axis.length, site) for axis in axes)
        is_small = site.enclosing(Map) and 0 < (product(shape).constant or 0) <= _MOST_IN_REGISTERS
        name = graph.namer().fresh(self.name if self.name not in self.names else f"{self.name}_values")
        workspace = Tensor(name, parted[0].dtype, shape, storage=Storage.REGISTER if is_small else Storage.HOST)
        element = workspace[tuple(axis.position for axis in axes)]
        filling: list[Statement]
        if parted[0].symbols.isdisjoint(self._inner_names(site)):
            filling = [Assign(Memlet.of(element), parted[0], step.location)]
            innermost.body.set_statements([replace(step, value=_with(element, *parted))])
        else:
            combiner = step.target.wcr
            assert combiner is not None and combiner.identity is not None
            innermost.body.set_statements([replace(step, target=Memlet.of(element, combiner))])
            filling = [Assign(Memlet.of(element), combiner.identity, step.location), *last.body.statements()]
            last.body = StateGraph.of([Assign(step.target, element, step.location)])
        fill = _copy_around(spanned, filling)
        rename(fill, {node.params[-1].name: name for node, name in zip(spanned, self.names, strict=False)})
        for node in reversed(_nest(site)):
            node.bindings = needed_bindings(node.bindings, node.body.uses.symbols | _checked(node))
        place.fill([fill, site], [workspace])
        return Precomputed(workspace.name, fill, site)

    def _spanned(self, site: Map) -> list[Map]:
        return _nest(site)[: max(len(self.names), 1)]

    def _inner_names(self, site: Map) -> set[str]:
        return {name for node in _nest(site)[len(self._spanned(site)) :] for name in node.indices}

    def _can_leave_inner_maps(self, site: Map, step: Assign, part: Scalar) -> Refusal | None:
        inner, combiner = self._inner_names(site), step.target.wcr
        if not (needed := sorted(part.symbols & inner)):
            return None
        adds_up = combiner is not None and combiner.reorderable and combiner.identity is not None
        if adds_up and part == step.value and inner.isdisjoint(step.element.symbols):
            return None
        reason = f"`{part}` changes with {needed[0]}, inside {title(site)}, and is not all that is summed there."
        return Refusal(reason, remedy="Precompute further inside, or let the workspace span the inner maps too.")

    def _parted(self, value: Scalar) -> tuple[Scalar, Scalar] | None:
        """The part, and the value regrouped so that it holds the part."""
        wanted = set(self.tensors) or _read_by(value)
        for part in value.walk():
            if _read_by(part) == wanted:
                return part, value
            inside = [factor for factor in _factors(part) if set() < _read_by(factor) <= wanted]
            if inside and _read_by(ours := reduce(mul, inside)) == wanted and ours not in part.walk():
                regrouped = reduce(mul, (factor for factor in _factors(part) if factor not in inside), ours)
                return ours, _with(regrouped, part, value)
        return None


def _nest(site: Map) -> list[Map]:
    inner = only_inner_map(site)
    return [site, *_nest(inner)] if inner else [site]


def _only_step(site: Map) -> Assign | None:
    nest = _nest(site)
    statements = nest[-1].body.statements() if nest[-1].body.structured else ()
    is_plain = len(statements) == 1 and not any(node.tensors for node in nest)
    return statements[0] if is_plain and isinstance(statements[0], Assign) else None


def _read_by(value: Scalar) -> set[str]:
    return {load.tensor for load in value.loads}


def _factors(value: Scalar) -> list[Scalar]:
    is_product = isinstance(value, Op) and value.name == "multiply"
    return [factor for operand in value.operands for factor in _factors(operand)] if is_product else [value]


def _with(new: Scalar, old: Scalar, value: Scalar) -> Scalar:
    return value.map(lambda part: new if part == old else part)


def _checked(node: Map) -> frozenset[str]:
    return frozenset(binding.name for binding in node.bindings if binding.limit is not None)


def _copy_around(nest: Sequence[Map], statements: Sequence[Statement]) -> Map:
    """New maps over the same iterations, which bind and search for no more than the statements need."""
    *around, node = nest
    needs = Uses.union(map(uses_of, statements)).symbols
    bindings = needed_bindings(node.bindings, needs)
    derived = _without_idle_searches(node.derived, needs.union(*(binding.symbols for binding in bindings)))
    copy = Map(node.params, derived, bindings, body=StateGraph.of(statements), location=node.location)
    return _copy_around(around, [copy]) if around else copy


def _without_idle_searches(derived: Sequence[Derivation], needs: frozenset[str]) -> tuple[Derivation, ...]:
    """What follows from a position, but not from the segments of it that are needed, is left out."""
    first = next((at for at, derivation in enumerate(derived) if isinstance(derivation, Search)), len(derived))
    is_needed = any(axis.name in needs for derivation in derived[first:] for axis in derivation.axes)
    return tuple(derived if is_needed else derived[:first])
