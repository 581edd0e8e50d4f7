"""The backward sweep of the statements that hold no control flow: elementwise maps and library nodes."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Collection, Mapping
from dataclasses import replace

from sdflow.analysis.cost.arithmetic import arithmetic
from sdflow.ir import Assign, Axis, Call, Load, Operand, Rewriter, Scalar, Statement, Tensor, const, uses_of
from sdflow.ir.derivatives import converted
from sdflow.symbolic import Range, view_axis
from sdflow.transformations.data.update_to_wcr import as_update
from sdflow.transformations.differentiation import expressions
from sdflow.transformations.differentiation.activity import is_active
from sdflow.transformations.differentiation.adjoints import Adjoints
from sdflow.transformations.differentiation.elementwise import Space, as_elementwise
from sdflow.transformations.differentiation.expressions import Term, is_differentiable
from sdflow.transformations.differentiation.snapshots import Snapshots
from sdflow.transformations.differentiation.workspace import elements, view_axes

_COSTLY = 8
"""From this many operations on, loading a result beats computing it again."""


def pull_back_elementwise(
    adjoints: Adjoints, active: Collection[str], statement: Statement, snapshots: Snapshots, position: int
) -> None:
    elementwise = as_elementwise(statement)
    assert elementwise is not None
    (space, step), old = elementwise, snapshots.reading(statement, position)
    if (update := as_update(step)) and update.target.wcr and update.target.wcr.operator == "add":
        step = update  # the adjoint of a total then stays as it is, and ties no trip of a loop to the next
    name = step.target.name
    lasts = not (step.target.wcr or snapshots.is_overwritten(name, position + 1) or name in step.uses.reads)
    is_reused = lasts and arithmetic(step.value) >= _COSTLY and not (adjoints.work.in_map and step.target.indices)
    reads = replace(old, moves={name: move for name, move in old.moves.items() if name in uses_of(statement).reads})

    def as_it_was(value: Scalar) -> Scalar:
        was = reads.apply(value)
        result = reads.apply(step.value) if is_reused else None
        return was.map(lambda node: step.element if node == result else node) if is_reused else was

    _pull_back(adjoints, active, replace(space, bindings=reads.apply(space.bindings)), step, as_it_was)


def _pull_back(
    adjoints: Adjoints, active: Collection[str], space: Space, step: Assign, as_it_was: Callable[[Scalar], Scalar]
) -> None:
    seed = adjoints.take(space, step.element, clearing=step.target.wcr is None)
    terms = expressions.adjoints(step.value, seed, active)
    values: dict[Scalar, Scalar] = {}
    for value, uses in Counter(term.value for term in terms.values()).items():
        is_shared = uses > 1 and bool(value.operands)
        values[value] = space.computed(adjoints.work, "d_shared", as_it_was(value)) if is_shared else as_it_was(value)
    for load, term in terms.items():
        adjoints.give(space, load, term._replace(value=values[term.value]))


def pull_back_call(
    adjoints: Adjoints, active: Collection[str], call: Call, snapshots: Snapshots, position: int
) -> None:
    node, work = call.node, adjoints.work
    sides = {port: snapshots.reading(call, position + (port in node.OUTPUTS)) for port in call.memlets}
    operands = work.operands(Call(node, {port: sides[port].apply(memlet) for port, memlet in call.memlets.items()}))
    _pull_back_node(adjoints, active, call, operands)


def _pull_back_node(adjoints: Adjoints, active: Collection[str], call: Call, values: Mapping[str, Operand]) -> None:
    node, work, operands = call.node, adjoints.work, adjoints.work.operands(call)
    outputs = [port for port in node.OUTPUTS if is_differentiable(operands[port].dtype)]
    seeds = {port: _taken(adjoints, operands[port]) for port in outputs}
    if not is_active(call, active):
        return
    inputs = [port for port in node.differentiable_inputs if call.memlets[port].name in active]
    adjoints.shifts += 1
    if node.is_linear_in(inputs):
        given = {port: Operand.of(_stored(adjoints, term, operands[port])) for port, term in seeds.items()}
        changes = {port: _laid_out_like(adjoints, operands[port]) for port in inputs}
        node.adjoint(work, values, changes | given)
        is_dense = all(term.is_dense for term in seeds.values())
        terms = {port: Term(change[view_axes(change.ndim)], is_dense) for port, change in changes.items()}
    else:
        terms = _transposed(
            adjoints, call, values, {port: _fresh(adjoints, "change", operands[port]) for port in inputs}, seeds
        )
    for port, term in terms.items():
        space, element = _swept(adjoints, operands[port])
        adjoints.give(space, element, term._replace(value=_at(term.value, space)))


def _transposed(
    adjoints: Adjoints,
    call: Call,
    values: Mapping[str, Operand],
    changes: Mapping[str, Tensor],
    seeds: Mapping[str, Term],
) -> dict[str, Term]:
    """A node's tangent is linear in those of its inputs, so its backward sweep needs none of their values."""
    work, linear, steps = adjoints.work, {tensor.name for tensor in changes.values()}, []
    results = {port: _fresh(adjoints, "tangent", values[port]) for port in seeds}
    with work.aside() as statements:
        call.node.tangent(work, values, {port: Operand.of(tensor) for port, tensor in {**changes, **results}.items()})
    for statement in statements:
        if linear.isdisjoint(uses_of(statement).reads):
            work.add(statement)
        else:
            linear |= uses_of(statement).changes
            steps.append(statement)
    for port, tensor in results.items():
        if seeds[port].value != const(0, seeds[port].value.dtype):
            adjoints.add(tensor.name, seeds[port])
    for step in reversed(steps):
        if all(map(adjoints.is_zero, uses_of(step).changes)):
            continue
        if isinstance(step, Call):
            _pull_back_node(adjoints, linear, step, work.operands(step))
        elif elementwise := as_elementwise(step):
            _pull_back(adjoints, linear, *elementwise, Rewriter().apply)
        else:
            raise TypeError(f"the tangent of {type(call.node).__name__} must be elementwise maps and library nodes")
    return {port: adjoints.take_whole(tensor.name) for port, tensor in changes.items()}


def _swept(adjoints: Adjoints, operand: Operand) -> tuple[Space, Load]:
    """The iterations of a map over an operand, and the element of each."""
    with adjoints.work.aside(), adjoints.work.over(operand.shape) as position:
        axes = tuple(Axis(str(index), Range.of(extent)) for index, extent in zip(position, operand.shape, strict=True))
    return Space(axes), operand[position]


def _at(value: Scalar, space: Space) -> Scalar:
    return value.substitute({str(view_axis(k)): axis.index for k, axis in enumerate(space.params)})


def _taken(adjoints: Adjoints, operand: Operand) -> Term:
    """The adjoint of an output, in terms of its view axes."""
    space, element = _swept(adjoints, operand)
    term = adjoints.take(space, element, clearing=True)
    return term._replace(value=space.by_position(term.value))


def _stored(adjoints: Adjoints, term: Term, like: Operand) -> Tensor:
    known = adjoints.work.known[term.value.tensor] if isinstance(term.value, Load) else None
    if known and (elements(known), known.shape, known.dtype) == (term.value, like.shape, like.dtype):
        return known
    return adjoints.work.fill(_fresh(adjoints, f"d_{like.tensor.name}", like), converted(term.value, like.dtype))


def _laid_out_like(adjoints: Adjoints, like: Operand) -> Operand:
    """For a transposed matrix, a new one that is transposed too, so that nothing has to turn it back."""
    name, last = f"d_{like.tensor.name}", like.subset.indices[-1:]
    if like.ndim > 1 and last == (view_axis(like.ndim - 2),):
        return Operand.of(_fresh(adjoints, name, like.transposed)).transposed
    return Operand.of(_fresh(adjoints, name, like))


def _fresh(adjoints: Adjoints, name: str, like: Operand) -> Tensor:
    return adjoints.work.tensor(name, like.dtype, *map(adjoints.work.count, like.shape))
