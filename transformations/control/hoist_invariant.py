"""HoistInvariant."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import takewhile

from sdflow.analysis import facts_at, on_gpu
from sdflow.analysis.cost.arithmetic import arithmetic
from sdflow.errors import Refusal
from sdflow.ir import (
    Assign,
    Branch,
    Call,
    Graph,
    Load,
    Loop,
    Map,
    Memlet,
    Scalar,
    StateGraph,
    Statement,
    Storage,
    Tensor,
    Uses,
    op,
    rename,
    title,
    uses_of,
)
from sdflow.symbolic import in_bounds, less
from sdflow.transformations.core.base import Transformation
from sdflow.transformations.core.checks import is_structured, schedules_survive
from sdflow.transformations.core.editing import Place
from sdflow.transformations.core.statements import altered, may_jump, may_stop, needed


@dataclass(frozen=True)
class HoistInvariant(Transformation[Loop | Map]):
    """Compute before a loop or map what is the same in all its iterations: expressions, and a loop's temporaries.

    before: map j: y[j] = x[j] * sqrt(s)
    after:  t = sqrt(s); map j: y[j] = x[j] * t

    cost  expressions that cost fewer additions than this stay
    """

    cost: int = 1

    def sites(self, graph: Graph) -> Iterator[Loop | Map]:
        return (nest for nest in reversed(list(graph.walk())) if isinstance(nest, Loop | Map))

    def check(self, graph: Graph, site: Loop | Map) -> Refusal | None:
        if refusal := is_structured(site):
            return refusal
        if on_gpu(site) and not on_gpu(site.parent or site):
            return Refusal(f"{title(site)} is a whole kernel, and its work cannot move to the host.")
        if not _invariant_steps(site) and not self._expressions(site):
            return Refusal(f"nothing in {title(site)} is both the same in every iteration and safe to compute before.")
        return schedules_survive(self, graph, site)

    def rewrite(self, graph: Graph, site: Loop | Map) -> Loop | Map:
        place, namer, steps = Place(site), graph.namer(), _invariant_steps(site)
        storage = Storage.REGISTER if site.enclosing(Map) else Storage.HOST
        holders = {v: Tensor(namer.fresh("invariant"), v.dtype, storage=storage) for v in self._expressions(site)}
        scalars = [Assign(Memlet.of(tensor[()]), value, site.location) for value, tensor in holders.items()]

        def held(value: Scalar, operands: list[Scalar]) -> Scalar:
            return holders[value][()] if value in holders else value.with_operands(operands)

        rest = [statement for statement in site.body.statements() if statement not in steps]
        site.body.set_statements([replace(s, value=s.value.fold(held)) if isinstance(s, Assign) else s for s in rest])
        names = {name: namer.fresh(name) for step in steps for name in sorted(step.uses.changes)}
        if names:
            rename(site, names)
        moved = [site.tensors[name] for name in names.values()]
        site.undeclare(*names.values())
        place.fill([*scalars, *_if_entered(site, rename(steps, names)), site], [*holders.values(), *moved])
        return site

    def _expressions(self, site: Loop | Map) -> list[Scalar]:
        varying = _varying(site)
        found: dict[Scalar, None] = {}
        seen: set[Scalar] = set()
        for step in site.body.statements():
            pending = [step.value] if isinstance(step, Assign) else []
            while pending:
                if (value := pending.pop()) in seen:
                    continue
                seen.add(value)
                names = needed(Uses.of(value))
                if not names.isdisjoint(varying) or not all(_is_in_bounds(load, site) for load in value.loads):
                    pending += reversed(value.operands)
                elif names and arithmetic(value) >= max(self.cost, 1):
                    found[value] = None
        return list(found)


def _varying(site: Loop | Map) -> frozenset[str]:
    return altered(site.body.uses).union(site.indices, site.tensors)


def _is_in_bounds(load: Load, site: Loop | Map) -> bool:
    """There may be no iteration, and then the load would be a new one."""
    return all(map(facts_at(site).proves, in_bounds(load.indices, site.tensor(load.tensor).shape)))


def _invariant_steps(site: Loop | Map) -> list[Map | Call]:
    """The maps and library nodes that are the only writers of some of a counted loop's arrays, from fixed inputs."""
    if not isinstance(site, Loop) or site.axis is None:
        return []
    statements = site.body.statements()
    writers = Counter(name for statement in statements for name in uses_of(statement).changes)
    varying, steps = set(_varying(site)), []
    for step in takewhile(lambda statement: not may_jump(statement), statements):
        if not isinstance(step, Map | Call) or may_stop(step) or not varying.isdisjoint(needed(step.uses)):
            continue
        own = [site.tensors[name] for name in step.uses.changes if name in site.tensors and writers[name] == 1]
        if len(own) == len(step.uses.changes) and all(varying.isdisjoint(tensor.symbols) for tensor in own):
            steps.append(step)
            varying -= step.uses.changes
    return steps


def _if_entered(site: Loop | Map, steps: list[Map | Call]) -> list[Statement]:
    if not steps or not isinstance(site, Loop) or not site.axis or facts_at(site).proves(less(0, site.axis.length)):
        return list(steps)
    return [Branch(op("greater", site.axis.length, 0), StateGraph.of(steps), location=site.location)]
