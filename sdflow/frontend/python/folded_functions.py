"""Keeps `np.exp(x) == np.exp(0.7)` true at 0.7, though NumPy works out the constant and generated code the rest."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial

import numpy as np

from sdflow.frontend.arrays.values import Value
from sdflow.frontend.numpy.table import on_host
from sdflow.frontend.python.tracer import Tracer
from sdflow.ir import Assign, Branch, Const, Graph, Loop, Op, Scalar, State, assignments_in, const
from sdflow.ir.operations import ELEMENTARY, OPERATIONS

_NUMPY_NAMES = {"asin": "arcsin", "acos": "arccos", "atan": "arctan", "atan2": "arctan2", "pow": "power"}
_TELLING = ("equal", "not_equal", "less", "less_equal", "greater", "greater_equal", "subtract", "divide")
"""The operations whose results tell two values apart that differ only in their last bits."""


def fold(t: Tracer, function: Callable[..., Value], *arguments: Value, **keywords: Value) -> Value:
    """Call a function on constants now. If it only approximates, remember where its result came from."""
    result, name = on_host(function, *arguments, **keywords), getattr(function, "__name__", "")
    name = _NUMPY_NAMES.get(name, name)
    is_fraction = isinstance(result, float | np.floating) and np.isfinite(result) and not float(result).is_integer()
    if is_fraction and name in ELEMENTARY and len(arguments) == OPERATIONS[name].arity:
        if not t.folded:
            t.passes.append(partial(_unfold_compared, t.folded))
        value = const(result)
        t.folded[value] = Op(name, tuple(const(argument, value.dtype) for argument in arguments))
    return result


def _unfold_compared(origins: Mapping[Scalar, Op], graph: Graph) -> None:
    """Where such a constant is compared, and the graph computes the same function, the graph computes it too."""
    tests = [block for block in graph.walk() if isinstance(block, Branch | Loop) and block.condition is not None]
    values = [*(step.value for step in assignments_in(graph)), *(block.condition for block in tests if block.condition)]
    computed = {(node.name, node.dtype) for value in values for node in value.walk() if isinstance(node, Op)}
    wanted = {value: origin for value, origin in origins.items() if (origin.name, origin.dtype) in computed}

    def unfolded(node: Scalar) -> Scalar:
        if isinstance(node, Op) and node.name in _TELLING and any(isinstance(arg, Const) for arg in node.args):
            return node.with_operands([wanted.get(arg, arg) for arg in node.args])
        return node

    for block in tests if wanted else ():
        block.condition = block.condition and block.condition.map(unfolded)
    for state in graph.all(State) if wanted else ():
        steps = [step for step in state.steps() if isinstance(step, Assign) and step.value.map(unfolded) != step.value]
        state.replace({step.node: [replace(step, value=step.value.map(unfolded))] for step in steps if step.node})
    graph.journal.forget()
