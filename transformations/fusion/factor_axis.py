"""FactorAxis."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace

from sdflow.analysis import facts_at
from sdflow.errors import Refusal
from sdflow.ir import Assign, Axis, Graph, Load, Map, Memlet, Statement, node_of, substitute, title
from sdflow.symbolic import Expr, Range, at_least, expr
from sdflow.transformations.core.base import Transformation
from sdflow.transformations.core.checks import schedules_survive
from sdflow.transformations.core.editing import index_namer, visible_symbols
from sdflow.transformations.core.statements import replace_loads, set_if_changed, structured_bodies
from sdflow.transformations.maps.nesting import has_parameters, maps_with_parameter, parameter


@dataclass(frozen=True)
class FactorAxis(Transformation[Map]):
    """Make two parameters of one whose length is a product, so that the subscripts of a reshape need no division.

    before: map k in 0:M*N: s += x[k // N, k % N]
    after:  map ko in 0:M, ki in 0:N: s += x[ko, ki]

    index  the parameter; the last one by default
    size   the length of the faster of the two

    Returns the map.
    """

    index: str = ""
    size: int | Expr = 2

    def sites(self, graph: Graph) -> Iterator[Map]:
        return iter(maps_with_parameter(graph, self.index))

    def check(self, graph: Graph, site: Map) -> Refusal | None:
        if refusal := has_parameters(site, [self.index] if self.index else []):
            return refusal
        if any(node.derived for node in site.all(Map)):
            return Refusal(f"{title(site)} has been split already.")
        axis, size = parameter(site, self.index), expr(self.size)
        count, facts = axis.length // size, facts_at(site)
        is_product = size.symbols <= visible_symbols(site) and count * size == axis.length
        if not is_product or not (facts.proves(at_least(size, 0)) and facts.proves(at_least(count, 0))):
            return Refusal(f"cannot prove that the length of {axis} is a multiple of {size}.", remedy="Use SplitMap.")
        return schedules_survive(self, graph, site)

    def rewrite(self, graph: Graph, site: Map) -> Map:
        axis, size, namer = parameter(site, self.index), expr(self.size), index_namer(site)
        slow = Axis(namer.fresh(f"{axis.name}o"), Range.of(axis.length // size))
        fast = Axis(namer.fresh(f"{axis.name}i"), Range.of(size))
        site.params = tuple(new for old in site.params for new in ((slow, fast) if old is axis else (old,)))
        substitute(site, {axis.name: axis.range.at(slow.index * size + fast.index)})
        simplified = {body: [*map(_simplified, body.statements())] for body in structured_bodies(site)}
        for body, statements in reversed(simplified.items()):
            set_if_changed(body, statements)
        return site


def _simplified(statement: Statement) -> Statement:
    if not isinstance(statement, Assign):
        return statement
    facts = facts_at(node_of(statement))

    def simplify(load: Load) -> Load:
        simpler = replace(load, indices=tuple(map(facts.simplify, load.indices)))
        return load if simpler == load else simplify(simpler)

    target = Memlet.of(simplify(statement.element), statement.target.wcr)
    return replace(replace_loads(statement, simplify), target=target)
