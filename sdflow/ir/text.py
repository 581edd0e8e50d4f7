"""The text form of a graph, for people to read."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

import networkx as nx

from sdflow.ir.control import Allocate, Branch, Exit, Loop, Nest, Raise, Region, Swap
from sdflow.ir.element import Element
from sdflow.ir.graph import Graph, Result, Results
from sdflow.ir.indices import Binding
from sdflow.ir.maps import Map
from sdflow.ir.nodes import Access, Assign, Call, Edge, LibraryNode, Node, Tasklet
from sdflow.ir.state import State
from sdflow.ir.stategraph import StateGraph, Statement, Transition


def text(part: Element | Statement) -> str:
    """A graph, or any part of one, with all that is inside it."""
    return "\n".join(_lines(part))


def title(part: Element | Statement) -> str:
    """One line that says what a part is, without its contents."""
    match part:
        case Assign() | Binding():
            return str(part)
        case Call(node, memlets):
            outputs = ", ".join(str(memlets.get(port, "?")) for port in node.OUTPUTS)
            return f"{outputs} = {title(node)}({', '.join(str(memlets.get(port, '?')) for port in node.INPUTS)})"
        case Graph():
            returned = "" if part.results is None else f" -> {_results(part.results)}"
            return f"graph {part.name}({', '.join(part.arguments)}){returned}"
        case Node() | Edge():
            return _dataflow_title(part)
    return _control_title(part)


def _dataflow_title(part: Node | Edge) -> str:
    match part:
        case Map():
            words = ["map", ", ".join(map(str, part.params))]
            words += [f"[{setting}]" for setting in (part.schedule, part.directives) if setting]
            return " ".join(filter(None, words))
        case Access():
            return part.name
        case Tasklet():
            return str(part.expression)
        case LibraryNode():
            own = {k: v for k, v in part.properties().items() if k not in ("id", "label", "location") and v is not None}
            return type(part).__name__ + (f"<{', '.join(f'{k}={v}' for k, v in own.items())}>" if own else "")
        case Edge(memlet=memlet):
            return f"{memlet} ({memlet.wcr})" if memlet.wcr else str(memlet)
    return type(part).__name__


def _control_title(part: Element) -> str:
    match part:
        case Loop():
            return f"for {part.axis}" if part.axis else f"while {part.condition}"
        case Branch():
            return f"if {part.condition}"
        case Region():
            return f"region {part.name}"
        case Exit():
            return f"exit {part.region}"
        case Raise():
            return f"raise {part.error}({part.message!r})"
        case Allocate():
            return f"allocate {part.name}[{', '.join(map(str, part.shape))}]"
        case Swap():
            return f"swap {part.first}, {part.second}"
        case Transition():
            return "; ".join([*([f"if {part.condition}"] if part.condition else []), *map(str, part.assignments)])
    return type(part).__name__.lower()


def _results(results: Results) -> str:
    if isinstance(results, Result):
        return results.tensor
    return "None" if results is None else f"({', '.join(map(_results, results))})"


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
        yield from _indented([*_declarations(part), *_body(part.body)])
    elif isinstance(part, Branch):
        yield title(part) + ":"
        yield from _indented(_body(part.then))
        if otherwise := list(_body(part.otherwise)):
            yield "else:"
            yield from _indented(otherwise)
    else:
        yield title(part)


def _declarations(nest: Nest) -> Iterator[str]:
    if isinstance(nest, Graph):
        if nest.symbols:
            yield f"symbols {', '.join(nest.symbols)}"
        if nest.distribution:
            yield str(nest.distribution)
        yield from (f"assume {assumption}" for assumption in nest.assumptions)
    if isinstance(nest, Map):
        yield from map(str, (*nest.derived, *nest.bindings))
    yield from map(str, nest.tensors.values())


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
