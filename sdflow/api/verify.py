"""`sdflow.verify`: do two graphs compute the same?"""

from __future__ import annotations

import contextvars
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from sdflow.api.compile import Compiled, compile
from sdflow.api.inputs import random_inputs, random_sizes
from sdflow.errors import Mismatch, SdflowError
from sdflow.ir import Graph
from sdflow.ir.dtypes import dtype_name
from sdflow.ir.graph import require_graph
from sdflow.runtime.interpreter.memory import zero_filling
from sdflow.runtime.tolerance import mismatch

_RAISED_BY_DATA = (IndexError, ValueError, ArithmeticError, AssertionError, RuntimeError, UnboundLocalError)


@dataclass(frozen=True, repr=False)
class Verified:
    """The sizes of each trial in which two graphs gave the same values."""

    sizes: tuple[Mapping[str, int], ...]

    def __repr__(self) -> str:
        return f"The graphs agree on {len(self.sizes)} random input{'s' * (len(self.sizes) != 1)}."


def verify(
    before: Graph,
    after: Graph,
    *,
    sizes: Mapping[str, int] | None = None,
    trials: int = 4,
    seed: int = 0,
    target: str = "interpreter",
    reference: str = "interpreter",
) -> Verified:
    """Run `before` on `reference` and `after` on `target`, and raise Mismatch if results or arguments come to differ.

    Inputs are random, within what both graphs assume. Symbols that `sizes` leaves out are small, and vary by trial.
    """
    require_graph(before, "verify")
    require_graph(after, "verify")
    first, second = compile(before, reference), compile(after, target)
    if _interface(before) != _interface(after):
        raise Mismatch(f"The graphs take different arguments: ({_interface(before)}) and ({_interface(after)}).")
    agreed, errors = [], []
    for trial in range(trials):
        symbols = random_sizes(before, after, sizes=sizes, seed=seed + trial)
        expected, actual = (_run(c, (before, after), symbols, seed + trial) for c in (first, second))
        if any(differences(actual, expected)) and not isinstance(expected, Exception):
            expected = _where_defined(expected, actual, (before, after), symbols, seed + trial)
        if difference := next(differences(actual, expected), None):
            shown = ", ".join(f"{name} = {value}" for name, value in {**symbols, "seed": seed + trial}.items())
            raise Mismatch(f"The graphs differ: {difference}.", remedy=f"The inputs were made with {shown}.")
        if isinstance(expected, Exception):
            errors.append(expected)
        else:
            agreed.append(symbols)
    if not agreed:
        cause = f"both graphs raise {type(errors[0]).__name__}: {errors[0]}" if errors else "there was no trial"
        raise SdflowError(f"Nothing was compared, since {cause}", remedy="Choose other sizes, or more trials.")
    return Verified(tuple(agreed))


def _where_defined(
    expected: dict[str, Any],
    actual: dict[str, Any] | Exception,
    graphs: tuple[Graph, Graph],
    symbols: Mapping[str, int],
    seed: int,
) -> dict[str, Any]:
    """`expected`, but any value will do for an element that the first graph leaves unset or makes of unset memory."""
    interpreted, zeroed = compile(graphs[0], "interpreter"), contextvars.copy_context()
    zeroed.run(zero_filling.set, True)
    one, other = _run(interpreted, graphs, symbols, seed), zeroed.run(_run, interpreted, graphs, symbols, seed)
    if isinstance(one, Exception) or isinstance(other, Exception) or isinstance(actual, Exception):
        return expected

    def defined(name: str, wanted: Any) -> Any:
        if name not in actual or len({np.shape(run[name]) for run in (one, other, expected, actual)}) > 1:
            return wanted
        is_set = (one[name] == other[name]) | ((one[name] != one[name]) & (other[name] != other[name]))
        return np.where(is_set, wanted, actual[name]).astype(np.asarray(wanted).dtype)

    return {name: defined(name, wanted) for name, wanted in expected.items()}


def _interface(graph: Graph) -> str:
    tensors = {name: f"{name}: {dtype_name(t.dtype)} of rank {t.ndim}" for name, t in graph.tensors.items()}
    return ", ".join(tensors.get(name, name) for name in graph.arguments)


def _run(
    compiled: Compiled, graphs: tuple[Graph, Graph], symbols: Mapping[str, int], seed: int
) -> dict[str, Any] | Exception:
    """All that a call leaves behind, by name, or the error that the data makes it raise.

    The arrays follow the later graph, which assumes at least what the earlier one does.
    """
    own = {name: symbols[name] for name in graphs[1].symbols}
    inputs = random_inputs(graphs[1], own, seed, positive=seed % 2 == 1)
    arrays = {name: value for name, value in inputs.items() if name not in symbols}
    try:
        result = compiled(**arrays, **{name: symbols[name] for name in compiled.signature.symbols})
    except _RAISED_BY_DATA as error:
        if isinstance(error, SdflowError):
            raise
        return error
    return {**dict(named_values("result", result)), **{f"argument {name}": array for name, array in arrays.items()}}


def named_values(name: str, value: Any) -> Iterator[tuple[str, Any]]:
    if isinstance(value, tuple | dict):
        for position, member in enumerate(value.values() if isinstance(value, dict) else value):
            yield from named_values(f"{name}[{position}]", member)
    elif isinstance(value, np.ndarray | np.void) and (fields := value.dtype.names):
        for field in fields:
            yield from named_values(f"{name}.{field}", value[field])
    elif value is not None:
        yield name, value


def differences(
    actual: dict[str, Any] | Exception, expected: dict[str, Any] | Exception, length: int = 1
) -> Iterator[str]:
    """`length` is that of the longest reduction, if it may be longer than all the values."""
    if isinstance(actual, Exception) or isinstance(expected, Exception):
        if type(actual) is not type(expected):
            yield f"the first {_ending(expected)}, but the second {_ending(actual)}"
        return
    if actual.keys() != expected.keys():
        yield "their results are nested differently"
        return
    length = max([length, *map(np.size, expected.values())])
    for name, wanted in expected.items():
        got, wanted = np.asarray(actual[name]), np.asarray(wanted)
        if got.dtype != wanted.dtype:
            yield f"the {name} is {got.dtype}, not {wanted.dtype}"
        # Terms of the inputs' size, one, may cancel to nearly nothing, and leave their rounding errors behind.
        elif (difference := mismatch(got, wanted, length)) and mismatch(got, wanted, length, scale=1.0):
            yield f"in the {name}, {difference}"


def _ending(outcome: dict[str, Any] | Exception) -> str:
    return f"raises {type(outcome).__name__}" if isinstance(outcome, Exception) else "returns"
