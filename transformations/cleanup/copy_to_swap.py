"""CopyToSwap."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace

from sdflow.errors import Refusal
from sdflow.ir import Graph, Loop, Map, Nest, Swap, body_around, rename, uses_of
from sdflow.ir.library import Pick
from sdflow.transformations.cleanup.redundant_copies import copying
from sdflow.transformations.core.base import Transformation
from sdflow.transformations.core.editing import call_of
from sdflow.transformations.core.statements import positions, replace_statement


@dataclass(frozen=True)
class CopyToSwap(Transformation[Map]):
    """Where a trip of a loop copies its own array into one that it carries on, let the two trade their memory instead.

    before: for t: (new = f(u); u[:] = new)
    after:  for t: (new = f(u); swap u, new)
    """

    def sites(self, graph: Graph) -> Iterator[Map]:
        for loop in graph.all(Loop):
            if loop.body.structured and loop.tensors:
                yield from (step for step in loop.body.statements() if isinstance(step, Map) and copying(step))

    def check(self, graph: Graph, site: Map) -> Refusal | None:
        body, copy = body_around(site), copying(site)
        loop = body.parent
        if copy is None or not isinstance(loop, Loop) or not body.structured or loop.enclosing(Map):
            return Refusal("this is not a copy directly in a loop that is outside all maps.")
        source, target = (body.tensor(memlet.name) for memlet in copy)
        if source.name not in loop.tensors or target.name in loop.tensors or target.name in graph.arguments:
            return Refusal("the copy does not lead from the loop's own array to a temporary outside it.")
        if copy != (source.whole(), target.whole()) or replace(source, name=target.name) != target:
            return Refusal(f"{source.name} and {target.name} are not alike, or are not copied whole.")
        if any(source.name in uses_of(later).tensors for later in body.statements()[positions(body)[site] + 1 :]):
            return Refusal(f"{source.name} is used after the copy.")
        picked = {name for pick in graph.all(Pick) for name in call_of(pick).uses.writes}
        if target.resizable or picked & {source.name, target.name}:
            return Refusal("the arrays have no fixed memory of their own.")
        return None

    def rewrite(self, graph: Graph, site: Map) -> None:
        loop, copy = body_around(site).parent, copying(site)
        assert isinstance(loop, Loop) and copy is not None
        source, owner = loop.tensors[copy.source.name], loop.owner_of(copy.target.name)
        assert isinstance(owner, Nest)
        replace_statement(site, [Swap(copy.target.name, source.name, location=site.location)])
        loop.undeclare(source.name)
        if any(source.name in scope.tensors for scope in owner.all(Nest)):  # another loop has an array of this name
            source = replace(source, name=graph.namer().fresh(source.name))
            rename(loop.body, {copy.source.name: source.name})
        owner.declare(source)
