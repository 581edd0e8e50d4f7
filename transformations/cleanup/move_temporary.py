"""MoveTemporary."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace

from sdflow.errors import Refusal
from sdflow.ir import Allocate, Copy, Element, Graph, Map, StateGraph, Swap, Tensor, body_around
from sdflow.symbolic import sym
from sdflow.transformations.cleanup.redundant_copies import copying
from sdflow.transformations.control.liveness import is_live_after
from sdflow.transformations.core.base import Transformation
from sdflow.transformations.core.checks import stays_valid
from sdflow.transformations.core.editing import element_of
from sdflow.transformations.core.statements import is_confined, positions, span_of_users, undeclare


@dataclass(frozen=True)
class MoveTemporary(Transformation[Allocate]):
    """Give a resizable array the memory of the temporary that it would be copied from.

    before: t = f(x); allocate x[n]; x = Copy(t)
    after:  allocate t[n]; t = f(x); swap x, t
    """

    def sites(self, graph: Graph) -> Iterator[Allocate]:
        return iter(graph.all(Allocate))

    def check(self, graph: Graph, site: Allocate) -> Refusal | None:
        source = _source(site)
        return source if isinstance(source, Refusal) else stays_valid(self, graph, site)

    def rewrite(self, graph: Graph, site: Allocate) -> None:
        source, body, owner, namer = _source(site), body_around(site), site.owner_of(site.name), graph.namer()
        assert isinstance(source, Tensor) and owner is not None
        declaring = _declaring_body(source.name, site)
        assert declaring is not None
        statements, at = body.statements(), positions(body)[site]
        body.set_statements(
            [*statements[:at], Swap(site.name, source.name, location=site.location), *statements[at + 2 :]]
        )
        statements, first = declaring.statements(), span_of_users(source.name, declaring).start
        undeclare(body, [source.name])
        sizes = tuple(sym(namer.fresh(f"{source.name}_size")) for _ in source.shape)
        owner.declare(replace(source, shape=sizes, resizable=True))
        allocation = Allocate(source.name, source.shape, location=site.location)
        declaring.set_statements([*statements[:first], allocation, *statements[first:]])


def _declaring_body(name: str, site: Allocate) -> StateGraph | None:
    """The innermost body that has all the uses of a temporary."""
    bodies = (body for body in site.ancestors() if isinstance(body, StateGraph) and body.structured)
    return next((body for body in bodies if is_confined(name, body)), None)


def _source(site: Allocate) -> Tensor | Refusal:
    body, target = body_around(site), site.tensor(site.name)
    following = body.statements()[positions(body)[site] + 1 :][:1] if body.structured else ()
    node: Element | None = element_of(following[0]) if following else None
    copy = copying(following[0]) if isinstance(node, Copy | Map) else None
    if node is None or copy is None or copy.target != replace(target, shape=site.shape).whole():
        return Refusal(f"{site.name} is not filled at once by a copy.")
    source = site.tensor(copy.source.name)
    if copy.source != source.whole() or not _declaring_body(source.name, site) or is_live_after(source.name, node):
        return Refusal(f"{source.name} is not a whole temporary that ends with the copy.")
    if (source.dtype, source.storage, source.facts) != (target.dtype, target.storage, target.facts):
        return Refusal(f"{source.name} and {target.name} differ in type or storage.")
    if source.strides or target.strides:
        return Refusal(f"{source.name} or {target.name} has strides of its own.")
    return source
