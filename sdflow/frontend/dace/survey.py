"""A first look over one SDFG: which symbols it assigns, which data it writes, and where each transient lives."""

from __future__ import annotations

import ast
import re
import warnings
from functools import lru_cache
from itertools import permutations

from sdflow.errors import SdflowError
from sdflow.frontend.dace import cpp
from sdflow.frontend.dace.parts import Part, quoted
from sdflow.frontend.dace.structures import Structures
from sdflow.frontend.dace.versions import as_python
from sdflow.frontend.dace.wiring import Wiring, data_of
from sdflow.symbolic.parse import MAX_DEPTH, MAX_LENGTH

MAX_CODE = 10 * MAX_LENGTH


@lru_cache(maxsize=1024)
def parsed_code(text: str, is_cpp: bool = False) -> list[ast.stmt]:
    """The statements of a tasklet or of a loop's header."""
    if len(text) > MAX_CODE:
        raise SdflowError(f"The code is longer than {MAX_CODE} characters.", remedy="Split it up.")
    statements = cpp.translated(text) if is_cpp else _python(as_python(text))
    level: list[ast.AST] = list(statements)
    for _ in range(MAX_DEPTH - 1):
        level = [child for node in level for child in ast.iter_child_nodes(node)]
    if level:
        raise SdflowError(f"The code is nested more than {MAX_DEPTH} deep.", remedy="Split it up.")
    return statements


def _python(text: str) -> list[ast.stmt]:
    try:
        with warnings.catch_warnings(action="ignore"):
            return ast.parse(text.strip()).body
    except (SyntaxError, ValueError, RecursionError, MemoryError) as error:
        raise SdflowError(f"{quoted(text)} is not Python: {getattr(error, 'msg', error)}.") from None


def stored_names(statements: list[ast.stmt]) -> list[str]:
    """The name that each assignment sets."""
    nodes = (node for statement in statements for node in ast.walk(statement))
    return [node.id for node in nodes if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store)]


class Survey:
    def __init__(self, sdfg: Part) -> None:
        self.assigned: dict[str, None] = {}
        self.written: set[str] = set()
        self.zeroed: set[str] = set()
        self.parameters: set[str] = set()
        self._wirings: dict[int, Wiring] = {}
        self._places: dict[str, list[Part]] = {}
        self._in_control: set[str] = set()
        self.structures = Structures(sdfg)
        self._visit(sdfg)
        self.written = set(map(self.structures.resolved, self.written))

    def wiring(self, state: Part) -> Wiring:
        return self._wirings[id(state.data)]

    def home(self, name: str) -> Part | None:
        """The innermost state or map entry that holds every use of an array."""
        common = () if name in self._in_control or "." in name else self._places.get(name)
        return common[-1] if common else None

    def _visit(self, block: Part) -> None:
        if block.type == "SDFGState":
            self._state(block)
            return
        with block.blamed():
            for key in ("init_statement", "update_statement"):
                self.assigned |= dict.fromkeys(stored_names(parsed_code(self._code(block.get(key)))))
            self._code(block.get("loop_condition"))
            for edge in block["edges"]:
                self._code(edge.get("data").get("condition"))
                for name, value in edge.get("data").get("assignments").items():
                    self.assigned[name] = None
                    self._code(value)
        for inner in block["nodes"]:
            self._visit(inner)
        for condition, arm in block["branches"].pairs():
            self._code(condition)
            self._visit(arm)

    def _code(self, part: Part) -> str:
        text = part.text if part else ""
        self._in_control.update(re.findall(r"\w+", text))
        return text

    def _state(self, state: Part) -> None:
        wiring = self._wirings[id(state.data)] = Wiring(state)
        for node in wiring.nodes.values():
            if node.type == "MapEntry":
                self.parameters.update(name.of(str) for name in node.get("params"))
            if (name := data_of(node)) is not None:
                self._place(name, [state, *wiring.scopes_of(node)])
                self.written.update([name] if wiring.into[node] else [])
                self.zeroed.update([name] if node.get("setzero").of(bool, False) else [])
        for wire in wiring.wires:
            if wire.data:
                self._place(wire.data, [state, *wiring.scopes_of(wire)])
                self.written.update([wire.data] if wire.target.type == "AccessNode" and "." in wire.data else [])
            for view, other in permutations(map(data_of, (wire.source, wire.target))):
                if view in self.structures.views and other and other == wire.data.partition(".")[0] != view:
                    self.structures.show(view, wire.data)

    def _place(self, name: str, scopes: list[Part]) -> None:
        self._places[name] = [a for a, b in zip(self._places.get(name, scopes), scopes, strict=False) if a is b]
