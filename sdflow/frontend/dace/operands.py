"""DaCe computes both sides of `i < N and a[i] > 0`, and ignores what it read outside the array.

Here that read would raise IndexError. So the right side is computed only where the left one leaves the result open.
"""

from __future__ import annotations

from dataclasses import replace

from sdflow.ir import (
    Assign,
    Branch,
    Graph,
    Load,
    Memlet,
    Namer,
    Nest,
    Op,
    Scalar,
    StateGraph,
    Statement,
    Storage,
    Tensor,
    Uses,
    reconnect,
    uses_of,
)
from sdflow.ir.dtypes import BOOL

_LARGEST_TREE = 60
_REACH = 30
"""How many statements before a test may compute its operands."""


def delay_operands(graph: Graph) -> None:
    """The statements that computed the operands stay, for RemoveDeadCode."""
    namer = graph.namer()
    assigned = frozenset().union(*(nest.body.uses.assigned for nest in graph.all(Nest)))
    for body in reversed(graph.all(StateGraph)):
        if body.structured and (statements := _delayed(body, namer, assigned)):
            body.set_statements(statements)
            reconnect([body])


def _delayed(body: StateGraph, namer: Namer, assigned: frozenset[str]) -> list[Statement] | None:
    statements = list(body.statements())
    result: list[Statement] = []
    for at, statement in enumerate(statements):
        tree = statement.value if isinstance(statement, Assign) else None
        tree = statement.condition if isinstance(statement, Branch) else tree
        if tree is not None and _is_logical(tree):
            tree = _written_out(tree, statements[max(at - _REACH, 0) : at])
            if _shields(tree, assigned):
                flag, nest = Tensor(namer.fresh("holds"), BOOL, storage=Storage.REGISTER), body.enclosing(Nest)
                assert nest is not None
                nest.declare(flag)
                result += _step_by_step(flag[()], tree, assigned)
                if isinstance(statement, Branch):
                    statement.condition = flag[()]
                elif isinstance(statement, Assign):
                    statement = replace(statement, value=flag[()])
        result.append(statement)
    return result if len(result) > len(statements) else None


def _is_logical(tree: Scalar) -> bool:
    return isinstance(tree, Op) and tree.name in ("logical_and", "logical_or", "logical_not")


def _written_out(tree: Scalar, before: list[Statement]) -> Scalar:
    """The tree, with the values in place of the scalars that were just computed."""
    changed: frozenset[str] = frozenset()
    for statement in reversed(before):
        uses = uses_of(statement)
        is_latest, changed = changed.isdisjoint(uses.changes), changed | uses.changes | uses.assigned
        if isinstance(statement, Assign) and is_latest and not (statement.target.indices or statement.target.wcr):
            needs = Uses.of(statement.value)
            if changed.isdisjoint(needs.reads | needs.symbols):
                tree = _with(tree, statement)
    return tree


def _with(tree: Scalar, assign: Assign) -> Scalar:
    larger = tree.map(lambda node: assign.value if node == assign.element else node)
    return tree if larger.tree_size > _LARGEST_TREE else larger


def _shields(tree: Scalar, assigned: frozenset[str]) -> bool:
    """Whether a left operand may be what keeps a subscript on its right within bounds."""
    if not _is_logical(tree):
        return False
    left, *right = tree.operands
    subscripts = (load.symbols for operand in right for load in operand.loads)
    tested = assigned | (frozenset() if left.loads else left.symbols)
    return any(symbols & tested for symbols in subscripts) or any(_shields(part, assigned) for part in tree.operands)


def _step_by_step(flag: Load, tree: Scalar, assigned: frozenset[str]) -> list[Statement]:
    if not (isinstance(tree, Op) and _shields(tree, assigned)):
        return [Assign(Memlet.of(flag), tree)]
    first, *rest = (_step_by_step(flag, operand, assigned) for operand in tree.operands)
    if not rest:
        return [*first, Assign(Memlet.of(flag), ~flag)]
    return [*first, Branch(flag if tree.name == "logical_and" else ~flag, StateGraph.of(rest[0]))]
