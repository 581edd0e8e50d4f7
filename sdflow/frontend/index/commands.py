"""What each of TACO's schedule commands takes."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from sdflow.errors import SdflowError
from sdflow.frontend.index.notation import Access, Number
from sdflow.frontend.index.parsing import Argument, Command

_UNITS = "NotParallel", "CPUThread", "CPUVector", "GPUBlock", "GPUWarp", "GPUThread"
_STRATEGIES = "NoRaces", "IgnoreRaces", "Atomics", "Temporary", "ParallelReduction"
_BOUNDS = "MaxExact", "MinExact", "MaxConstraint", "MinConstraint"
_LARGEST = 2**31 - 1

Reader = Callable[[Argument], Any]


def _shown(argument: Argument) -> str:
    return f"{{{', '.join(map(str, argument))}}}" if isinstance(argument, tuple) else str(argument)


def _name(argument: Argument) -> str:
    if not isinstance(argument, Access) or argument.indices:
        raise SdflowError(f"{_shown(argument)} is not a name.")
    return argument.tensor


def _names(argument: Argument) -> tuple[str, ...]:
    return tuple(map(_name, argument if isinstance(argument, tuple) and argument else [argument]))


def _tensor(argument: Argument) -> str:
    return argument.tensor if isinstance(argument, Access) else _name(argument)


def _expression(argument: Argument) -> Argument:
    if isinstance(argument, tuple):
        raise SdflowError(f"{_shown(argument)} is not an expression.")
    return argument


def _from(least: int) -> Reader:
    def read(argument: Argument) -> int:
        if isinstance(argument, Number) and isinstance(argument.value, int) and least <= argument.value <= _LARGEST:
            return argument.value
        raise SdflowError(f"{_shown(argument)} is not a whole number from {least} to {_LARGEST}.")

    return read


def _one_of(words: Sequence[str]) -> Reader:
    def read(argument: Argument) -> str:
        if _shown(argument) not in words:
            raise SdflowError(f"{_shown(argument)} is not one of {', '.join(words)}.")
        return _shown(argument)

    return read


# An example, the readers of the arguments, and how many of the last ones may be left out.
_FORMS: dict[str, tuple[str, tuple[Reader, ...], int]] = {
    "fuse": ("fuse(i, j, f)", (_name, _name, _name), 0),
    "pos": ("pos(f, fpos, A)", (_name, _name, _tensor), 0),
    "split": ("split(i, outer, inner, 32)", (_name, _name, _name, _from(1)), 0),
    "divide": ("divide(i, outer, inner, 4)", (_name, _name, _name, _from(1)), 0),
    "reorder": ("reorder(i, k, j)", (_names,), 0),
    "precompute": ("precompute(A(i,j) * x(j), j, jw)", (_expression, _names, _names, _name), 1),
    "bound": ("bound(i, ib, 64, MaxExact)", (_name, _name, _from(0), _one_of(_BOUNDS)), 0),
    "unroll": ("unroll(i, 4)", (_name, _from(1)), 0),
    "parallelize": ("parallelize(i, CPUThread, NoRaces)", (_name, _one_of(_UNITS), _one_of(_STRATEGIES)), 0),
}


def arguments_of(command: Command) -> list[Any]:
    """Names and words as text, numbers as integers, and lists of names as tuples."""
    if command.name not in _FORMS:
        remedy = f"The commands are {', '.join(_FORMS)}."
        raise SdflowError(f"There is no schedule command {command.name}.", command.location, remedy)
    (example, readers, optional), given = _FORMS[command.name], command.arguments
    if command.name == "reorder" and not any(isinstance(argument, tuple) for argument in given):
        given = (tuple(argument for argument in given if not isinstance(argument, tuple)),)
    try:
        if not len(readers) - optional <= len(given) <= len(readers):
            raise SdflowError(f"{command.name} cannot take these {len(command.arguments)} arguments.")
        return [read(argument) for read, argument in zip(readers, given, strict=False)]
    except SdflowError as error:
        raise SdflowError(error.cause, command.location, f"An example is {example}.") from None
