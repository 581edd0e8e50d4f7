"""Source text as statements in scopes, each remembering the graph element that it came from."""

from __future__ import annotations

import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

_INDENT = "    "
_UNSAFE_IN_COMMENT = re.compile(r"[^ -~]|\\|\?(?=\?)")


def comment_text(text: str) -> str:
    """Any text, a user's too, such that nothing in it can end or continue a comment."""
    return _UNSAFE_IN_COMMENT.sub(" ", text)


@dataclass
class _Line:
    text: str
    element: int | None
    defines: str | None = None
    """A name that this line only declares: the line is dropped if nothing in its scope mentions the name."""


@dataclass
class _Scope:
    head: str | None
    """None for a reserved place, which has no braces of its own."""
    element: int | None
    tail: str = ""
    items: list[_Line | _Scope] = field(default_factory=list)


@dataclass(frozen=True)
class Source:
    """Finished text, and the id of the element behind each line (counted from 1) that has one."""

    text: str
    elements: dict[int, int]


class Writer:
    """Collects the statements of one C++ or CUDA file."""

    def __init__(self) -> None:
        self._root = self._scope = _Scope(None, None)
        self._element: int | None = None

    def line(self, text: str = "") -> None:
        self._scope.items.append(_Line(text, self._element))

    def define(self, name: str, text: str) -> None:
        """A declaration without side effects, which is left out if `name` is never used."""
        self._scope.items.append(_Line(text, self._element, name))

    def comment(self, text: str) -> None:
        self.line("// " + comment_text(text).strip())

    @contextmanager
    def block(self, head: str = "", tail: str = "") -> Iterator[None]:
        """`head { ... }tail`. A head that starts with `else` joins the brace before it."""
        scope = _Scope(head, self._element, tail)
        self._scope.items.append(scope)
        outer, self._scope = self._scope, scope
        try:
            yield
        finally:
            self._scope = outer

    def reserve(self) -> Writer:
        """A writer for this place, to be filled once it is known what belongs here."""
        place = Writer()
        place._element = self._element
        self._scope.items.append(place._root)
        return place

    @contextmanager
    def at(self, element: int) -> Iterator[None]:
        """Attribute what is written inside to the element with this id."""
        outer, self._element = self._element, element
        try:
            yield
        finally:
            self._element = outer

    def render(self) -> Source:
        lines: list[_Line] = []
        for line in reversed(list(_backwards(self._root, "", set()))):
            if line.text.lstrip().startswith("else") and lines and lines[-1].text.strip() == "}":
                line.text = f"{lines.pop().text} {line.text.lstrip()}"
            lines.append(line)
        elements = {number: line.element for number, line in enumerate(lines, 1) if line.element is not None}
        return Source("".join(line.text + "\n" for line in lines), elements)


_WORD = re.compile(r"[A-Za-z_]\w*")


def _backwards(scope: _Scope, indent: str, mentioned: set[str]) -> Iterator[_Line]:
    """The lines of a scope from last to first, so that each declaration is met after all its uses."""
    for item in reversed(scope.items):
        if isinstance(item, _Line):
            if item.defines is None or item.defines in mentioned:
                if not item.text.startswith("//"):
                    mentioned.update(_WORD.findall(item.text))
                if item.defines is not None:
                    mentioned.discard(item.defines)
                yield _Line(indent + item.text if item.text else "", item.element)
        elif item.head is None:
            yield from _backwards(item, indent, mentioned)
        else:
            inside: set[str] = set()
            yield _Line(f"{indent}}}{item.tail}", item.element)
            yield from _backwards(item, indent + _INDENT, inside)
            yield _Line(indent + f"{item.head} {{".lstrip(), item.element)
            mentioned.update(inside, _WORD.findall(item.head + " " + item.tail))
