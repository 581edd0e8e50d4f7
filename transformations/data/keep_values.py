"""KeepValues."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import combinations
from typing import NamedTuple

from sdflow.analysis.cost.arithmetic import arithmetic
from sdflow.errors import Refusal
from sdflow.ir import Assign, Graph, Map, Memlet, Scalar, Tensor, Uses, title, uses_of
from sdflow.symbolic import Expr
from sdflow.transformations.core.base import Transformation
from sdflow.transformations.core.editing import not_negative
from sdflow.transformations.core.statements import altered, needed
from sdflow.transformations.maps.nesting import maps_with_several_sweeps


class _Repeat(NamedTuple):
    first: Map
    second: Map
    value: Scalar


@dataclass(frozen=True)
class KeepValues(Transformation[Map]):
    """Store what one sweep of a map computes, where a later sweep would compute it again.

    before: map i: (map j: s (add)= exp(x[i, j])); (map j: y[i, j] = exp(x[i, j]) / s)
    after:  map i: (kept[N]) (map j: kept[j] = exp(x[i, j]); s (add)= kept[j]); (map j: y[i, j] = kept[j] / s)

    least_cost  in additions, what the value must cost. The costliest value is kept

    Returns the name of the new tensor.
    """

    least_cost: int = 10

    def sites(self, graph: Graph) -> Iterator[Map]:
        return maps_with_several_sweeps(graph)

    def check(self, graph: Graph, site: Map) -> Refusal | None:
        if self._costliest(site):
            return None
        return Refusal(f"no two plain sweeps of {title(site)} compute the same value of that cost.")

    def rewrite(self, graph: Graph, site: Map) -> str:
        repeat = self._costliest(site)
        assert repeat is not None
        first, second, value = repeat
        shape = tuple(not_negative(axis.length, site) for axis in first.params)
        kept = Tensor(graph.namer().fresh("kept"), value.dtype, shape)
        site.declare(kept)
        element = kept[tuple(axis.position for axis in first.params)]
        store = Assign(Memlet.of(element), value, first.location)
        first.body.set_statements([store, *_with(first, value, element)])
        names = _renaming(first, second)
        second.body.set_statements(_with(second, value.substitute(names), element.substitute(names)))
        return kept.name

    def _costliest(self, node: Map) -> _Repeat | None:
        repeats = (repeat for repeat in _repeats(node) if arithmetic(repeat.value) >= max(self.least_cost, 1))
        return max(repeats, key=lambda repeat: arithmetic(repeat.value), default=None)


def _repeats(node: Map) -> Iterator[_Repeat]:
    statements = node.body.statements() if node.body.structured else ()
    sweeps = [(at, step) for at, step in enumerate(statements) if isinstance(step, Map) and _is_plain(step)]
    for (start, first), (stop, second) in combinations(sweeps, 2):
        unsteady = {*first.tensors, *second.tensors}.union(*(altered(uses_of(s)) for s in statements[start : stop + 1]))
        same_range = [axis.range for axis in first.params] == [axis.range for axis in second.params]
        if not same_range or not first.header_uses.symbols.isdisjoint(node.body.uses.assigned):
            continue
        later = {part for step in _steps(second) for part in step.value.walk()}
        for value in (part for step in _steps(first) for part in step.value.walk() if part.operands):
            varies = not value.symbols.isdisjoint(first.indices)
            if (
                varies
                and unsteady.isdisjoint(needed(Uses.of(value)))
                and value.substitute(_renaming(first, second)) in later
            ):
                yield _Repeat(first, second, value)


def _is_plain(sweep: Map) -> bool:
    if sweep.derived or sweep.bindings or sweep.schedule or not sweep.body.structured:
        return False
    return all(isinstance(step, Assign) for step in sweep.body.statements())


def _steps(sweep: Map) -> list[Assign]:
    return [step for step in sweep.body.statements() if isinstance(step, Assign)]


def _renaming(first: Map, second: Map) -> dict[str, Expr]:
    return {ours.name: theirs.index for ours, theirs in zip(first.params, second.params, strict=True)}


def _with(sweep: Map, old: Scalar, new: Scalar) -> list[Assign]:
    return [replace(step, value=step.value.map(lambda part: new if part == old else part)) for step in _steps(sweep)]
