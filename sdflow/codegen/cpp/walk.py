"""The walk over a graph's statements that writes the body of the host function."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Sequence
from contextlib import ExitStack
from dataclasses import replace

from sdflow.analysis import facts_at
from sdflow.analysis.tiles.kernel import TileKernel
from sdflow.codegen.cpp import memory
from sdflow.codegen.cpp.accumulators import accumulating, sink_of
from sdflow.codegen.cpp.calls import call_routine
from sdflow.codegen.cpp.columns import transposing
from sdflow.codegen.cpp.cursor import HostCursor
from sdflow.codegen.cpp.functions import call_function, function_of
from sdflow.codegen.cpp.loops import declare_cursors, derived_indices, loop
from sdflow.codegen.cpp.registers import each_register
from sdflow.codegen.cpp.sinks import assign
from sdflow.codegen.cpp.threads import in_threads, own_iterations
from sdflow.codegen.cpp.vector_printing import VectorPrinter, address_of
from sdflow.codegen.cuda import emit_kernel
from sdflow.codegen.printing import Printer
from sdflow.codegen.spelling import call, prefix
from sdflow.codegen.tiles.kernel import emit_tile_kernel
from sdflow.errors import Unsupported
from sdflow.ir import (
    Allocate,
    Assign,
    Axis,
    Binding,
    Block,
    Branch,
    Break,
    Call,
    Continue,
    Element,
    Exit,
    Loop,
    Map,
    Nest,
    Raise,
    Region,
    Schedule,
    Search,
    State,
    StateGraph,
    Statement,
    Swap,
    const,
    node_of,
)
from sdflow.lowering.cpu.accumulators import Accumulator, ShortVersion, SumBlocks
from sdflow.lowering.cpu.memory import Allocation
from sdflow.lowering.cpu.outlining import Outlined
from sdflow.lowering.cpu.prefetching import Prefetch
from sdflow.lowering.cpu.streaming import StoreFence, StreamingStore
from sdflow.lowering.cpu.tails import ClampedLoop
from sdflow.lowering.cpu.threads import ParallelRegion
from sdflow.lowering.cpu.vectors import Registers
from sdflow.lowering.gpu.grid import Grid
from sdflow.lowering.polling import Poll
from sdflow.lowering.repeats import Repeat
from sdflow.symbolic import Condition, Range, minimum, sym


def write_scope(at: HostCursor, scope: Nest) -> None:
    """A scope's tensors and body. `at` is already inside it."""
    _poll(at, scope)
    starting, ending = defaultdict(list), defaultdict(list)
    for allocation in scope.decided(Allocation):
        starting[allocation.first].append(allocation)
        ending[allocation.last].append(allocation)
    for allocation in starting[None]:
        memory.declare(at, scope, allocation)
    for position, statement in enumerate(scope.body.statements() if scope.body.structured else ()):
        for allocation in starting[position]:
            memory.declare(at, scope, allocation)
        _statement(at, statement)
        for allocation in ending[position]:
            memory.release(at, allocation)
    if not scope.body.structured:
        _state_machine(at, scope.body)


def _poll(at: HostCursor, element: Element) -> None:
    if element.decision(Poll):
        at.attempt("sdflow::poll(rt)")


def declare_symbols(at: HostCursor, names: Collection[str]) -> None:
    """Symbols that bindings assign. One that differs between lanes is an array."""
    lanes = at.printer.lanes if isinstance(at.printer, VectorPrinter) else None
    for name in sorted(names):
        spelled = at.printer.symbol(name)
        rest = f"[{lanes.width}]" if lanes and name in lanes.irregular else " = 0"
        at.out.line(f"int64_t {spelled}{rest};")


def _body(at: HostCursor, body: StateGraph) -> None:
    if not body.structured:
        _state_machine(at, body)
        return
    for statement in body.statements():
        _statement(at, statement)


def _statement(at: HostCursor, statement: Statement) -> None:
    if isinstance(statement, Binding):
        _bind(at, statement)
        return
    element = statement if isinstance(statement, Element) else statement.node
    with at.out.at(element.id if element else 0):
        match statement:
            case Assign():
                _assign(at, statement)
            case Call():
                call_routine(at, statement)
            case Map():
                _map(at, statement)
            case _:
                _block(at, statement)


def _block(at: HostCursor, block: Block) -> None:
    match block:
        case State():
            for step in block.steps():
                _statement(at, step)
        case Loop():
            _loop(at, block)
        case Branch():
            _branch(at, block)
        case Region():
            label = at.context.names.fresh(f"after {block.name}")
            with at.out.block():
                write_scope(replace(at.inside(block), exits={**at.exits, block.name: label}), block)
            at.out.line(f"{label}:;")
        case Break() | Continue():
            at.out.line("break;" if isinstance(block, Break) else "continue;")
        case Exit():
            at.out.line(f"goto {at.exits[block.region]};")
        case Raise():
            at.out.line(at.failure(at.context.failure(block.error, block.message, block.nearest_location)))
        case Allocate():
            memory.allocate(at, block)
        case Swap():
            memory.swap(at, block)
        case _:
            raise Unsupported(f"There is no code for a {type(block).__name__}.", block.nearest_location)


def _assign(at: HostCursor, step: Assign) -> None:
    printer, node = at.printer, node_of(step)
    for each in node.decided(Prefetch) if isinstance(printer, VectorPrinter) and printer.active is None else ():
        at.out.line(f"sd::prefetch(&{printer.element(each.element)}, {printer.index(each.ahead)});")
    if step.target.wcr:
        sink_of(at, step).add(printer, step.value)
    elif not isinstance(printer, VectorPrinter):
        assign(printer, printer.element(step.element), step.value)
    elif variable := printer.held(step.element):
        assign(printer, variable, step.value)
    else:
        streamed = node.decision(StreamingStore) is not None
        printer.store(address_of(printer, step.element), printer.vector(step.value), streamed=streamed)


def _bind(at: HostCursor, binding: Binding) -> None:
    with ExitStack() as blocks:
        printer = at.printer
        if isinstance(printer, VectorPrinter) and binding.name in printer.lanes.irregular:
            printer = blocks.enter_context(printer.each_lane())
        name = printer.symbol(binding.name)
        at.out.line(f"{name} = {printer.scalar(binding.value)};")
        if binding.limit is not None:
            limit = printer.index(binding.limit)
            failure = at.failure(at.context.index_failure(binding), name, limit)
            at.out.line(f"if (SD_UNLIKELY(!sd::wrap({name}, {limit}))) {failure}")


# ---- Control flow ----


def _source_comment(at: HostCursor, scope: Nest) -> None:
    outer = scope.enclosing(Nest)
    if scope.location and not (outer and outer.location and outer.location.line == scope.location.line):
        at.out.comment(f"{scope.location}: {scope.location.text.strip()}".rstrip(": "))


def _branch(at: HostCursor, branch: Branch) -> None:
    test = at.printer.scalar(branch.condition)
    if test.is_vector and isinstance(at.printer, VectorPrinter):
        test = call("SD_UNLIKELY", test.dtype, call("sd::any", test.dtype, at.printer.masked(test, const(False))))
    with at.out.block(f"if ({test})"):
        _body(at, branch.then)
    if not branch.otherwise.structured or branch.otherwise.statements():
        with at.out.block("else"):
            _body(at, branch.otherwise)


def _loop(at: HostCursor, node: Loop) -> None:
    _source_comment(at, node)
    if node.axis is None:
        with at.out.block("while (true)"):
            if node.condition is not None:
                at.out.line(f"if ({prefix('!', at.printer.scalar(node.condition))}) break;")
            write_scope(at.inside(node), node)
        return
    with ExitStack() as blocks:
        values = node.axis.range
        if changed := sorted(values.symbols & node.body.uses.assigned):
            blocks.enter_context(at.out.block())
            copies = {name: f"{name} at start of {node.id}" for name in changed}
            for name, copy in copies.items():
                at.out.line(f"const int64_t {at.printer.symbol(copy)} = {at.printer.symbol(name)};")
            values = values.substitute({name: sym(copy) for name, copy in copies.items()})
        blocks.enter_context(loop(at.printer, Axis(node.axis.name, values)))
        write_scope(at.inside(node), node)


def _state_machine(at: HostCursor, body: StateGraph) -> None:
    """Blocks that branch or cycle freely become labels and jumps."""
    labels = {block: at.context.names.fresh(block.label or "state") for block in body.blocks}
    end = at.context.names.fresh("end")
    for block in body.blocks:
        with at.out.block(f"{labels[block]}:"):
            _poll(at, body)
            _statement(at, block)
            for transition in body.transitions_from(block):
                condition = transition.condition
                with at.out.block("" if condition is None else f"if ({at.printer.scalar(condition)})"):
                    for binding in transition.assignments:
                        _bind(at, binding)
                    at.out.line(f"goto {labels[transition.target]};")
            at.out.line(f"goto {end};")
    at.out.line(f"{end}:;")


# ---- Maps ----


def _map(at: HostCursor, map_: Map) -> None:
    at = at.using(replace(at.printer, facts=facts_at(map_)))
    _source_comment(at, map_)
    repeat, outlined = map_.decision(Repeat), map_.decision(Outlined)
    if repeat and repeat.original in at.context.launchers:
        at.context.launchers[repeat.original](at.printer, map_)
    elif grid := map_.decision(Grid):
        emit_kernel(grid, at.printer)
    elif kernel := map_.decision(TileKernel):
        emit_tile_kernel(kernel, at.printer)
    elif repeat or outlined:
        if outlined:
            with function_of(at, map_, outlined) as inside:
                _nest(inside, map_)
        call_function(at, map_, repeat)
    else:
        _nest(at, map_)


def _nest(at: HostCursor, map_: Map) -> None:
    if map_.schedule == Schedule.MPI_RANK:
        raise Unsupported("Maps over MPI ranks have no code here.", map_.nearest_location, "Give it another schedule.")
    with ExitStack() as blocks:
        if any(isinstance(derivation, Search) for derivation in map_.derived):
            blocks.enter_context(at.out.block())
        if region := map_.decision(ParallelRegion):
            at = blocks.enter_context(in_threads(at, region))
        if map_.decision(StoreFence):
            blocks.callback(at.out.line, "sd::finish_streams();")
        at = memory.declare_reused_buffers(at, map_)
        declare_cursors(at.printer, map_)
        if short := map_.decision(ShortVersion):
            test = f"if (SD_LIKELY({at.printer.condition(short.condition)}))"
            with at.out.block(test), accumulating(at, short.accumulators) as inside:
                _plain_loops(inside, map_, None)
            blocks.enter_context(at.out.block("else"))
        at = blocks.enter_context(accumulating(at, map_.decided(Accumulator)))
        if registers := map_.decision(Registers):
            _vector_loops(at, registers)
        elif region:
            _shared_loops(at, map_, region)
        else:
            _plain_loops(at, map_, map_.decision(SumBlocks))


def _nested_loops(blocks: ExitStack, printer: Printer, axes: Sequence[Axis], hint: str = "") -> Printer:
    for axis in axes:
        printer = blocks.enter_context(loop(printer, axis, hint))
    return printer


def _plain_loops(at: HostCursor, map_: Map, sums: SumBlocks | None) -> None:
    clamped = map_.decision(ClampedLoop)
    axes = (*map_.params[:-1], clamped.axis) if clamped else map_.params
    with ExitStack() as blocks:
        if not axes:
            blocks.enter_context(at.out.block())
        hint = "SD_UNROLL " * (map_.schedule == Schedule.UNROLLED)
        at = at.using(_nested_loops(blocks, at.printer, axes[:-1] if sums else axes, hint))
        if sums:
            name, values = axes[-1].name, axes[-1].range
            block = Axis(f"{name} block", replace(values, step=values.step * sums.trips))
            at = at.using(blocks.enter_context(loop(at.printer, block)))
            at = blocks.enter_context(accumulating(at, sums.accumulators))
            inside = Range(block.index, minimum(block.index + block.range.step, values.stop), values.step)
            at = at.using(blocks.enter_context(loop(at.printer, Axis(name, inside))))
        _iteration(at, map_, clamped.settled if clamped else ())


def _shared_loops(at: HostCursor, map_: Map, region: ParallelRegion) -> None:
    with ExitStack() as blocks:
        at = at.using(blocks.enter_context(own_iterations(at, map_, region)))
        if region.can_fail:
            blocks.callback(at.out.line, f"{at.escape}:;")
            blocks.enter_context(at.out.block())
        _iteration(at, map_, ())


def _vector_loops(at: HostCursor, registers: Registers) -> None:
    lanes = registers.lanes
    with ExitStack() as blocks:
        for register in each_register(_nested_loops(blocks, at.printer, lanes.map.params[:-1]), registers):
            _iteration(at.using(register), lanes.map, [guard for guard, _ in lanes.limits + lanes.skips])


def _iteration(at: HostCursor, map_: Map, settled: Collection[Condition]) -> None:
    header = replace(at.printer, scope=map_)
    with derived_indices(header, map_, settled) as header:
        declare_symbols(at, {binding.name for binding in map_.bindings} | map_.body.uses.assigned)
        for binding in map_.bindings:
            _bind(at.using(header), binding)
        at = at.inside(map_)
        if isinstance(at.printer, VectorPrinter) and at.printer.lanes.map is map_:
            with transposing(at.printer) as printer:
                write_scope(at.using(printer), map_)
        else:
            write_scope(at, map_)
