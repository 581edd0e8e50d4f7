"""Which variables a piece of Python assigns, and which it may still read. Only those need a place where paths meet."""

from __future__ import annotations

import ast
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from itertools import pairwise

from sdflow.frontend.python.source import Definition

Names = frozenset[str]
_OWN_SCOPES = (ast.FunctionDef, ast.Lambda, ast.ListComp, ast.GeneratorExp, ast.SetComp, ast.DictComp)


def assigned_in(nodes: Iterable[ast.AST]) -> list[str]:
    """The names that are bound, in the order of the text."""
    names: dict[str, None] = {}
    pending = list(nodes)[::-1]
    while pending:
        node = pending.pop()
        if isinstance(node, ast.Name) and not isinstance(node.ctx, ast.Load):
            names[node.id] = None
        elif isinstance(node, ast.FunctionDef):
            names[node.name] = None
        elif isinstance(node, ast.ExceptHandler) and node.name:
            names[node.name] = None
            pending += node.body[::-1]
        elif isinstance(node, ast.alias):
            names[(node.asname or node.name).partition(".")[0]] = None
        elif not isinstance(node, _OWN_SCOPES):
            pending += list(ast.iter_child_nodes(node))[::-1]
    return list(names)


def _declared(block: Sequence[ast.AST], kind: type[ast.Global | ast.Nonlocal]) -> Names:
    own = (node for node in block if not isinstance(node, (*_OWN_SCOPES, ast.expr)))
    return frozenset().union(
        *(n.names if isinstance(n, kind) else _declared([*ast.iter_child_nodes(n)], kind) for n in own)
    )


def _read_in(node: ast.AST) -> Names:
    return frozenset(
        part.id for part in ast.walk(node) if isinstance(part, ast.Name) and isinstance(part.ctx, ast.Load)
    )


@dataclass(frozen=True)
class _Jumps:
    """What is live where `break` and `continue` lead, and at the handlers around."""

    leave: Names = frozenset()
    again: Names = frozenset()
    caught: Names = frozenset()


class Liveness:
    """`after` has what is live after each statement, and `head` what is live when a loop decides to go on.

    `head` also has what is live where an `except` begins. `shared` variables are assigned by inner functions.
    `reduced_at_once` are the assignments whose value only the next statement reads, to mask or reduce it.
    """

    def __init__(self, definition: Definition) -> None:
        body = definition.body
        self.body = body if isinstance(body, list) else [ast.copy_location(ast.Return(body), body)]
        self.globals, self.nonlocals = (_declared(self.body, kind) for kind in (ast.Global, ast.Nonlocal))
        self.locals = frozenset(assigned_in(self.body)) - self.globals - self.nonlocals
        parameters = {node.arg for node in ast.walk(definition.args) if isinstance(node, ast.arg)}
        inner_parts = (part for node in self.body for part in ast.walk(node) if isinstance(part, ast.Nonlocal))
        self.shared = (self.locals | parameters) & {name for part in inner_parts for name in part.names}
        self.after: dict[ast.AST, Names] = {}
        self.head: dict[ast.AST, Names] = {}
        self.ends_of_trips: set[ast.stmt] = set()
        self.reduced_at_once: set[ast.stmt] = set()
        self._exposed: dict[ast.AST, Names] = {}  # what a trip may read before it assigns it
        inner = (node for part in self.body for node in ast.walk(part) if isinstance(node, Definition))
        self.closed_over = frozenset().union(*map(_free_in, inner))
        self._before_block(self.body, frozenset(), _Jumps())

    def _before_block(self, block: Sequence[ast.stmt], live: Names, jumps: _Jumps) -> Names:
        self.reduced_at_once.update(first for first, second in pairwise(block) if _reduces(second, first))
        for statement in reversed(block):
            live |= jumps.caught
            self.after[statement] = live | self.closed_over
            live = self._before(statement, live, jumps)
        return live | jumps.caught

    def _before(self, node: ast.stmt, live: Names, jumps: _Jumps) -> Names:
        match node:
            case ast.If():
                arms = (self._before_block(arm, live, jumps) for arm in (node.body, node.orelse))
                return _read_in(node.test).union(*arms)
            case ast.For() | ast.While():
                return self._before_loop(node, live, jumps)
            case ast.Try():
                for clause in node.handlers:
                    self.head[clause] = self._before_block(clause.body, live, jumps) | self.closed_over
                caught = jumps.caught.union(*(self.head[clause] for clause in node.handlers))
                rest = self._before_block(node.orelse, live, jumps)
                return self._before_block(node.body, rest, replace(jumps, caught=caught))
            case ast.With():
                return self._before_block(node.body, live, jumps).union(*map(_read_in, node.items))
            case ast.Break():
                return jumps.leave
            case ast.Continue():
                return jumps.again
            case ast.Return() | ast.Raise():
                return _read_in(node)
            case ast.AugAssign():
                return live | _read_in(node) | frozenset(assigned_in([node.target]))
        return live.difference(assigned_in([node])) | _read_in(node)

    def _before_loop(self, node: ast.For | ast.While, live: Names, jumps: _Jumps) -> Names:
        self.ends_of_trips.add(node.body[-1])
        targets = assigned_in([node.target]) if isinstance(node, ast.For) else []
        head = self._before_block(node.orelse, live, jumps)
        head |= _read_in(node.test if isinstance(node, ast.While) else node.target)
        if node.orelse:  # what is live after a `break` need not be live at the head
            head |= self._before_block(node.body, head, _Jumps(live, head, jumps.caught)).difference(targets)
        elif node not in self._exposed:
            self._exposed[node] = self._before_block(node.body, frozenset(), _Jumps()).difference(targets)
        head |= self._exposed.get(node, frozenset())
        self._before_block(node.body, head, _Jumps(live, head, jumps.caught))
        self.head[node] = head | self.closed_over
        return head | _read_in(node.iter) if isinstance(node, ast.For) else head


def _reduces(second: ast.stmt, first: ast.stmt) -> bool:
    match second:
        case ast.AugAssign(ast.Name(name), ast.Mod() | ast.BitAnd(), by):
            pass
        case ast.Assign([ast.Name(name)], ast.BinOp(ast.Name(left), ast.Mod() | ast.BitAnd(), by)) if left == name:
            pass
        case _:
            return False
    targets = (
        first.targets if isinstance(first, ast.Assign) else [first.target] if isinstance(first, ast.AugAssign) else []
    )
    is_plain = name not in _read_in(by) and not any(isinstance(part, ast.Call) for part in ast.walk(by))
    return is_plain and [getattr(target, "id", None) for target in targets] == [name]


def _free_in(definition: Definition) -> Names:
    own = [node.arg for node in ast.walk(definition.args) if isinstance(node, ast.arg)]
    return _read_in(definition).difference(own, assigned_in(ast.iter_child_nodes(definition)))


@lru_cache(maxsize=256)
def liveness_of(definition: Definition) -> Liveness:
    return Liveness(definition)
