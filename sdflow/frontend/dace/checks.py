"""DaCe checks no subscript. Those that are neither proved nor checked at the call get a check where they run."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import reduce

from sdflow.analysis.integers import axes_of
from sdflow.analysis.validation.bounds import Obligation, guards_for, open_obligations
from sdflow.ir import (
    Assign,
    Axis,
    Binding,
    Branch,
    Break,
    Call,
    Continue,
    Element,
    Exit,
    Graph,
    Loop,
    Map,
    Nest,
    Raise,
    Scalar,
    State,
    StateGraph,
    Statement,
    as_steps,
    body_around,
    const,
    expansion,
    node_of,
    op,
    reconnect,
)
from sdflow.ir.element import cached_on_contents
from sdflow.symbolic import Condition, Expr, Range, at_least

_ROUNDS = 5
_MOST_FACTS = 60
"""With more, the search for a guard on the call takes too long, so the access is checked where it runs."""
_COMPARISONS = {">=": "greater_equal", "==": "equal", "!=": "not_equal"}


def check_accesses(graph: Graph) -> None:
    """A check is first tried outside the loops around its access, and stays inside if that proves too little."""
    for attempt in range(_ROUNDS):
        unproved = [
            obligation for e in graph.walk() for obligation in open_obligations(e) if not _is_guarded(obligation, graph)
        ]
        if not unproved:
            return
        plan = _Plan(graph, hoists=attempt < 2)
        for obligation in unproved:
            plan.settle(obligation)
        plan.carry_out()


def _is_guarded(obligation: Obligation, graph: Graph) -> bool:
    """A guard would also reject a call in which a test on data keeps the access from running."""
    around = [element for element in (obligation.element, *obligation.element.ancestors()) if element is not graph]
    if any(isinstance(e, Branch | Loop) and e.condition is not None for e in around[1:]):
        return False
    if len(obligation.facts.conditions) > _MOST_FACTS:
        return False
    return not any(_has_jumps(e) for e in around if isinstance(e, Nest)) and guards_for(obligation, graph) is not None


@cached_on_contents
def _has_jumps(nest: Nest) -> bool:
    return any(isinstance(element, Break | Continue | Exit) for element in nest.walk())


@dataclass(frozen=True)
class _Failure:
    """`needed` is false although the ranges that it was taken out of are not `empty`."""

    needed: Condition
    reached: tuple[Condition, ...] = ()

    @property
    def symbols(self) -> frozenset[str]:
        return self.needed.symbols.union(*(condition.symbols for condition in self.reached))

    def outside(self, axes: tuple[Axis, ...]) -> _Failure | None:
        """The same for the worst values of some indices, if those are known."""
        needed, reached = self.needed, self.reached
        for axis in axes:
            slope = needed.value.coefficient(axis.name)
            if slope is None or not slope.is_constant or any(axis.name in c.symbols for c in reached):
                return None
            if slope != 0 and needed.relation != ">=":
                return None
            worst = 0 if (slope.offset > 0) != axis.range.descends else axis.length - 1
            needed = needed.substitute({axis.name: axis.range.at(worst)})
            reached = (*reached, at_least(axis.length, 1))
        return _Failure(needed, tuple(c for c in reached if c.symbols or not c.holds({})))

    def test(self) -> Scalar:
        return reduce(lambda a, b: op("logical_and", a, b), map(_as_test, (*self.reached, self.needed.negated())))


def _as_test(condition: Condition) -> Scalar:
    return op(_COMPARISONS[condition.relation], *condition.sides)


class _Plan:
    """Changes are collected first, since each would void the analysis."""

    def __init__(self, graph: Graph, *, hoists: bool) -> None:
        self.graph, self.hoists = graph, hoists
        self.checks: dict[tuple[Element, int], dict[Scalar, Raise]] = {}
        self.limits: dict[tuple[Element, int], Expr] = {}
        self.opened: dict[Element, int] = {}

    def settle(self, obligation: Obligation) -> None:
        element, access = obligation.element, obligation.access
        if access and self._limit(obligation):
            return
        shape = access.subset.shape if access else ()
        axes = tuple(Axis(f"_{at}", Range.of(extent)) for at, extent in enumerate(shape))
        failure = _Failure(obligation.needed).outside(axes) if self.hoists or not axes else None
        stage = access.stage if access else 0
        if failure is None or (access and isinstance(element, Loop)):
            self.opened[element] = 0
            return
        is_header = bool(access) and isinstance(element, Map)
        if is_header:
            outside = self._past(failure, element)
            if outside is None:
                self.opened[element] = min(stage, self.opened.get(element, stage))
                return
            failure, stage = outside, 0
        while isinstance(nest := body_around(element).parent, Nest) and (outside := self._past(failure, nest)):
            failure, element, stage = outside, nest, 0
        self.checks.setdefault((element, stage), {}).setdefault(
            failure.test(), Raise(obligation.error, f"{obligation.fault}.")
        )

    def _past(self, failure: _Failure, nest: Element) -> _Failure | None:
        if not self.hoists or not isinstance(nest, Map | Loop) or not axes_of(nest) or _has_jumps(nest):
            return None
        bound = nest.body.uses.assigned.union(binding.name for binding in getattr(nest, "bindings", ()))
        return failure.outside(axes_of(nest)) if nest.body.structured and bound.isdisjoint(failure.symbols) else None

    def _limit(self, obligation: Obligation) -> bool:
        """A subscript that was just read from data is checked by its binding, which keeps a gather one statement."""
        assert obligation.access is not None
        extents = obligation.element.tensor(obligation.access.tensor).shape
        for index, extent in zip(obligation.access.subset.indices, extents, strict=True):
            if obligation.access.subset.shape or index.name not in obligation.needed.symbols:
                continue
            for owner, stage, binding in _just_bound(obligation.element, obligation.access.stage):
                if binding.name in extent.symbols:
                    break
                if binding.name == index.name:
                    is_free = binding.limit is None and bool(binding.value.loads)
                    return is_free and self.limits.setdefault((owner, stage), extent) == extent
        return False

    def carry_out(self) -> None:
        for (owner, stage), limit in self.limits.items():
            field = "bindings" if isinstance(owner, Map) else "assignments"
            old = getattr(owner, field)
            setattr(owner, field, (*old[:stage], replace(old[stage], limit=limit), *old[stage + 1 :]))
        places = [*(element for element, _ in self.checks), *self.opened]
        bodies = list(dict.fromkeys(map(body_around, places)))
        for body in sorted(bodies, key=lambda body: -sum(1 for _ in body.ancestors())):
            if body.structured:
                body.set_statements([new for place, old in list(_placed(body)) for new in self._instead(place, old)])
                continue
            for state in (block for block in body.blocks if isinstance(block, State)):
                state.set_steps([new for s in state.steps() for new in as_steps(self._instead((node_of(s), 0), s))])
        reconnect(bodies)

    def _instead(self, place: tuple[Element, int], statement: Statement) -> list[Statement]:
        checks = self.checks.get(place, {}).items()
        location = place[0].nearest_location
        before: list[Statement] = [Branch(test, StateGraph.of([error]), location=location) for test, error in checks]
        if place[0] not in self.opened:
            return [*before, statement]
        match statement:
            case Call():
                return [*before, *expansion(statement, self.graph.namer())]
            case Loop(condition=Scalar() as test) if statement.body.structured:
                statement.body.set_statements([Branch(~test, StateGraph.of([Break()])), *statement.body.statements()])
                statement.condition = const(True)
            case Map() if statement.body.structured:
                stage = self.opened[statement]
                inner = Map(tensors=statement.tensors, body=statement.body, location=statement.location)
                moved, statement.bindings = statement.bindings[stage:], statement.bindings[:stage]
                statement.tensors, statement.body = {}, StateGraph.of([*moved, inner])
        return [*before, statement]


def _placed(body: StateGraph) -> Iterator[tuple[tuple[Element, int], Statement]]:
    """The statements of a structured body, each with its element and, for a binding, its position there."""
    block = body.blocks[0] if body.blocks else None
    while block is not None:
        if isinstance(block, State):
            yield from (((node_of(step), 0), step) for step in block.steps())
        else:
            yield (block, 0), block
        transition = next(iter(body.transitions_from(block)), None)
        if transition is None:
            return
        yield from (((transition, stage), binding) for stage, binding in enumerate(transition.assignments))
        block = transition.target


def _just_bound(element: Element, stage: int) -> Iterator[tuple[Element, int, Binding]]:
    """The bindings from which an access is always reached, the latest first."""
    if isinstance(element, Map):
        yield from ((element, at, element.bindings[at]) for at in reversed(range(stage)))
        return
    body = body_around(element)
    if not body.structured or isinstance(element, Loop):
        return
    placed = list(_placed(body))
    position = next(at for at, (place, _) in enumerate(placed) if place == (element, stage))
    for (owner, at), statement in reversed(placed[:position]):
        if isinstance(statement, Binding):
            yield owner, at, statement
        elif not isinstance(statement, Assign):
            return
    if isinstance(body.parent, Map):
        yield from _just_bound(body.parent, len(body.parent.bindings))
