"""f-strings."""

from __future__ import annotations

import ast
from collections.abc import Sequence
from functools import partial
from typing import Any

from sdflow.frontend.arrays.values import Value
from sdflow.frontend.python.effects.routing import text
from sdflow.frontend.python.frames import Frame, evaluate_all, expression

_CONVERSIONS = {ord("s"): str, ord("r"): repr, ord("a"): ascii}


@expression.register
def _f_string(node: ast.JoinedStr, frame: Frame) -> Value:
    fields = [part for part in node.values if isinstance(part, ast.FormattedValue)]
    empty = ast.copy_location(ast.Constant(""), node)
    values = evaluate_all([part for field in fields for part in (field.value, field.format_spec or empty)], frame)
    return text(frame.t, "f-string", partial(_joined, node.values), values)


def _joined(parts: Sequence[ast.expr], *values: Any) -> str:
    """`values` are those of the fields, each followed by its format."""
    pieces, rest = [], iter(values)
    for part in parts:
        if isinstance(part, ast.FormattedValue):
            value, convert = next(rest), _CONVERSIONS.get(part.conversion)
            pieces.append(format(convert(value) if convert else value, next(rest)))
        elif isinstance(part, ast.Constant):
            pieces.append(str(part.value))
    return "".join(pieces)
