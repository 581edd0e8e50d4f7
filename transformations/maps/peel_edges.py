"""PeelEdges."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

from sdflow.analysis import accesses, facts_at, implied
from sdflow.analysis.integers import axis_conditions
from sdflow.errors import Refusal
from sdflow.ir import Assign, Axis, Graph, Map, Memlet, Op, Rewriter, Scalar, clone, const, title
from sdflow.symbolic import Expr, Func, Range, at_most, maximum, minimum
from sdflow.symbolic.facts import Facts
from sdflow.transformations.core.base import Transformation
from sdflow.transformations.core.checks import is_structured, schedules_survive
from sdflow.transformations.core.editing import Place
from sdflow.transformations.maps.unwrap import functions_in, with_value


class _Clamp(NamedTuple):
    """A minimum or maximum that is `inside` until the index passes `edge`."""

    function: Func
    inside: Expr
    edge: Expr


@dataclass(frozen=True)
class PeelEdges(Transformation[Map]):
    """Cut off the ends of a map's last parameter where subscripts are clamped, so that the rest needs no clamps.

    before: map i in 0:N: y[i] = where(i >= 1, x[max(i - 1, 0)], 0)
    after:  map i in 0:1: y[i] = where(i >= 1, x[max(i - 1, 0)], 0); map i in 1:N: y[i] = x[i - 1]

    Returns the maps.
    """

    def sites(self, graph: Graph) -> Iterator[Map]:
        return (node for node in graph.all(Map) if interior(node))

    def check(self, graph: Graph, site: Map) -> Refusal | None:
        if any(inner.derived for inner in site.all(Map)):
            return Refusal(f"indices are derived in {title(site)}.", remedy="Peel first, then split.")
        if interior(site) is None:
            return Refusal(f"no subscript in {title(site)} is clamped along the last parameter.")
        return is_structured(site) or schedules_survive(self, graph, site)

    def rewrite(self, graph: Graph, site: Map) -> tuple[Map, ...]:
        facts, axis, middle = facts_at(site), site.params[-1], interior(site)
        assert middle is not None
        parts = []
        for values in Range(axis.range.start, middle.start), middle, Range(middle.stop, axis.range.stop):
            if not facts.proves(at_most(values.stop, values.start)):
                parts.append(part := clone(site))
                part.params = (*site.params[:-1], Axis(axis.name, values))
                if values is middle:
                    _straighten(part, _clamps(site), facts.assuming(*axis_conditions(part.params[-1])))
        Place(site).fill(parts or [site])
        return tuple(parts)


def interior(node: Map) -> Range | None:
    """The values of the last parameter for which no clamp acts, if there are clamps."""
    if not (clamps := _clamps(node)):
        return None
    values, facts = node.params[-1].range, facts_at(node)
    start = minimum(maximum(values.start, *(c.edge for c in clamps if c.function.kind == "max")), values.stop)
    start = facts.simplify(maximum(start, values.start))
    stop = minimum(values.stop, *(c.edge + 1 for c in clamps if c.function.kind == "min"))
    return Range(start, facts.simplify(maximum(stop, start)))


def _clamps(node: Map) -> list[_Clamp]:
    """Inner ones first. Each is given as it stands once those before it are gone."""
    if not node.params or node.params[-1].range.step != 1:
        return []
    axis, found = node.params[-1], list[_Clamp]()
    for memlet in dict.fromkeys(Memlet(access.tensor, access.subset) for access in accesses(node)):
        memlet = _without(found, memlet)
        while clamps := [c for i in memlet.indices for f in functions_in(i) if (c := _as_clamp(f, axis, node))]:
            found.append(clamps[0])
            memlet = _without(clamps[:1], memlet)
    return found


def _as_clamp(function: Func, axis: Axis, node: Map) -> _Clamp | None:
    if function.kind not in ("min", "max") or len(function.args) != 2:
        return None
    limit, inside = sorted(function.args, key=lambda arg: axis.name in arg.symbols)
    edge = limit - inside + axis.index
    is_fixed = (
        inside.coefficient(axis.name) == 1 and axis.name not in limit.symbols and edge.symbols <= node.uses.symbols
    )
    return _Clamp(function, inside, edge) if is_fixed else None


def _without(clamps: list[_Clamp], memlet: Memlet) -> Memlet:
    for clamp in clamps:
        memlet = with_value(clamp.function, clamp.inside, memlet)
    return memlet


def _straighten(node: Map, clamps: list[_Clamp], facts: Facts) -> None:
    Rewriter(moves=dict.fromkeys(node.uses.tensors, partial(_without, clamps))).apply(node)
    steps = node.body.statements()
    decide = partial(_decided, facts)
    node.body.set_statements(replace(s, value=s.value.map(decide)) if isinstance(s, Assign) else s for s in steps)


def _decided(facts: Facts, node: Scalar) -> Scalar:
    """Without the tests of the index that the range settles."""
    if not isinstance(node, Op):
        return node
    if node.name in ("less", "greater_equal") and not node.loads and (opposite := implied(node, False)):
        return const(True) if facts.proves(opposite[0].negated()) else node
    if node.name == "bitwise_and" and const(True) in node.args:
        return node.args[node.args[0] == const(True)]
    return node.args[1] if node.name == "where" and node.args[0] == const(True) else node
