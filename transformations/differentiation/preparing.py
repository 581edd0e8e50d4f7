"""Rewrite statements into the few forms that have rules of differentiation."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import replace
from functools import partial

from sdflow.errors import Unsupported
from sdflow.ir import (
    Assign,
    Binding,
    Branch,
    Call,
    Communication,
    Field,
    Load,
    Loop,
    Map,
    Nest,
    Op,
    Pack,
    Region,
    Scalar,
    Statement,
    Storage,
    Tensor,
    bodies_of,
    pack,
    where,
)
from sdflow.ir.dtypes import fields_of
from sdflow.transformations.differentiation.activity import active_tensors, is_active, nested
from sdflow.transformations.differentiation.slicing import uses_in
from sdflow.transformations.differentiation.workspace import Workspace, body_of, branching, renamed, with_body

Rule = Callable[[Statement], None]


def prepared(
    work: Workspace, statements: Sequence[Statement], inputs: Collection[str], outputs: Collection[str]
) -> list[Statement]:
    """On the path of the derivative, every node has a rule, every update is a sum, and nothing is a tuple."""
    statements = transformed(work, statements, partial(_give_own_names, work, set()))
    work.learn(statements)
    while True:
        active = active_tensors(statements, work.known, inputs, outputs)
        if not any(_needs_expansion(work, statement, active) for statement in nested(statements)):
            break
        statements = transformed(work, statements, partial(_expand, work, active))
    if any(_is_nonlinear_update(statement, active) for statement in nested(statements)):
        statements = transformed(work, statements, partial(_order_updates, work, active))
        statements = transformed(work, statements, partial(_spell_out_update, work, active))
    if tuples := {name for name in active if work.known[name].dtype.names}:
        statements = _without_tuples(work, statements, tuples)
    return list(statements)


def flattened(work: Workspace, statements: Sequence[Statement]) -> list[Statement]:
    """Without the scopes that do nothing themselves. No jump may lead to one."""
    bound = uses_in(inner for inner in nested(statements) if not bodies_of(inner)).assigned
    return transformed(work, statements, partial(_open, work, bound))


def transformed(work: Workspace, statements: Iterable[Statement], rule: Rule) -> list[Statement]:
    """The rule writes what takes the place of each statement, the inner ones first."""
    with work.aside() as written:
        for statement in statements:
            if isinstance(statement, Branch):
                arms = (transformed(work, arm.statements(), rule) for arm in bodies_of(statement))
                statement = branching(statement, *arms)
            elif isinstance(statement, Nest):
                with work.scope(statement) as frame:
                    inside = transformed(work, statement.body.statements(), rule)
                statement = with_body(statement, inside, frame.tensors.values())
            work.location = statement.location or work.location
            rule(statement)
    return written


def _give_own_names(work: Workspace, taken: set[str], statement: Statement) -> None:
    """Sibling scopes may repeat the names of tensors."""
    if isinstance(statement, Nest):
        clashes = sorted(taken.intersection(statement.tensors))
        taken.update(statement.tensors)
        (statement,) = renamed([statement], {n: work.namer.fresh(n) for n in clashes}) if clashes else (statement,)
    work.add(statement)


def _needs_expansion(work: Workspace, statement: Statement, active: Collection[str]) -> bool:
    if not isinstance(statement, Call):
        return False
    if any(name in active and work.known[name].dtype.names for name in statement.uses.tensors):
        return True
    return is_active(statement, active) and not statement.node.has_derivative(work.operands(statement))


def _expand(work: Workspace, active: Collection[str], statement: Statement) -> None:
    if not isinstance(statement, Call) or not _needs_expansion(work, statement, active):
        return work.add(statement)
    node, operands, region = statement.node, work.operands(statement), work.new_region("expansion")
    if node.HAS_EFFECTS or isinstance(node, Communication) or not node.has_expansion(operands):
        remedy = "Give the function round it a derivative with sdflow.custom_jvp, or use sdflow.stop_gradient."
        raise Unsupported(f"`{node.heading()}` has no derivative as it is called here.", statement.location, remedy)
    with work.scope(region) as frame:
        node.expand(work, operands)
    work.add(with_body(region, frame.statements, frame.tensors.values()))


def _is_nonlinear_update(statement: Statement, active: Collection[str]) -> bool:
    if not isinstance(statement, Assign) or statement.target.wcr is None:
        return False
    return statement.target.name in active and statement.target.wcr.operator != "add"


def _order_updates(work: Workspace, active: Collection[str], statement: Statement) -> None:
    """The maps round an update other than a sum become loops."""
    shared = statement.uses.updates.intersection(active) if isinstance(statement, Map) else ()
    if not isinstance(statement, Map) or not any(_is_nonlinear_update(s, shared) for s in nested([statement])):
        return work.add(statement)
    inner = with_body(work.new_region("trip"), statement.body.statements(), statement.tensors.values())
    body: list[Statement] = [*statement.bindings, inner]
    body = renamed(body, {name: work.namer.fresh(name) for name in sorted(uses_in(body).assigned)})
    for axis in reversed(statement.params):
        body = [Loop(axis, body=body_of(body), location=statement.location)]
    work.add(*body)


def _spell_out_update(work: Workspace, active: Collection[str], statement: Statement) -> None:
    if isinstance(statement, Assign) and statement.target.wcr and _is_nonlinear_update(statement, active):
        work.assign(statement.element, statement.target.wcr.combined(statement.element, statement.value))
    else:
        work.add(statement)


def _without_tuples(work: Workspace, statements: Sequence[Statement], tuples: Collection[str]) -> list[Statement]:
    """Each member of a tuple gets a tensor of its own."""
    members: dict[str, list[Tensor]] = {}
    for tensor in map(work.known.__getitem__, sorted(tuples)):
        dtypes = fields_of(tensor.dtype)
        members[tensor.name] = [replace(tensor, name=work.namer.fresh(tensor.name), dtype=dtype) for dtype in dtypes]
        work.known |= {member.name: member for member in members[tensor.name]}

    def opened(node: Scalar) -> Scalar:
        if isinstance(node, Load) and node.tensor in members:
            return pack(*(member[node.indices] for member in members[node.tensor]))
        if isinstance(node, Op) and node.name == "where" and (count := len(fields_of(node.dtype))):
            return pack(*(where(node.args[0], node.args[1].field(k), node.args[2].field(k)) for k in range(count)))
        return node.operand.field(node.position) if isinstance(node, Field) and isinstance(node.operand, Pack) else node

    def rule(statement: Statement) -> None:
        if isinstance(statement, Assign) and statement.target.name in members:
            value, targets = statement.value.map(opened), members[statement.target.name]
            values = [work.register("member", t.dtype, value.field(k)) for k, t in enumerate(targets)]
            for target, member in zip(targets, values, strict=True):
                work.assign(target[statement.target.indices], member)
        else:
            work.add(with_values(statement, lambda value: value.map(opened)))
        for name in sorted(work.nearest_scope.tensors.keys() & members.keys()):
            work.declare(members[name])

    return transformed(work, statements, rule)


def with_values(statement: Statement, change: Callable[[Scalar], Scalar]) -> Statement:
    """With a change to the scalars that a statement holds outside its bodies."""
    match statement:
        case Branch() | Loop() if statement.condition is not None:
            statement.condition = change(statement.condition)
        case Map():
            statement.bindings = tuple(replace(b, value=change(b.value)) for b in statement.bindings)
        case Assign() | Binding():
            return replace(statement, value=change(statement.value))
    return statement


def _open(work: Workspace, bound: Collection[str], statement: Statement) -> None:
    """A scope stays if the sizes of its tensors come from data."""
    is_scope = isinstance(statement, Map) and not (statement.indices or statement.body.uses.assigned)
    if not isinstance(statement, Nest) or not (is_scope or isinstance(statement, Region)):
        return work.add(statement)
    tensors = statement.tensors.values()
    if not all(tensor.resizable or tensor.symbols.isdisjoint(bound) for tensor in tensors):
        return work.add(statement)
    work.declare(tensor if work.in_map else replace(tensor, storage=Storage.HOST) for tensor in tensors)
    work.add(*statement.body.statements())
