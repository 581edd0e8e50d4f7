"""Logic on truth values, which are either known while tracing or decided as the program runs."""

from __future__ import annotations

from dataclasses import replace
from typing import TypeAlias

from sdflow.frontend.arrays.tracer import truth_of
from sdflow.frontend.arrays.values import Number
from sdflow.frontend.python.tracer import Tracer
from sdflow.ir import Op, op
from sdflow.symbolic import Condition

Flag: TypeAlias = bool | Number


def flag_for(condition: Condition) -> Number:
    return Number(truth_of(condition), True, holds=(condition,), fails=(condition.negated(),))


def decided(t: Tracer, flag: Flag, *, guard: bool = True) -> Flag:
    """A flag on sizes is a constant if it is proved. If the example arguments decide it, it is guarded."""
    if isinstance(flag, bool) or len(flag.holds) != 1 or flag.fails != (flag.holds[0].negated(),):
        return flag
    guard = guard and t.guards.example(t.guards.normal(flag.holds[0].value)) is not None
    return t.holds(flag.holds[0], guard=guard) or (not t.holds(flag.fails[0], guard=guard) and flag)


def negated(flag: Flag) -> Flag:
    if isinstance(flag, bool):
        return not flag
    is_negation = isinstance(flag.tree, Op) and flag.tree.name == "logical_not"
    tree = flag.tree.operands[0] if is_negation else op("logical_not", flag.tree)
    return Number(tree, True, None, flag.fails, flag.holds)


def both(first: Flag, second: Flag) -> Flag:
    if isinstance(first, bool):
        return first and (second if isinstance(second, bool) else replace(second))
    if isinstance(second, bool):
        return both(second, first)
    return Number(op("logical_and", first.tree, second.tree), True, holds=first.holds + second.holds)


def either(first: Flag, second: Flag) -> Flag:
    if isinstance(first, bool):
        return first or both(True, second)
    if isinstance(second, bool):
        return either(second, first)
    if op("logical_not", first.tree) == second.tree or op("logical_not", second.tree) == first.tree:
        return True
    return Number(op("logical_or", first.tree, second.tree), True, fails=first.fails + second.fails)
