"""The text form of a graph, for people to read."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

import networkx as nx

from sdflow.ir.control import Branch, Nest
from sdflow.ir.element import Element
from sdflow.ir.nodes import Access, Assign, Call
from sdflow.ir.state import State
from sdflow.ir.stategraph import StateGraph, Statement


def text(part: Element | Statement) -> str:
    """A graph, or any part of one, with all that is inside it."""
    return "\n".join(_lines(part))


def title(part: Element | Statement) -> str:
    """One line that says what a part is, without its contents."""
    return part.heading() if isinstance(part, Element) else str(part)


def _indented(lines: Iterable[str]) -> Iterator[str]:
    return (f"    {line}" for line in list(lines) or ["pass"])


def _decisions(part: Element | Statement) -> Iterator[str]:
    element = part.node if isinstance(part, Assign | Call) else part
    for decision in element.decisions if isinstance(element, Element) else ():
        yield from (f"@ {line}" for line in str(decision).splitlines())


def _lines(part: Element | Statement) -> Iterator[str]:
    yield from _decisions(part)
    if isinstance(part, StateGraph):
        yield from _body(part)
    elif isinstance(part, State):
        yield from _state(part)
    elif isinstance(part, Nest):
        yield title(part) + ":" + (f"  # {part.label}" if part.label else "")
        yield from _indented([*map(str, part.declarations()), *_body(part.body)])
    elif isinstance(part, Branch):
        yield title(part) + ":"
        yield from _indented(_body(part.then))
        if otherwise := list(_body(part.otherwise)):
            yield "else:"
            yield from _indented(otherwise)
    else:
        yield title(part)


def _body(body: StateGraph) -> Iterator[str]:
    line = body.chain()
    if line is not None:
        yield from (text for item in line for text in _lines(item))
        return
    number = {block: position for position, block in enumerate(body.blocks)}
    for block in body.blocks:
        jumps = [f"{title(t)} goto {number.get(t.target, '?')}".strip() for t in body.transitions_from(block)]
        yield f"block {number[block]}:"
        yield from _indented([*_lines(block), *jumps])


def _state(state: State) -> Iterator[str]:
    """A state that is still being drawn has no reading as steps, so its nodes are listed as they are."""
    parts: Iterable[Element | Statement]
    try:
        parts = state.steps()
    except (KeyError, AssertionError, nx.NetworkXUnfeasible):
        parts = [node for node in state.nodes if not isinstance(node, Access)]
    yield from (line for part in parts for line in _lines(part))
