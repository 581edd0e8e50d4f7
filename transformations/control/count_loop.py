"""CountLoop."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

from sdflow.analysis import as_expr, implied, jumps_out
from sdflow.errors import Refusal
from sdflow.ir import (
    Axis,
    Binding,
    Continue,
    Graph,
    Loop,
    Op,
    StateGraph,
    Statement,
    body_around,
    scalar,
    substitute,
    uses_of,
)
from sdflow.ir.dtypes import INT64
from sdflow.symbolic import Expr, Range, maximum, sym
from sdflow.transformations.control.liveness import is_live_after
from sdflow.transformations.core.base import Transformation
from sdflow.transformations.core.statements import header_uses, positions, replace_statement, structured_bodies

_BOUNDS = ("less", "less_equal", "greater", "greater_equal")


class _Counter(NamedTuple):
    name: str
    values: Range


@dataclass(frozen=True)
class CountLoop(Transformation[Loop]):
    """Turn a while loop that steps a symbol towards a fixed bound into a loop over a range.

    before: let i = 0; while i < N: (body; let i = i + 1)
    after:  for i in 0:N: body

    Returns the loop.
    """

    def sites(self, graph: Graph) -> Iterator[Loop]:
        return (loop for loop in reversed(graph.all(Loop)) if loop.axis is None)

    def check(self, graph: Graph, site: Loop) -> Refusal | None:
        counter = _counter(site) if site.body.structured and body_around(site).structured else None
        if counter is None:
            return Refusal("the loop does not end each trip by stepping one symbol towards a fixed bound.")
        if any(jump.enclosing(Loop) is site for jump in site.all(Continue)):
            return Refusal(f"a continue skips the step of {counter.name}.")
        if any(jumps_out(site)) and _is_used_outside(counter.name, site):
            return Refusal(f"the loop can end early, and the value that {counter.name} has then may be used.")
        return None

    def rewrite(self, graph: Graph, site: Loop) -> Loop:
        counter = _counter(site)
        assert counter is not None
        name, values = counter
        after: list[Statement] = []
        if is_live_after(name, site):
            after.append(Binding(name, scalar(values.at(maximum(values.length, 0)), INT64), location=site.location))
        axis = Axis(graph.namer().fresh(name), values)
        site.body.set_statements(site.body.statements()[:-1])
        site.condition = None
        substitute(site, {name: axis.index})
        site.axis = axis
        replace_statement(site, [site, *after])
        return site


def _is_used_outside(name: str, loop: Loop) -> bool:
    assert loop.graph is not None
    bodies = [body for body in structured_bodies(loop.graph) if loop not in body.ancestors()]
    others = (statement for body in bodies for statement in body.statements() if statement is not loop)
    is_known = all(body.structured for body in loop.graph.all(StateGraph))
    return not is_known or any(name in header_uses(statement).symbols for statement in others)


def _counter(loop: Loop) -> _Counter | None:
    *work, last = loop.body.statements() or (None,)
    if not isinstance(last, Binding) or last.limit is not None:
        return None
    stepped, room = as_expr(last.value), _room(loop)
    step = None if stepped is None else (stepped - sym(last.name)).constant
    if not step or room is None or room.coefficient(last.name) != (-1 if step > 0 else 1):
        return None
    if any(room.symbols & uses_of(statement).assigned for statement in work if statement is not None):
        return None
    slack = room.substitute({last.name: 0})
    return _Counter(last.name, Range.of(_start(loop, last.name), slack + 1 if step > 0 else -slack - 1, step))


def _room(loop: Loop) -> Expr | None:
    """The value that is not negative just as long as the loop goes on."""
    test = loop.condition
    inner = test.args[0] if isinstance(test, Op) and test.name == "logical_not" else test
    if test is None or not isinstance(inner, Op) or inner.name not in _BOUNDS:
        return None
    conditions = list(implied(test, True))
    return conditions[0].value if len(conditions) == 1 and conditions[0].relation == ">=" else None


def _start(loop: Loop, name: str) -> Expr:
    """The counter's first value: what it was last set to, if that still holds, and otherwise the symbol itself."""
    body, changed = body_around(loop), set(loop.uses.assigned)
    for statement in reversed(body.statements()[: positions(body)[loop]]):
        if name in uses_of(statement).assigned:
            value = as_expr(statement.value) if isinstance(statement, Binding) and statement.limit is None else None
            return value if value is not None and changed.isdisjoint(value.symbols) else sym(name)
        changed |= uses_of(statement).assigned
    return sym(name)
