"""Parallel regions, with the threads' partial results."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace

from sdflow.codegen.cpp.cursor import HostCursor, Sink
from sdflow.codegen.cpp.loops import loop
from sdflow.codegen.cpp.sinks import Direct, InRuns, direct
from sdflow.codegen.cpp.vector_printing import Address, address_of
from sdflow.codegen.spelling import Code, ctype
from sdflow.ir import Axis, Map, Memlet, Node, Tensor, node_of
from sdflow.lowering.cpu.targets import combiner_of, identity_of
from sdflow.lowering.cpu.threads import WORTHWHILE_OPERATIONS, ParallelRegion, PrivateCopy
from sdflow.symbolic import Expr, Range, in_bounds, product


@contextmanager
def in_threads(at: HostCursor, region: ParallelRegion) -> Iterator[HostCursor]:
    out, names = at.out, at.context.names
    at.context.headers.add("threads.h")
    copies = [(names.fresh(f"{copy.tensor.name} partials"), copy) for copy in region.copies]
    for name, copy in copies:
        out.line(f"sd::Partials<{ctype(copy.tensor.dtype)}> {name}(rt);")
        at.attempt(f"{name}.allocate({at.printer.index(product(copy.shape))})")
    finished = names.fresh("finished") if region.watches else None
    if finished:
        out.line(f"int {finished} = 0;")
    tests = [] if region.operations is None else [f"{at.printer.index(region.operations)} > {WORTHWHILE_OPERATIONS}"]
    tests += ["sd::has_room(rt)"] * region.is_optional
    out.line(f"#pragma omp parallel if ({' && '.join(tests)})" if tests else "#pragma omp parallel")
    with out.block():
        atomic = {node_of(update): replace(direct(at.printer, update), atomic=True) for update in region.atomic}
        sinks: dict[Node, Sink] = {**atomic}
        for name, copy in copies:
            mine, combiner = names.fresh(f"my {copy.tensor.name}"), combiner_of(copy.updates[0])
            identity = at.printer.scalar(identity_of(combiner))
            out.line(f"{ctype(combiner.dtype)}* __restrict {mine} = {name}.claim({identity});")
            sinks |= {node_of(u): Direct(_address(mine, copy, u.target.indices), combiner) for u in copy.updates}
        runs = []
        for update in region.in_runs:
            total = Code(names.fresh(f"{update.target.name} run"), update.value.dtype)
            runs.append(InRuns(atomic[node_of(update)], address_of(at.printer, update.element), total, f"{total} at"))
            runs[-1].declare(at.printer)
            sinks[node_of(update)] = runs[-1]
        yield replace(at, sinks=sinks, buffers={}, escape=names.fresh("failed"))
        for run in runs:
            run.finish(at.printer)
        if finished:
            out.line(f"sd::finish_watching(rt, {finished});")
    if region.can_fail:
        out.line("SDFLOW_TRY(rt->fault.number);")
    for name, copy in copies:
        _combine(at, name, copy)


def sharing_pragma(at: HostCursor, map_: Map, region: ParallelRegion) -> str:
    collapse = f" collapse({len(map_.params)})" if len(map_.params) > 1 else ""
    schedule = "dynamic" if region.sharing == "dynamic" else "static"
    chunk = "" if region.sharing == "equal" else f", sd::chunk_size({at.printer.index(map_.trips)})"
    return f"#pragma omp for{collapse} schedule({schedule}{chunk}) nowait"


def _address(base: str, copy: PrivateCopy, indices: Sequence[Expr]) -> Address:
    dense = Tensor(base, copy.tensor.dtype, copy.shape)
    return Address(base, dense.offset(tuple(indices[axis] for axis in copy.varying)), dense.dtype)


def _combine(at: HostCursor, name: str, copy: PrivateCopy) -> None:
    """Add the threads' partial results to the target in the order of the threads, whichever finished first."""
    update, printer, thread = copy.updates[0], at.printer, at.context.names.own("thread")
    axes = {axis: Axis(f"element {axis}", Range.of(copy.tensor.shape[axis])) for axis in copy.varying}
    indices = tuple(axes[axis].index if axis in axes else index for axis, index in enumerate(update.target.indices))
    with ExitStack() as blocks:
        blocks.enter_context(at.out.block(f"for (int {thread} = 0; {thread} < {name}.threads; ++{thread})"))
        for axis in axes.values():
            printer = blocks.enter_context(loop(printer, axis))
        # An update that never runs may name an element that does not exist.
        for bound in in_bounds(indices, copy.tensor.shape):
            if not printer.facts.proves(bound):
                blocks.enter_context(at.out.block(f"if ({printer.condition(bound)})"))
        whole = replace(update, target=Memlet.of(copy.tensor[indices], update.target.wcr))
        direct(printer, whole).add(printer, _address(f"{name}.of({thread})", copy, indices).code(printer))
