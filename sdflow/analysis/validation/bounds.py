"""Bounds and shapes: proved, or made into conditions on the graph's symbols that each call checks, or refused."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache
from typing import Literal

from sdflow.analysis.context import BEFORE_TESTS, facts_at, knowledge_within
from sdflow.analysis.integers import axes_of, margin, view_conditions
from sdflow.analysis.memory_accesses import MemoryAccess, accesses, own_accesses
from sdflow.errors import Location, Refusal
from sdflow.ir import Allocate, Call, Element, Graph, Loop, Map, Node, Reduce, State, Swap, cached_on_graph, title
from sdflow.symbolic import Condition, Expr, Subset, at_least, equal, in_bounds, is_view_axis, isl, less, maximum
from sdflow.symbolic.facts import Facts, related


@dataclass(frozen=True)
class Guard:
    """A condition on a graph's symbols. A call for which it fails raises `error` before anything runs."""

    condition: Condition
    error: Literal["IndexError", "ValueError"]
    message: str
    location: Location | None = None


@dataclass(frozen=True)
class Obligation:
    """`needed` has to hold wherever `facts` do, and is not yet proved. `fault` says what it means if it does not."""

    needed: Condition
    facts: Facts
    element: Element
    fault: str
    error: Literal["IndexError", "ValueError"] = "ValueError"
    access: MemoryAccess | None = None


_REMEDIES = {
    "IndexError": "Narrow the range or test the index; an index that comes from data needs a limit on its binding.",
    "ValueError": "Mend the sizes, or test them first.",
}


def bounds_guards(graph: Graph) -> list[Guard]:
    """What each call of a valid graph must check, so that no access falls outside its tensor."""
    return list(_settle(graph)[0])


def bounds_problems(graph: Graph) -> list[Refusal]:
    return list(_settle(graph)[1])


@cached_on_graph
def _settle(graph: Graph) -> tuple[list[Guard], list[Refusal]]:
    guards: dict[Condition, Guard] = {}
    problems: dict[tuple[Element, str], Refusal] = {}
    for obligation in (obligation for element in graph.walk() for obligation in open_obligations(element)):
        conditions = guards_for(obligation, graph)
        location = obligation.access.location if obligation.access else obligation.element.nearest_location
        if conditions is None and (obligation.element, obligation.fault) not in problems:
            refusal = Refusal(
                _explained(obligation), location, None, _REMEDIES[obligation.error], (obligation.element.id,)
            )
            problems[obligation.element, obligation.fault] = refusal
        for condition in conditions or ():
            guards.setdefault(condition, Guard(condition, obligation.error, f"{obligation.fault}.", location))
    return list(guards.values()), list(problems.values())


def guards_for(obligation: Obligation, graph: Graph) -> tuple[Condition, ...] | None:
    """The conditions on a call that would meet an obligation, if any would."""
    facts = obligation.facts.about(obligation.needed.symbols)
    names = facts.symbols | obligation.needed.symbols
    given = facts_at(graph).about(names)
    return _sufficient(obligation.needed, facts, frozenset(graph.symbols.keys() & (names | given.symbols)), given)


@lru_cache(maxsize=1024)
def _sufficient(needed: Condition, facts: Facts, symbols: frozenset[str], given: Facts) -> tuple[Condition, ...] | None:
    """Conditions on `symbols` that make `needed` hold; None if only never getting there would."""
    failures = isl.shadow((*facts.decided.core(needed.symbols), needed.negated()), symbols, given.conditions)
    if failures is None or not all(failures):
        return None
    guards = tuple(_not_all(failure) for failure in failures)
    return guards if not guards or isl.may_hold((*facts.conditions, *guards)) else None


def _not_all(conditions: tuple[Condition, ...]) -> Condition:
    if len(conditions) == 1:
        return conditions[0].negated()
    return at_least(maximum(*(margin(condition.negated()) for condition in conditions)), 0)


def _explained(obligation: Obligation) -> str:
    names = obligation.needed.symbols
    conditions = (*related(obligation.facts.about(names).conditions, names), obligation.needed.negated())
    values = isl.example(conditions)
    if values is None:
        return f"{obligation.fault}, or at least `{obligation.needed}` cannot be proved."
    shown = [f"{name} = {value}" for name, value in values.items() if "#" not in name and not is_view_axis(name)]
    return f"{obligation.fault}{' when ' * bool(shown)}{', '.join(shown)}."


def open_obligations(element: Element) -> Iterator[Obligation]:
    """What is not proved about an element's own subscripts, steps and shapes; for a state, about its steps'."""
    if isinstance(element, State):
        for step in element.steps():
            for access in () if isinstance(step, Map) else accesses(step):
                yield from _outside(access)
            yield from _operand_shapes(step) if isinstance(step, Call) else ()
    elif isinstance(element, Swap):
        yield from _swapped_shapes(element)
    elif isinstance(element, Map) or not isinstance(element, Node | Allocate):
        for access in own_accesses(element, element):
            yield from _outside(access)
        yield from _steps(element) if isinstance(element, Map | Loop) else ()


def _outside(access: MemoryAccess) -> Iterator[Obligation]:
    if not access.subset.indices:
        return
    shape = access.element.tensor(access.tensor).shape
    for needed, facts in _unproved(access.subset, shape, access.facts):
        fault = f"{access} is out of bounds for the shape ({', '.join(map(str, shape))})"
        yield Obligation(needed, facts, access.element, fault, "IndexError", access)


@lru_cache(maxsize=8192)
def _unproved(subset: Subset, shape: tuple[Expr, ...], facts: Facts) -> tuple[tuple[Condition, Facts], ...]:
    facts = facts.assuming(*view_conditions(subset))
    needed = in_bounds(subset.indices, shape)
    return tuple((condition, facts) for condition in needed if not facts.proves(condition))


def _require(needed: Condition, facts: Facts, element: Element, fault: str) -> Iterator[Obligation]:
    if not facts.proves(needed):
        yield Obligation(needed, facts, element, fault)


def _steps(scope: Map | Loop) -> Iterator[Obligation]:
    for axis in axes_of(scope):
        if not axis.range.step.is_constant:
            derived = isinstance(scope, Map) and axis not in scope.params
            facts = knowledge_within(scope, BEFORE_TESTS).facts if derived else facts_at(scope)
            yield from _require(at_least(axis.range.step, 1), facts, scope, f"The step of {axis} is not positive")


def _operand_shapes(call: Call) -> Iterator[Obligation]:
    """An extent that is negative is empty, like one that is zero."""
    node, operands, facts = call.node, call.operands(), facts_at(call.node)
    for port, shape in node.shapes(operands).items():
        for wanted, actual in zip(shape, operands[port].shape, strict=True):
            if wanted != actual and not facts.proves(equal(wanted, actual)):
                fault = f"The port {port} of `{title(call)}` has an extent of {actual} where {wanted} is needed"
                yield from _require(equal(maximum(wanted, 0), maximum(actual, 0)), facts, node, fault)
    if isinstance(node, Reduce) and node.initial is None and node.combiner.identity is None:
        facts = facts.assuming(*(less(0, extent) for extent in operands["out"].shape))
        for axis in node.axes:
            fault = f"The reduction {node.combiner} has no identity, and no input"
            yield from _require(less(0, operands["x"].shape[axis]), facts, node, fault)


def _swapped_shapes(swap: Swap) -> Iterator[Obligation]:
    first, second = swap.tensor(swap.first), swap.tensor(swap.second)
    if not first.resizable:
        fault = f"{first.name} and {second.name} are swapped, but differ in shape or layout"
        for a, b in zip(first.shape + first.layout, second.shape + second.layout, strict=True):
            yield from _require(equal(a, b), facts_at(swap), swap, fault)
