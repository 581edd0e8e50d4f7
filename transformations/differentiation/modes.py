"""Differentiate the body of a graph or a region in place, between tensors that stand outside it."""

from __future__ import annotations

import math
from collections.abc import Collection, Mapping, Sequence

from sdflow.ir import Call, Copy, Graph, Loop, Nest, Region, Scalar, Statement, Tensor, const, reconnect
from sdflow.ir.library import StopGradient, WithDerivative
from sdflow.ir.unset import clear_unset
from sdflow.transformations.core.editing import Place, call_of
from sdflow.transformations.core.statements import needed
from sdflow.transformations.differentiation.activity import active_tensors, masked_tensors, nested
from sdflow.transformations.differentiation.expressions import Term
from sdflow.transformations.differentiation.forward import Forward
from sdflow.transformations.differentiation.jumps import without_jumps
from sdflow.transformations.differentiation.preparing import flattened, prepared
from sdflow.transformations.differentiation.reverse import Reverse
from sdflow.transformations.differentiation.slicing import repeated, uses_in
from sdflow.transformations.differentiation.symbols import check_unproved_accesses, with_lexical_symbols
from sdflow.transformations.differentiation.workspace import Workspace, body_of, elements, renamed

_TAPE = "tape."
"""With the name of a tape, the key of the note that says why it is there."""


def pull_back(
    site: Graph | Region,
    seeds: Mapping[str, Scalar],
    gradients: Mapping[str, str],
    preserved: Collection[str] = (),
    memory: int | None = None,
    may_assume: bool = False,
    has_run: bool = False,
) -> None:
    """Reverse mode.

    seeds      the adjoint of each output, in terms of the view axes
    gradients  for each input, the tensor that takes its adjoint
    preserved  tensors that must keep their values, though the body writes to them
    has_run    whether the body has run before, so that only what the gradients need runs again
    """
    work = Workspace(site, may_assume)
    statements, names = _simplified(work, site, gradients, seeds, preserved)
    outputs = {names.get(name, name): seed for name, seed in seeds.items()}
    active = active_tensors(statements, work.known, gradients, outputs)
    loops = sum(any(isinstance(inner, Loop) for inner in nested([statement])) for statement in statements)
    reverse = Reverse(work, active, masked_tensors(statements), math.inf if memory is None else memory / max(loops, 1))
    for name in sorted(outputs.keys() & active):
        reverse.adjoints.add(name, Term(outputs[name]))
    for name in gradients.keys() - uses_in(statements).changes:
        reverse.adjoints.gather_in(name, work.known[gradients[name]])
    forward, backward = reverse.joined(statements)
    forward = repeated(forward, needed(uses_in(backward)), work.known).statements if has_run else forward
    work.add(*forward, *backward)
    for name, gradient in gradients.items():
        reverse.adjoints.finish(name, work.known[gradient])
    _install(work, site)
    if reverse.reasons:
        work.graph.notes = {**work.graph.notes, **{_TAPE + name: reason for name, reason in reverse.reasons.items()}}


def tapes_of(graph: Graph) -> list[tuple[Tensor, str]]:
    """Each with the reason that it is kept."""
    tensors = (tensor for scope in graph.all(Nest) for tensor in scope.tensors.values())
    return [(tensor, graph.notes[_TAPE + tensor.name]) for tensor in tensors if _TAPE + tensor.name in graph.notes]


def push_forward(
    site: Graph | Region,
    seeds: Mapping[str, Scalar],
    tangents: Mapping[str, str],
    preserved: Collection[str] = (),
    may_assume: bool = False,
) -> None:
    """Forward mode. `seeds` has the tangent of each input, and `tangents` the tensor that takes each output's."""
    work = Workspace(site, may_assume)
    statements, names = _simplified(work, site, seeds, tangents, preserved)
    outputs = {names.get(name, name): tangent for name, tangent in tangents.items()}
    forward = Forward(work, active_tensors(statements, work.known, seeds, outputs))
    forward.declare(sorted(uses_in(statements).tensors.union(seeds, outputs)))
    for name, tensor in forward.tangents.items():
        if name in seeds or name not in work.tensors:
            work.fill(tensor, seeds.get(name, const(0, tensor.dtype)))
    forward.write(statements)
    for name, tangent in outputs.items():
        found = forward.tangents.get(name)
        work.fill(work.known[tangent], elements(found) if found else const(0, work.known[tangent].dtype))
    _install(work, site)


def _simplified(
    work: Workspace, site: Graph | Region, inputs: Collection[str], outputs: Collection[str], preserved: Collection[str]
) -> tuple[Sequence[Statement], dict[str, str]]:
    """The body in the forms that the modes know, and the names of the copies on which it works instead."""
    with work.aside() as statements:
        written = sorted(site.body.uses.changes.intersection(preserved))
        names = {name: work.copied(name, work.known[name]).name for name in written}
        work.add(*renamed(site.body.statements(), names))
    ends = [names.get(name, name) for name in outputs]
    with work.aside() as straight:
        without_jumps(work, prepared(work, statements, inputs, ends))
    return flattened(work, with_lexical_symbols(work, flattened(work, straight))), names


def _install(work: Workspace, site: Graph | Region) -> None:
    site.body = body_of(work.statements)
    for node in site.all(WithDerivative) + [node for node in site.all(StopGradient) if node.once]:
        call = call_of(node)
        Place(node).fill([Call(Copy(location=node.location), {port: call.memlets[port] for port in ("x", "out")})])
    used = site.body.uses.tensors | (site.interface if isinstance(site, Graph) else set())
    site.tensors = {name: tensor for name, tensor in work.tensors.items() if name in used}
    reconnect([site])
    clear_unset(work.graph)
    if work.has_lost_facts:
        check_unproved_accesses(site)
