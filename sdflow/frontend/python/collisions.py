"""Updates that collide in `sdflow.map` become write-conflict resolutions. Any other collision is refused."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from sdflow.analysis import accesses, conflict, differ, race
from sdflow.errors import Refused
from sdflow.ir import Assign, Cast, Graph, Load, Map, Op, Scalar, State, const, op, reconnect, where
from sdflow.ir.combiner import REORDERABLE_OPERATIONS, plain
from sdflow.ir.dtypes import kind_of


def resolve_collisions(graph: Graph, loops: Sequence[Map]) -> None:
    for loop in (loop for loop in loops if loop.attached):
        if race(loop) is None:
            continue
        touches, indices = accesses(loop), [axis.index for axis in loop.params]
        for tensor in sorted(loop.uses.changes):
            own = [touch for touch in touches if touch.tensor == tensor]
            if conflict(own, own, differ(indices)):
                _resolve(loop, tensor)
        refusal = race(loop)
        if refusal is not None:
            remedy = "Use range for a loop whose order matters. Only +=, *=, min and max updates may collide."
            raise Refused(replace(refusal, remedy=remedy))
    graph.journal.forget()


def _resolve(loop: Map, tensor: str) -> None:
    for state in loop.all(State):
        old = state.steps()
        new = tuple(_as_update(s) if isinstance(s, Assign) and s.target.tensor == tensor else s for s in old)
        if new != old:
            state.set_steps(new)
            reconnect([state])


def _as_update(step: Assign) -> Assign:
    found = None if step.target.wcr else _split(step.value, step.element)
    if found is None or any(load.tensor == step.target.tensor for load in found[1].loads):
        return step
    dtype = step.element.dtype
    return replace(step, target=replace(step.target, wcr=plain(found[0], dtype)), value=found[1].astype(dtype))


def _split(value: Scalar, old: Load) -> tuple[str, Scalar] | None:
    """The operation and the operand that `value` combines `old` with."""
    if isinstance(value, Cast) and kind_of(value.dtype) == kind_of(value.operand.dtype):
        value = value.operand
    if not isinstance(value, Op):
        return None
    own = old.astype(value.dtype)
    if value.name == "where":
        return _python_extreme(value, own)
    if own not in value.args or len(value.args) != 2:
        return None
    other = value.args[value.args[0] == own]
    if value.name == "subtract" and value.args[0] == own:
        return "add", -other
    keeps_order = value.dtype == old.dtype or old.dtype.kind not in "iu" or value.name in ("add", "multiply")
    return (value.name, other) if value.name in REORDERABLE_OPERATIONS and keeps_order else None


def _python_extreme(value: Op, own: Scalar) -> tuple[str, Scalar] | None:
    """Python's `max(old, new)` passes over a NaN in `new`."""
    test, second, first = value.args
    if not isinstance(test, Op) or test.name not in ("less", "greater") or test.args != (second, first):
        return None
    if own not in (first, second):
        return None
    name, never_wins = ("minimum", np.inf) if test.name == "less" else ("maximum", -np.inf)
    other = second if first == own else first
    return name, where(op("isnan", other), const(never_wins, other.dtype), other)
