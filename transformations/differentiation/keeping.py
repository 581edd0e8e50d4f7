"""Which values of a loop's trip are kept for the backward sweep, and which are computed again."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import replace
from functools import partial

import networkx as nx

from sdflow.analysis.cost.arithmetic import arithmetic
from sdflow.ir import Axis, Binding, Call, Memlet, Rewriter, Statement, Tensor, uses_of
from sdflow.symbolic import ZERO, Expr, Func, Subset, product, total
from sdflow.symbolic.expr import Atom, call
from sdflow.transformations.core.statements import altered, needed
from sdflow.transformations.differentiation.elementwise import as_elementwise
from sdflow.transformations.differentiation.workspace import Workspace

_OPERATIONS_PER_KEPT_BYTE = 12
"""A byte is stored to fresh memory and loaded again, which takes as long as this many additions."""


def recomputed(
    work: Workspace,
    statements: Sequence[Statement],
    own: Collection[str],
    wanted: Iterable[str],
    repeated: Callable[[int], Statement],
) -> set[int]:
    """The positions of the statements to run again, by a minimum cut between the two sweeps.

    `own` names the trip's tensors, and `repeated` gives a statement as it would stand in the backward sweep.
    """
    writers = Counter(name for statement in statements for name in altered(uses_of(statement)))
    makers = {
        name: position
        for position, statement in enumerate(statements)
        for name in altered(uses_of(statement))
        if writers[name] == 1 and len(altered(uses_of(statement))) == 1 and name not in uses_of(statement).reads
    }
    network: nx.DiGraph[object] = nx.DiGraph()
    network.add_nodes_from(("forward", "backward"))
    pending: list[tuple[str, object]] = [(name, "backward") for name in sorted(wanted)]
    while pending:
        name, reader = pending.pop()
        is_bound = name in makers and isinstance(statements[makers[name]], Binding)
        if name not in own and not is_bound:
            continue
        is_new = (name, "read") not in network
        network.add_edge((name, "read"), reader)
        if not is_new:
            continue
        keeping = math.inf if is_bound else _OPERATIONS_PER_KEPT_BYTE * work.bytes_of([work.known[name]]) + 1
        again = _operations(work, statements[makers[name]]) if name in makers else math.inf
        network.add_edge((name, "made"), (name, "read"), capacity=keeping)
        network.add_edge("forward", (name, "made"), capacity=again)
        if again < math.inf:
            pending += [(source, (name, "made")) for source in sorted(needed(uses_of(repeated(makers[name]))))]
    _, (_, backward) = nx.minimum_cut(network, "forward", "backward")
    return {position for name, position in makers.items() if (name, "made") in backward}


def _operations(work: Workspace, statement: Statement) -> float:
    if isinstance(statement, Binding):
        return 0
    if elementwise := as_elementwise(statement):
        space, step = elementwise
        return work.estimate(product(axis.length for axis in space.params)) * (arithmetic(step.value) + 1)
    if isinstance(statement, Call) and not statement.node.HAS_EFFECTS:
        count = statement.node.operations(operands := work.operands(statement))
        return math.inf if count is None or not statement.node.has_expansion(operands) else work.estimate(count)
    return math.inf


def on_tapes(tapes: dict[str, Tensor], trip: Expr) -> Rewriter:
    """Sends the accesses to a trip's tensors to that trip's rows of their tapes."""

    def moved(tape: Tensor, memlet: Memlet) -> Memlet:
        return replace(memlet, tensor=tape.name, subset=Subset((trip, *memlet.indices), memlet.shape))

    return Rewriter(moves={name: partial(moved, tape) for name, tape in tapes.items()})


def bound(value: Expr, axis: Axis, *, upper: bool = True) -> Expr | None:
    """A bound on a value for all trips of a loop, if the value moves one way with the index."""
    terms = []
    for atoms, factor in value.terms:
        parts = [_bound_of(atom, axis, upper == (factor > 0)) for atom in atoms]
        moving = [atom for atom in atoms if axis.name in Expr({(atom,): 1}).symbols]
        if any(part is None for part in parts) or (moving and len(atoms) > 1):
            return None
        terms.append(product(part or ZERO for part in parts) * factor)
    return total(terms)


def _bound_of(atom: Atom, axis: Axis, upper: bool) -> Expr | None:
    value, values = Expr({(atom,): 1}), axis.range
    if axis.name not in value.symbols:
        return value
    if not isinstance(atom, Func):
        return values.start if upper == values.descends else values.stop + (1 if values.descends else -1)
    if atom.kind in ("floordiv", "mod") and (atom.args[1].constant or 0) < 1:
        return None
    if atom.kind == "mod":
        return atom.args[1] - 1 if upper else ZERO
    args = [bound(arg, axis, upper=upper) for arg in atom.args]
    return None if any(arg is None for arg in args) else call(atom.kind, (arg or ZERO for arg in args))
