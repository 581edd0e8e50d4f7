"""UpdateToWcr."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, replace

from sdflow.errors import Refusal
from sdflow.ir import Assign, Graph, Op, Scalar, State, Tasklet, assignments_in
from sdflow.ir.combiner import REORDERABLE_OPERATIONS, plain
from sdflow.transformations.core.base import Transformation
from sdflow.transformations.core.checks import schedules_survive

_ADDING = {"subtract": "add"}


@dataclass(frozen=True)
class UpdateToWcr(Transformation[Tasklet]):
    """Turn a read, an operation and a write of one element into an update, whose order does not matter.

    before: t[s] = t[s] + v
    after:  t[s] (add)= v

    Returns the tasklet.
    """

    def sites(self, graph: Graph) -> Iterable[Tasklet]:
        steps = assignments_in(graph)
        return [step.node for step in steps if step.node and not step.target.wcr and step.element in step.value.loads]

    def check(self, graph: Graph, site: Tasklet) -> Refusal | None:
        assign = _assign(site)
        if as_update(assign) is None:
            return Refusal(
                f"`{assign}` does not combine {assign.element} with another value by one associative operation.",
                remedy="Write it as t[s] = t[s] + v, or with -, minimum, maximum, a logical or bitwise operation, "
                "or * of integers. A product of floats could overflow in another order: use np.prod.",
            )
        return schedules_survive(self, graph, site)

    def rewrite(self, graph: Graph, site: Tasklet) -> Tasklet:
        update = as_update(_assign(site))
        assert update is not None and isinstance(site.parent, State)
        site.parent.replace({site: [update]})
        return site


def _assign(tasklet: Tasklet) -> Assign:
    assert isinstance(tasklet.parent, State)
    step = tasklet.parent.step_of(tasklet)
    assert isinstance(step, Assign)
    return step


def as_update(assign: Assign) -> Assign | None:
    """The same statement with a WCR, if it has the form of one."""
    value, element = assign.value, assign.element
    if assign.target.wcr or not isinstance(value, Op):
        return None
    operation = _ADDING.get(value.name, value.name)
    rest = _without(value, element, operation) if operation in REORDERABLE_OPERATIONS else None
    if rest is None or element in rest.loads:
        return None
    combiner = plain(operation, value.dtype)
    if combiner.may_overflow_if_regrouped:
        return None
    return replace(assign, target=replace(assign.target, wcr=combiner), value=rest)


def _without(value: Scalar, element: Scalar, operation: str) -> Scalar | None:
    """What a chain of one operation combines `element` with. A subtraction continues a chain of additions."""
    if not isinstance(value, Op) or _ADDING.get(value.name, value.name) != operation:
        return None
    left, right = value.args
    if left == element:
        return right if value.name == operation else -right
    if rest := _without(left, element, operation):
        return Op(value.name, (rest, right))
    if value.name != operation:
        return None
    if right == element:
        return left
    rest = _without(right, element, operation)
    return rest and Op(operation, (left, rest))
