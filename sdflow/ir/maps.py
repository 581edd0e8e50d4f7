"""The map: a body whose iterations may run in any order."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from sdflow.ir.control import Nest
from sdflow.ir.directives import Directives
from sdflow.ir.element import Element, cached_on_contents
from sdflow.ir.indices import Axis, Binding, Derivation, Schedule, Search
from sdflow.ir.nodes import Assign, Call, Node
from sdflow.ir.state import State, Step
from sdflow.ir.stategraph import StateGraph, Statement, Transition, uses_of
from sdflow.ir.tensor import Memlet
from sdflow.ir.uses import Uses
from sdflow.ir.wiring import Ports
from sdflow.symbolic import Expr, product


class Map(Nest, Node):
    """One iteration for each combination of `params`; with none, just a scope.

    The ranges of `params` do not depend on one another. An iteration first computes `derived` in order, and is
    skipped if one falls outside its range; then `bindings` in order; then it allocates `tensors` and runs `body`.
    """

    params: tuple[Axis, ...] = ()
    derived: tuple[Derivation, ...] = ()
    bindings: tuple[Binding, ...] = ()
    schedule: Schedule | None = None
    directives: Directives | None = None

    @property
    def axes(self) -> tuple[Axis, ...]:
        """The parameters, and the indices derived here."""
        return (*self.params, *(axis for derivation in self.derived for axis in derivation.axes))

    @property
    def indices(self) -> tuple[str, ...]:
        return (*(axis.name for axis in self.axes), *(binding.name for binding in self.bindings))

    @property
    def trips(self) -> Expr:
        """The number of iterations, if no range is empty."""
        return product(axis.length for axis in self.params)

    @property
    def has_gpu_schedule(self) -> bool:
        """Whether one is set. For one that is inferred, ask `analysis.schedule_of`."""
        return self.schedule is not None and self.schedule.on_gpu

    @property
    def header_uses(self) -> Uses:
        symbols = frozenset().union(*(a.range.symbols for a in self.params), *(d.symbols for d in self.derived))
        searched = frozenset(derivation.offsets for derivation in self.derived if isinstance(derivation, Search))
        return Uses.union((Uses(reads=searched, symbols=symbols), *map(uses_of, self.bindings)))

    @property
    @cached_on_contents
    def uses(self) -> Uses:
        inside = super().uses
        return inside._replace(symbols=inside.symbols - inside.assigned, assigned=frozenset())

    def heading(self) -> str:
        settings = [f"[{setting}]" for setting in (self.schedule, self.directives) if setting]
        return " ".join(filter(None, ["map", ", ".join(map(str, self.params)), *settings]))

    def declarations(self) -> list[object]:
        return [*self.derived, *self.bindings, *super().declarations()]

    def outside(self) -> tuple[Ports, Ports]:
        """The memlets that belong on the map's incoming and outgoing edges."""
        uses = self.uses
        return [("", Memlet(n)) for n in sorted(uses.reads)], [("", Memlet(n)) for n in sorted(uses.changes)]

    def inner_maps(self) -> list[Map]:
        """The maps that this one is the nearest map around."""
        return maps_below(self)


def maps_below(element: Element) -> list[Map]:
    """The outermost maps inside an element."""
    found: list[Map] = []
    for child in element.nodes if isinstance(element, State) else element.children():
        found += [child] if isinstance(child, Map) else maps_below(child)
    return found


def assignments_in(element: Element) -> list[Assign]:
    """The assignments of every state in an element, state by state."""
    return [step for state in element.all(State) for step in state.steps() if isinstance(step, Assign)]


def own_bindings(element: Element) -> tuple[Binding, ...]:
    """Those in the header of a map, or on a transition."""
    if isinstance(element, Map):
        return element.bindings
    return element.assignments if isinstance(element, Transition) else ()


def as_steps(statements: Sequence[Statement]) -> list[Step]:
    """Statements in a form that a state can hold: inside a map without parameters, unless all are steps."""
    steps: list[Step] = [statement for statement in statements if isinstance(statement, Assign | Call | Map)]
    return steps if len(steps) == len(statements) else [Map(body=StateGraph.of(statements))]


def reconnect(changed: Iterable[Element]) -> None:
    """Bring the edges of the maps around changed elements into line with their bodies."""
    seen: dict[Element, None] = {}
    for element in changed:
        current: Element | None = element
        while current is not None and current not in seen:
            seen[current] = None
            current = current.parent
    for state in seen:
        if isinstance(state, State) and any(node.parent is state for node in state.stale_maps()):
            state.set_steps(state.steps())
