"""Assume and Specialize."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace

from sdflow.analysis import facts_inside
from sdflow.errors import Refusal
from sdflow.ir import Aligned, Assumption, Graph, substitute
from sdflow.symbolic import Condition, equal, sym
from sdflow.transformations.core.base import Transformation
from sdflow.transformations.core.checks import stays_valid


@dataclass(frozen=True)
class Assume(Transformation[Graph]):
    """Rely on a fact about the arguments, which is then checked at each call.

    before: graph f(x)
    after:  graph f(x): assume N % 4 == 0

    assumption  a condition on the graph's symbols, as text or a Condition; or Aligned(tensor, bytes)
    """

    assumption: Assumption | None = None

    def sites(self, graph: Graph) -> Iterable[Graph]:
        return [graph]

    def check(self, graph: Graph, site: Graph) -> Refusal | None:
        if self.assumption is None:
            return Refusal("no assumption is given.", remedy='Give one, as in Assume("N % 4 == 0").')
        if not isinstance(self.assumption, Aligned):
            return can_hold(self.assumption, graph)
        if self.assumption.tensor not in graph.tensors or self.assumption.tensor not in graph.arguments:
            return Refusal(f"{self.assumption.tensor} is not an array argument of {graph.name}.")
        is_power_of_two = self.assumption.bytes > 0 and self.assumption.bytes.bit_count() == 1
        return None if is_power_of_two else Refusal(f"an alignment is a power of two, not {self.assumption.bytes}.")

    def rewrite(self, graph: Graph, site: Graph) -> None:
        assert self.assumption is not None
        graph.assume(self.assumption)


@dataclass(frozen=True)
class Specialize(Transformation[Graph]):
    """Make symbols constants. Each call checks that they have those values.

    before: map i in 0:N: body
    after:  assume N == 64; map i in 0:64: body

    values  by symbol, where None stands for its hint. By default every symbol gets its hint
    """

    values: Mapping[str, int | None] = field(default_factory=dict)

    def sites(self, graph: Graph) -> Iterable[Graph]:
        return [graph]

    def check(self, graph: Graph, site: Graph) -> Refusal | None:
        if unknown := sorted({name for name, value in self.values.items() if value is None} - graph.hints.keys()):
            return Refusal(f"{unknown[0]} is not a symbol with a hint.", remedy="Give its value.")
        wanted = {name: equal(sym(name), value) for name, value in self._values(graph).items()}
        earlier: set[str] = set()
        for name, condition in wanted.items():
            linked = facts_inside(graph).about({name}).symbols & earlier
            if refusal := can_hold(condition, graph, (wanted[other] for other in sorted(linked))):
                return refusal
            earlier.add(name)
        is_scheduled = any(getattr(element, "schedule", None) for element in graph.walk())
        return stays_valid(self, graph, site) if is_scheduled else None

    def rewrite(self, graph: Graph, site: Graph) -> None:
        values = self._values(graph)
        substitute(graph, values)
        graph.symbols = {name: replace(s, hint=values.get(name, s.hint)) for name, s in graph.symbols.items()}
        graph.assume(*(equal(sym(name), value) for name, value in values.items()))

    def as_recorded(self, graph: Graph) -> Specialize:
        hints = graph.hints
        return Specialize({name: None if v == hints.get(name) else v for name, v in self.values.items()})

    def _values(self, graph: Graph) -> Mapping[str, int]:
        varying = graph.body.uses.assigned.union(graph.distribution.symbols if graph.distribution else ())
        hints = graph.hints
        values = self.values or {name: None for name in hints if name not in varying}
        return {name: hints[name] if value is None else value for name, value in values.items()}


def can_hold(condition: Condition, graph: Graph, known: Iterable[Condition] = ()) -> Refusal | None:
    """A call can check the condition, and some call could pass."""
    for name in sorted(condition.symbols):
        if name not in graph.symbols or name in graph.body.uses.assigned:
            names = ", ".join(graph.symbols) or "none"
            return Refusal(f"{name} is not a symbol that the caller fixes.", remedy=f"Those are: {names}.")
    if facts_inside(graph).assuming(*known).proves(condition.negated()):
        return Refusal(f"{condition} contradicts what {graph.name} already assumes.")
    return None
