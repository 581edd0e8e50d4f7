"""SweepMask."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

from sdflow.analysis import accesses
from sdflow.errors import Refusal
from sdflow.ir import Axis, Binding, Branch, Graph, Load, Map, StateGraph, body_around, uses_of
from sdflow.ir.library import Nonzero
from sdflow.symbolic import Range, product
from sdflow.transformations.core.base import Transformation
from sdflow.transformations.core.checks import schedules_survive
from sdflow.transformations.core.editing import Place, call_of
from sdflow.transformations.core.statements import altered, is_confined, needed, positions, replace_statement, undeclare


@dataclass(frozen=True)
class SweepMask(Transformation[Nonzero]):
    """Let the maps over the true positions of a mask go over the whole mask and test it, and list no positions.

    before: p = Nonzero(m); map k: let i = p[k]; s (add)= x[i]
    after:  map i: if m[i]: s (add)= x[i]

    Returns the maps.
    """

    def sites(self, graph: Graph) -> Iterator[Nonzero]:
        return iter(graph.all(Nonzero))

    def check(self, graph: Graph, site: Nonzero) -> Refusal | None:
        body, call = body_around(site), call_of(site)
        name = call.memlets["out"].name
        if not body.structured or not is_confined(name, body) or call.memlets["out"] != site.tensor(name).whole():
            return Refusal(f"{name} is not a temporary of one body of structured control flow.")
        statements, at = body.statements(), positions(body)[site]
        users = [place for place, statement in enumerate(statements) if name in uses_of(statement).tensors]
        if users[0] != at or len(readers(site)) != sum(access.tensor == name for access in accesses(body)) - 1:
            return Refusal(f"the order of the positions in {name} matters, or not all of them are visited.")
        if any(needed(call.uses) & altered(uses_of(statement)) for statement in statements[at : users[-1] + 1]):
            return Refusal("the mask is changed before its positions are used.")
        return schedules_survive(self, graph, site)

    def rewrite(self, graph: Graph, site: Nonzero) -> tuple[Map, ...]:
        call, body, sweeps = call_of(site), body_around(site), []
        mask = call.operands()["x"]
        for node, axis, binding in readers(site):
            place, flat = Place(node), Axis(binding.name, Range.of(product(mask.shape)))
            position = [flat.index // product(mask.shape[at + 1 :]) for at in range(mask.ndim)]
            position[1:] = [index % extent for index, extent in zip(position[1:], mask.shape[1:], strict=True)]
            params = tuple(flat if own == axis else own for own in node.params)
            sweeps.append(Map(params, schedule=node.schedule, location=node.location))
            node.params, node.schedule = (), None
            node.bindings = tuple(other for other in node.bindings if other is not binding)
            test = Branch(mask[tuple(position)], StateGraph.of([node]), location=node.location)
            sweeps[-1].body = StateGraph.of([test])
            place.fill(sweeps[-1:])
        replace_statement(site, [])
        undeclare(body, [call.memlets["out"].name])
        return tuple(sweeps)


def readers(site: Nonzero) -> list[tuple[Map, Axis, Binding]]:
    """The maps that use a parameter for nothing but to look up each of the positions."""
    listed, found = site.tensor(call_of(site).memlets["out"].name), []
    for node in body_around(site).all(Map):
        for binding in () if node.derived else node.bindings:
            if not isinstance(binding.value, Load) or binding.value.tensor != listed.name:
                continue
            others = [other.symbols for other in node.bindings if other is not binding]
            used = node.body.uses.symbols.union(*others, *(tensor.symbols for tensor in node.tensors.values()))
            whole = (axis for axis in node.params if axis.range == Range.of(listed.shape[0]) and axis.name not in used)
            found += [(node, axis, binding) for axis in whole if binding.value.indices == (axis.index,)]
    return found
