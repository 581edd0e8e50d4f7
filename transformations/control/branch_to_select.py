"""BranchToSelect."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from sdflow.analysis import enclosing_maps, facts_at, race
from sdflow.errors import Refusal
from sdflow.ir import (
    Assign,
    Branch,
    Builder,
    Graph,
    Load,
    Nest,
    Raise,
    Scalar,
    StateGraph,
    Statement,
    nest_around,
    where,
)
from sdflow.symbolic import in_bounds
from sdflow.transformations.core.base import Transformation
from sdflow.transformations.core.editing import Place
from sdflow.transformations.core.statements import is_confined


@dataclass(frozen=True)
class BranchToSelect(Transformation[Branch]):
    """Run both arms of a branch and select the results, so that vector lanes need not agree on the test.

    before: if x[i] > 0: y[i] = x[i]; s (add)= 1
    after:  t = x[i] > 0; y[i] = where(t, x[i], y[i]); s (add)= where(t, 1, 0)

    Returns the scope around the branch.
    """

    def sites(self, graph: Graph) -> Iterator[Branch]:
        return iter(graph.all(Branch))

    def check(self, graph: Graph, site: Branch) -> Refusal | None:
        arms = (site.then, site.otherwise)
        if not all(arm.structured and all(map(_is_simple, arm.statements())) for arm in arms):
            return Refusal(
                "an arm does more than assign and check scalars.", remedy="Apply it to inner branches first."
            )
        facts = facts_at(site)
        for step in (*_steps(site.then), *_steps(site.otherwise)):
            if step.target.wcr and step.target.wcr.identity is None:
                return Refusal(f"the combiner of {step} has no identity to use when the test fails.", step.location)
        for part in (*site.then.statements(), *site.otherwise.statements()):
            for element in _elements(part):
                if not all(map(facts.proves, in_bounds(element.indices, site.tensor(element.tensor).shape))):
                    return Refusal(f"cannot prove that {element} exists where the test fails.", part.location)
        around = enclosing_maps(site)
        with self.tried(graph, site):
            return next(filter(None, map(race, around)), None)

    def rewrite(self, graph: Graph, site: Branch) -> Nest:
        build, scope = Builder(graph.namer(), site.location), nest_around(site)
        test = build.register("taken", bool, site.condition)
        then, otherwise = list(site.then.statements()), list(site.otherwise.statements())
        last: list[Assign] = []
        match then[-1:], otherwise[-1:]:
            case [Assign() as one], [Assign() as other] if one.target == other.target:
                del then[-1], otherwise[-1]
                last = [replace(one, value=where(test, one.value, other.value))]
        for arm, steps, taken in ((site.then, then, test), (site.otherwise, otherwise, ~test)):
            build.add(*(step if _is_private(step, arm) else _only_if(taken, step) for step in steps))
        build.add(*last)
        Place(site).fill(build.statements, build.tensors.values())
        return scope


def _steps(arm: StateGraph) -> list[Assign]:
    return [step for step in arm.statements() if isinstance(step, Assign)]


def _is_simple(step: Statement) -> bool:
    return isinstance(step, Assign) or (isinstance(step, Branch) and step.is_check)


def _elements(step: Statement) -> Sequence[Load]:
    assert isinstance(step, Assign | Branch)
    return (*step.value.loads, step.element) if isinstance(step, Assign) else step.condition.loads


def _is_private(step: Statement, arm: StateGraph) -> bool:
    """Whether only this arm, in this run of its scope, can see what a step writes."""
    if not isinstance(step, Assign):
        return False
    return arm.owner_of(step.target.name) is nest_around(arm) and is_confined(step.target.name, arm)


def _only_if(test: Scalar, step: Statement) -> Statement:
    if isinstance(step, Branch):
        (error,) = step.all(Raise)
        body = StateGraph.of([Raise(error.error, error.message, location=error.location)])
        return Branch(test & step.condition, body, location=step.location)
    assert isinstance(step, Assign)
    unchanged = step.target.wcr.identity if step.target.wcr else step.element
    assert unchanged is not None
    return replace(step, value=where(test, step.value, unchanged))
