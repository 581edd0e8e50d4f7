"""What the saved text of the user's files says about an element."""

from __future__ import annotations

import re
from functools import lru_cache

from sdflow.ir.element import Element

_DEFINITION = re.compile(r"\s*def\s+(\w+)")


def function_of(element: Element) -> str:
    """The name of the user's function that an element was traced from, if it is known."""
    place = element.nearest_location
    if place is None or element.graph is None:
        return ""
    names = _functions_by_line(element.graph.sources.get(place.file, ""))
    return names[place.line - 1] if 0 < place.line <= len(names) else ""


@lru_cache(maxsize=32)
def _functions_by_line(text: str) -> list[str]:
    """By indentation: the text holds only the traced functions, so it need not be valid Python."""
    names: list[str] = []
    around: list[tuple[int, str]] = []
    for line in text.split("\n"):
        code = line.lstrip()
        if code and not code.startswith(("#", ")")):
            indent = len(line) - len(code)
            around = [(depth, name) for depth, name in around if depth < indent]
            if definition := _DEFINITION.match(line):
                around.append((indent, definition[1]))
        names.append(around[-1][1] if around else "")
    return names
