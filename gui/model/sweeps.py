"""The values of a sweep, as a line of text."""

from __future__ import annotations

from typing import Any

from sdflow.errors import SdflowError
from sdflow.gui.model.values import fits_one_line, from_text, to_text
from sdflow.ir.declarations import declared
from sdflow.ir.parsing import parse_scalar
from sdflow.symbolic import Expr
from sdflow.transformations import Transformation
from sdflow.transformations.core.base import parameter_types

_FACTORS = (0.25, 0.5, 1, 2, 4)


def parameters_of(step: Transformation[Any]) -> list[str]:
    """Those that are worth sweeping: sizes first, then choices."""
    names = [
        name for name, hint in parameter_types(type(step)).items() if fits_one_line(hint) and suggestion(step, name)
    ]
    return sorted(names, key=lambda name: not any(_numbers(getattr(step, name))))


def current_text(step: Transformation[Any], name: str) -> str:
    return to_text(getattr(step, name))


def suggestion(step: Transformation[Any], name: str) -> str:
    value, hint = getattr(step, name), parameter_types(type(step))[name]
    if options := choices(hint):
        return ", ".join(map(str, options))
    numbers = _numbers(value)
    if numbers == [0]:
        return "0, 1, 2, 4, 8"
    if not numbers or not all(numbers):
        return ""
    scaled = (to_text([max(int(number * factor), 1) for number in numbers]) for factor in _FACTORS)
    return ("; " if len(numbers) > 1 else ", ").join(dict.fromkeys(scaled))


def choices(hint: Any) -> list[Any]:
    """All the values of a parameter that has only a few."""
    what = declared(hint)
    kinds = map(declared, what.members) if what.kind == "union" else [what]
    return [False, True] if hint is bool else [m for kind in kinds if kind.kind == "choice" for m in kind.members]


def parsed(step: Transformation[Any], name: str, text: str) -> list[Any]:
    """Between commas, a number stands for a tuple of as many as the parameter has now."""
    value, hint = getattr(step, name), parameter_types(type(step))[name]
    copies = max(len(value), 1) if isinstance(value, tuple) and ";" not in text else 1
    parts = [part for part in text.split(";" if ";" in text else ",") if part.strip()]
    if not parts:
        raise SdflowError("There are no values to try.", remedy=f"Write some, such as {suggestion(step, name)}.")
    return [from_text(",".join([part] * copies), hint, parse_scalar) for part in parts]


def _numbers(value: Any) -> list[int]:
    members = (m.constant if isinstance(m, Expr) else m for m in (value if isinstance(value, tuple) else (value,)))
    return [member for member in members if type(member) is int]
