"""The part of some statements that certain values depend on."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from sdflow.errors import Unsupported
from sdflow.ir import (
    Assign,
    Binding,
    Branch,
    Break,
    Call,
    Loop,
    Map,
    Raise,
    Region,
    Statement,
    Tensor,
    Uses,
    bodies_of,
    uses_of,
)
from sdflow.symbolic import Range
from sdflow.transformations.core.statements import altered, header_uses, needed
from sdflow.transformations.differentiation.activity import nested
from sdflow.transformations.differentiation.workspace import branching, with_body


class Slice(NamedTuple):
    statements: list[Statement]
    inputs: set[str]
    """The tensors and symbols whose values at the start matter."""


def uses_in(statements: Iterable[Statement]) -> Uses:
    return Uses.union([Uses(), *map(uses_of, statements)])


def is_guard(statement: Statement) -> bool:
    """Whether it is a test of symbols that only raises an error. Proofs of bounds may rest on one."""
    if not isinstance(statement, Branch) or statement.condition.loads:
        return False
    inside = [inner for arm in bodies_of(statement) for inner in arm.statements()]
    return bool(inside) and all(isinstance(inner, Raise) for inner in inside)


def sliced(statements: Sequence[Statement], wanted: Iterable[str], known: Mapping[str, Tensor]) -> Slice:
    """For statements that have run once already, so that their errors and effects need not happen again."""
    kept, live = [], set(wanted)
    sized = {str(extent): name for name, tensor in known.items() if tensor.resizable for extent in tensor.shape}
    for statement in reversed(statements):
        if live.isdisjoint(altered(uses_of(statement))) and not _shapes_control(statement):
            continue
        statement, live = _sliced_inside(statement, live, known)
        kept.append(statement)
        live.update(sized[name] for name in live & sized.keys())
    return Slice(kept[::-1], live)


def repeated(statements: Sequence[Statement], wanted: Iterable[str], known: Mapping[str, Tensor]) -> Slice:
    """A slice that is to be run."""
    found = sliced(statements, wanted, known)
    for step in nested(found.statements):
        if isinstance(step, Call) and step.node.HAS_EFFECTS:
            cause = f"The gradient would have to run this {type(step.node).__name__} a second time."
            raise Unsupported(cause, step.location, "Do it beforehand, and pass its results in an array.")
    return found


def _shapes_control(statement: Statement) -> bool:
    if isinstance(statement, Branch):
        return is_guard(statement) or any(isinstance(inner, Break) for inner in statement.then.statements())
    return isinstance(statement, Raise | Break)


def _sliced_inside(statement: Statement, live: set[str], known: Mapping[str, Tensor]) -> tuple[Statement, set[str]]:
    header = header_uses(statement)
    match statement:
        case Branch():
            then, otherwise = (sliced(arm.statements(), live, known) for arm in bodies_of(statement))
            inputs = then.inputs | otherwise.inputs | needed(header)
            return branching(statement, then.statements, otherwise.statements), inputs
        case Map() | Loop() | Region():
            own, wanted = {*statement.indices, *statement.tensors}, live | needed(header)
            body = sliced(statement.body.statements(), wanted, known)
            while isinstance(statement, Loop) and not body.inputs - own <= wanted:
                wanted |= body.inputs - own
                body = sliced(statement.body.statements(), wanted, known)
            nest = with_body(statement, body.statements, statement.tensors.values())
            return nest, ((wanted | body.inputs) - own - filled(nest, known)) | needed(header) - own
    return statement, (live - filled(statement, known)) | needed(header)


def filled(statement: Statement, known: Mapping[str, Tensor]) -> set[str]:
    """The tensors and symbols that a statement gives whole new values without reading them."""
    match statement:
        case Binding():
            names = {statement.name}
        case Assign():
            names = set() if statement.target.indices else set(statement.uses.writes)
        case Call():
            outputs = (statement.memlets[port] for port in statement.node.OUTPUTS)
            names = {memlet.name for memlet in outputs if memlet == known[memlet.name].whole()}
        case Map():
            space = [(axis.index, axis.range) for axis in statement.params if axis.length != 1]
            stores = [s.target for s in statement.body.statements() if isinstance(s, Assign) and not s.target.wcr]
            spans = {t.name: zip(t.indices, map(Range.of, known[t.name].shape), strict=True) for t in stores}
            names = {name for name, span in spans.items() if [s for s in span if s[1].length != 1] == space}
        case _:
            names = set()
    return {name for name in names - needed(uses_of(statement)) if name not in known or not known[name].resizable}
