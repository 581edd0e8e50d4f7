"""BranchToSelect."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace

from sdflow.analysis import enclosing_maps, facts_at, race
from sdflow.errors import Refusal
from sdflow.ir import Assign, Branch, Builder, Graph, Nest, Scalar, StateGraph, nest_around, where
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
        if not all(arm.structured and all(isinstance(step, Assign) for step in arm.statements()) for arm in arms):
            return Refusal("an arm does more than assign scalars.", remedy="Apply it to inner branches first.")
        facts = facts_at(site)
        for step in (*_steps(site.then), *_steps(site.otherwise)):
            if step.target.wcr and step.target.wcr.identity is None:
                return Refusal(f"the combiner of {step} has no identity to use when the test fails.", step.location)
            for element in (*step.value.loads, step.element):
                if not all(map(facts.proves, in_bounds(element.indices, site.tensor(element.tensor).shape))):
                    return Refusal(f"cannot prove that {element} exists where the test fails.", step.location)
        around = enclosing_maps(site)
        with self.tried(graph, site):
            return next(filter(None, map(race, around)), None)

    def rewrite(self, graph: Graph, site: Branch) -> Nest:
        build, scope = Builder(graph.namer(), site.location), nest_around(site)
        test = build.register("taken", bool, site.condition)
        then, otherwise = _steps(site.then), _steps(site.otherwise)
        last: list[Assign] = []
        if then and otherwise and then[-1].target == otherwise[-1].target:
            one, other = then.pop(), otherwise.pop()
            last = [replace(one, value=where(test, one.value, other.value))]
        for arm, steps, taken in ((site.then, then, test), (site.otherwise, otherwise, ~test)):
            build.add(*(step if _is_private(step, arm) else _only_if(taken, step) for step in steps))
        build.add(*last)
        Place(site).fill(build.statements, build.tensors.values())
        return scope


def _steps(arm: StateGraph) -> list[Assign]:
    return [step for step in arm.statements() if isinstance(step, Assign)]


def _is_private(step: Assign, arm: StateGraph) -> bool:
    """Whether only this arm, in this run of its scope, can see what a step writes."""
    return arm.owner_of(step.target.name) is nest_around(arm) and is_confined(step.target.name, arm)


def _only_if(test: Scalar, step: Assign) -> Assign:
    unchanged = step.target.wcr.identity if step.target.wcr else step.element
    assert unchanged is not None
    return replace(step, value=where(test, step.value, unchanged))
