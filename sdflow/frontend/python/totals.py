"""Check a running total of Python ints once, after its loop, so that the trips may still run in any order.

The total wraps, and a float beside it does not. If they end far apart, the total has left 64 bits.
"""

from __future__ import annotations

from dataclasses import replace
from itertools import pairwise
from typing import NamedTuple

from sdflow.frontend.arrays.drafts import Draft, Item, Nested
from sdflow.frontend.python.arithmetic import is_far_from
from sdflow.frontend.python.checks import Check
from sdflow.frontend.python.tracer import Tracer
from sdflow.frontend.python.walking import axes_of, bodies_from, bodies_in, tensors_in
from sdflow.ir import Assign, Exit, Load, Memlet, Op, Region, Scalar, Tensor
from sdflow.ir.dtypes import FLOAT64


class _Update(NamedTuple):
    """A checked update of a total. `term` is what it adds, as a float."""

    body: Draft
    check: Check
    assign: Assign
    term: Scalar


def defer_checks_of_totals(t: Tracer, draft: Draft) -> None:
    items: list[Item] = []
    for item in draft.flat():
        before, after = _deferred(t, item) if isinstance(item, Nested) else ([], [])
        items += [*before, item, *after]
        for body in bodies_in(item):
            defer_checks_of_totals(t, body)
    draft.items = items


def _deferred(t: Tracer, nested: Nested) -> tuple[list[Item], list[Item]]:
    """Rewrite a loop's totals. Gives what has to come before the loop, and after it."""
    before: list[Item] = []
    after: list[Item] = []
    bodies = [] if isinstance(nested.nest, Region) or not axes_of(nested.nest) else list(bodies_from(nested.body))
    updates = [update for body in bodies for pair in pairwise(body.items) if (update := _update(body, *pair))]
    if not updates:
        return before, after
    own = {id(item) for update in updates for item in (update.check, update.assign)}
    others = [item for body in bodies for item in body.items if id(item) not in own]
    regions = {item.nest.name for item in others if isinstance(item, Nested) and isinstance(item.nest, Region)}
    if any(isinstance(item, Exit) and item.region not in regions for item in others):
        return before, after
    used = {name for item in others for name in ([item.name] if isinstance(item, Tensor) else tensors_in(item))}
    used.update(load.tensor for update in updates for load in update.term.loads)
    estimates: dict[Load, Load] = {}
    for body, check, assign, term in updates:
        if (total := assign.element).tensor in used:
            continue
        if total not in estimates:
            tensor = t.register(f"{total.tensor}_estimate", FLOAT64)
            estimates[total] = tensor[()]
            before += [tensor, Assign(Memlet.of(tensor[()]), total.astype(FLOAT64), check.location)]
            after.append(replace(check, condition=is_far_from(tensor[()], total), operations=None))
        step = Assign(Memlet.of(estimates[total]), estimates[total] + term, check.location)
        body.items = [step if item is check else item for item in body.items]
    return before, after


def _update(body: Draft, check: Item, assign: Item) -> _Update | None:
    if not (isinstance(check, Check) and isinstance(assign, Assign) and check.operations == (assign.value,)):
        return None
    value, total = assign.value, assign.element
    if not isinstance(value, Op) or total.indices or value.name not in ("add", "subtract"):
        return None
    first, second = value.args
    if first == total:
        return _Update(body, check, assign, second.astype(FLOAT64) if value.name == "add" else -second.astype(FLOAT64))
    return _Update(body, check, assign, first.astype(FLOAT64)) if (second, value.name) == (total, "add") else None
