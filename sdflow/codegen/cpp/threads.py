"""Parallel regions, with the threads' partial results."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace

from sdflow.codegen.cpp.cursor import HostCursor, Sink
from sdflow.codegen.cpp.loops import loop
from sdflow.codegen.cpp.sinks import Direct, InRuns, direct
from sdflow.codegen.cpp.vector_printing import Address, address_of
from sdflow.codegen.printing import Printer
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
    tests = [] if region.operations is None else [f"{at.printer.index(region.operations)} > {WORTHWHILE_OPERATIONS}"]
    for name, copy in copies:
        out.line(f"sd::Partials<{ctype(copy.tensor.dtype)}> {name}(rt);")
        at.attempt(f"{name}.allocate({', '.join([str(at.printer.index(product(copy.shape))), *tests])})")
    with ExitStack() as blocks:
        team = names.own("team")
        blocks.enter_context(out.block())
        out.line(f"sd::CpuTeam {team}({', '.join(['rt', *tests])});")
        out.line(f"#pragma omp parallel if ({team}.has_threads())")
        blocks.enter_context(out.block())
        if region.watches:
            blocks.callback(out.line, f"{team}.finish_watching();")
        share = names.own("share")
        if copies:
            head = f"for (sd::Share {share}{{{copies[0][0]}.shares}}; {share}.is_left(); {share}.advance())"
            blocks.enter_context(out.block(head))
        atomic = {node_of(update): replace(direct(at.printer, update), atomic=True) for update in region.atomic}
        sinks: dict[Node, Sink] = {**atomic}
        for name, copy in copies:
            mine, combiner = names.fresh(f"my {copy.tensor.name}"), combiner_of(copy.updates[0])
            identity = at.printer.scalar(identity_of(combiner))
            out.line(f"{ctype(combiner.dtype)}* __restrict {mine} = {name}.claim({share}, {identity});")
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
    if region.can_fail:
        out.line("SDFLOW_TRY(rt->fault.number);")
    for name, copy in copies:
        _combine(at, name, copy)


@contextmanager
def own_iterations(at: HostCursor, map_: Map, region: ParallelRegion) -> Iterator[Printer]:
    """The loops over the iterations that fall to a thread, or to a share."""
    printer, rank, in_chunks = at.printer, len(map_.params), region.sharing != "equal"
    with ExitStack() as blocks:
        if not region.copies:
            schedule = f"dynamic, sd::chunk_size({printer.index(map_.trips)})" if in_chunks else "static"
            at.out.line(f"#pragma omp for{f' collapse({rank})' * (rank > 1)} schedule({schedule}) nowait")
            for axis in map_.params:
                printer = blocks.enter_context(loop(printer, axis))
            yield printer
            return
        each, extents = at.context.names.own("each"), ", ".join(str(printer.index(a.length)) for a in map_.params)
        start = (
            f"sd::Iterations<{rank}> {each}({at.context.names.own('share')}, {{{extents}}}, {str(in_chunks).lower()})"
        )
        blocks.enter_context(at.out.block(f"for ({start}; {each}.left > 0; {each}.advance())"))
        for number, axis in enumerate(map_.params):
            position, values = f"{each}.at[{number}]", axis.range
            position += "" if values.step == 1 else f" * ({printer.index(values.step)})"
            position += "" if values.start == 0 else f" + ({printer.index(values.start)})"
            at.out.line(f"const int64_t {printer.symbol(axis.name)} = {position};")
        yield printer.assuming(*(bound for axis in map_.params for bound in axis.bounds))


def _address(base: str, copy: PrivateCopy, indices: Sequence[Expr]) -> Address:
    dense = Tensor(base, copy.tensor.dtype, copy.shape)
    return Address(base, dense.offset(tuple(indices[axis] for axis in copy.varying)), dense.dtype)


def _combine(at: HostCursor, name: str, copy: PrivateCopy) -> None:
    """Add the partial results to the target in the order of the shares, whichever finished first."""
    update, printer, share = copy.updates[0], at.printer, at.context.names.own("share")
    axes = {axis: Axis(f"element {axis}", Range.of(copy.tensor.shape[axis])) for axis in copy.varying}
    indices = tuple(axes[axis].index if axis in axes else index for axis, index in enumerate(update.target.indices))
    with ExitStack() as blocks:
        blocks.enter_context(at.out.block(f"for (int {share} = 0; {share} < {name}.shares; ++{share})"))
        for axis in axes.values():
            printer = blocks.enter_context(loop(printer, axis))
        # An update that never runs may name an element that does not exist.
        for bound in in_bounds(indices, copy.tensor.shape):
            if not printer.facts.proves(bound):
                blocks.enter_context(at.out.block(f"if ({printer.condition(bound)})"))
        whole = replace(update, target=Memlet.of(copy.tensor[indices], update.target.wcr))
        direct(printer, whole).add(printer, _address(f"{name}.of({share})", copy, indices).code(printer))
