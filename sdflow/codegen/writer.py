"""Source text as statements in scopes, each remembering the graph element that it came from."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from itertools import zip_longest

_INDENT = "    "
_UNSAFE_IN_COMMENT = re.compile(r"[^ -~]|\\|\?(?=\?)")


def comment_text(text: str) -> str:
    """Any text, a user's too, such that nothing in it can end or continue a comment."""
    return _UNSAFE_IN_COMMENT.sub(" ", text)


@dataclass
class _Line:
    text: str | None
    """None for a definition that nothing has used."""
    element: int | None


@dataclass
class _Scope:
    head: str | None
    """None for a reserved place, which has no braces of its own."""
    element: int | None
    tail: str = ""
    items: list[_Line | _Scope] = field(default_factory=list)


@dataclass(frozen=True)
class SourceText:
    """Finished text, and the id of the element behind each line (counted from 1) that has one."""

    text: str
    elements: dict[int, int]


class Writer:
    """Collects the statements of one C++ or CUDA file."""

    def __init__(self) -> None:
        self._root = self._scope = _Scope(None, None)
        self._element: int | None = None
        self._unused: dict[str, tuple[_Line, Callable[[], str]]] = {}

    def line(self, text: str = "") -> None:
        self._scope.items.append(_Line(text, self._element))

    def define(self, name: str, declaration: Callable[[], str]) -> None:
        """Keep a place for a declaration without side effects. It is written only once `use` asks for the name."""
        self._unused[name] = (line := _Line(None, self._element)), declaration
        self._scope.items.append(line)

    def use(self, name: str) -> str:
        if name in self._unused:
            line, declaration = self._unused.pop(name)
            line.text = declaration()
        return name

    def comment(self, text: str) -> None:
        self.line("// " + comment_text(text).strip())

    @contextmanager
    def block(self, head: str = "", tail: str = "") -> Iterator[None]:
        """`head { ... }tail`. A head that starts with `else` joins the brace before it."""
        scope = _Scope(head, self._element, tail)
        self._scope.items.append(scope)
        outer, self._scope, visible = self._scope, scope, set(self._unused)
        try:
            yield
        finally:
            self._scope = outer
            self._unused = {name: waiting for name, waiting in self._unused.items() if name in visible}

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

    def render(self) -> SourceText:
        lines = list(_lines(self._root, ""))
        elements = {number: element for number, (_, element) in enumerate(lines, 1) if element is not None}
        return SourceText("".join(text + "\n" for text, _ in lines), elements)


def _lines(scope: _Scope, indent: str) -> Iterator[tuple[str, int | None]]:
    for item, following in zip_longest(scope.items, scope.items[1:]):
        if isinstance(item, _Line):
            yield from [] if item.text is None else [(item.text and indent + item.text, item.element)]
        elif item.head is None:
            yield from _lines(item, indent)
        else:
            yield indent + "} " * _continues(item) + f"{item.head} {{".lstrip(), item.element
            yield from _lines(item, indent + _INDENT)
            yield from [] if _continues(following) else [(f"{indent}}}{item.tail}", item.element)]


def _continues(item: _Line | _Scope | None) -> bool:
    return isinstance(item, _Scope) and (item.head or "").startswith("else")
