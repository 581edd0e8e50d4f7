"""Maps over CPU threads: the parallel region, and partial results or atomics for the updates that collide."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace

from sdflow.analysis import Method, collides, enclosing_maps, lowering
from sdflow.analysis.widths import copies_pay
from sdflow.codegen.cpp.accumulators import direct
from sdflow.codegen.cpp.cursor import HostCursor, Sink
from sdflow.codegen.cpp.lanes import lanes_of
from sdflow.codegen.cpp.loops import loop
from sdflow.codegen.cpp.memory import needs_buffer
from sdflow.codegen.cpp.sinks import Direct, Run, identity_of
from sdflow.codegen.cpp.updates import can_defer, combiner_of, tasklet_of, updates_in
from sdflow.codegen.cpp.vector_printing import Address
from sdflow.codegen.spelling import Code, ctype
from sdflow.ir import (
    Assign,
    Axis,
    Branch,
    Element,
    LibraryNode,
    Loop,
    Map,
    Memlet,
    Nest,
    Raise,
    Tensor,
    Transition,
    assignments_in,
    declared_names,
)
from sdflow.symbolic import Expr, Range, in_bounds, product, total

# Waking the threads takes about as long as this many simple operations.
_WORTHWHILE_OPERATIONS = 12_000


@dataclass(frozen=True)
class _Partials:
    """Each thread's copy of the part of a tensor that some updates reach. It has the dimensions `varying`."""

    name: str
    updates: tuple[Assign, ...]
    tensor: Tensor
    varying: tuple[int, ...]

    def address(self, base: str, indices: Sequence[Expr]) -> Address:
        dense = Tensor(base, self.tensor.dtype, tuple(self.tensor.shape[axis] for axis in self.varying))
        return Address(base, dense.offset(tuple(indices[axis] for axis in self.varying)), dense.dtype)

    @property
    def size(self) -> Expr:
        return product(self.tensor.shape[axis] for axis in self.varying)


def can_fail(at: HostCursor, map_: Map) -> bool:
    bindings = [binding for inner in map_.all(Map) for binding in inner.bindings]
    bindings += [binding for transition in map_.all(Transition) for binding in transition.assignments]
    return (
        any(isinstance(element, Raise | LibraryNode) for element in map_.walk())
        or any(binding.limit is not None for binding in bindings)
        or any(needs_buffer(at, scope, tensor) for scope in map_.all(Nest) for tensor in scope.tensors.values())
    )


@contextmanager
def parallel_region(at: HostCursor, map_: Map) -> Iterator[tuple[HostCursor, str]]:
    """Yields the place inside the region, and the pragma that shares the map's iterations out."""
    out, names = at.out, at.context.names
    at.context.headers.add("threads.h")
    colliding = [update for update in updates_in(map_) if collides(update, map_)]
    partials = list(_partials(at, map_, colliding))
    for each in partials:
        out.line(f"sd::Partials<{ctype(each.tensor.dtype)}> {each.name}(rt);")
        at.attempt(f"{each.name}.allocate({at.printer.index(each.size)})")
    work = _operations(map_)
    if work is None or work.is_constant:
        out.line("#pragma omp parallel")
    else:
        out.line(f"#pragma omp parallel if ({at.printer.index(work)} > {_WORTHWHILE_OPERATIONS})")
    with out.block():
        sinks: dict[Element, Sink] = {tasklet_of(u): replace(direct(at.printer, u), atomic=True) for u in colliding}
        for each in partials:
            mine, combiner = names.fresh(f"my {each.tensor.name}"), combiner_of(each.updates[0])
            identity = at.printer.scalar(identity_of(combiner))
            out.line(f"{ctype(combiner.dtype)}* __restrict {mine} = {each.name}.claim({identity});")
            sinks |= {tasklet_of(u): Direct(each.address(mine, u.target.indices), combiner) for u in each.updates}
        runs = {tasklet_of(u): run for u in colliding if (run := _run(at, u, sinks[tasklet_of(u)], map_))}
        for tasklet, run in runs.items():
            run.declare(at.printer)
            sinks[tasklet] = run
        inside = replace(at, sinks=sinks, buffers={}, escape=names.fresh("failed"))
        yield inside, _sharing(at, map_, repeatable=bool(partials))
        for run in runs.values():
            run.finish(at.printer)
    if can_fail(at, map_):
        out.line("SDFLOW_TRY(rt->fault.number);")
    for each in partials:
        _combine(at, each)


def _run(at: HostCursor, update: Assign, sink: Sink, map_: Map) -> Run | None:
    """For an atomic update at a sorted index, unless an inner loop moves its target at every step."""
    if not (isinstance(sink, Direct) and sink.atomic and isinstance(sink.target, Address) and can_defer(update, map_)):
        return None
    around = enclosing_maps(tasklet_of(update))
    stepping = update.element.symbols.intersection(axis.name for axis in around[0].params)
    if lowering(update).method != Method.SEGMENTED or stepping or any(map(lanes_of, around)):
        return None
    total = Code(at.context.names.fresh(f"{update.target.name} run"), sink.combiner.dtype)
    return Run(sink, sink.target, total, f"{total} at")


def _partials(at: HostCursor, map_: Map, colliding: Sequence[Assign]) -> Iterator[_Partials]:
    changing = declared_names(map_)
    for name in dict.fromkeys(update.target.name for update in colliding):
        updates, tensor = tuple(update for update in colliding if update.target.name == name), map_.tensor(name)
        columns = zip(*(update.target.indices for update in updates), strict=True)
        varying = tuple(
            axis for axis, column in enumerate(columns) if len(set(column)) > 1 or column[0].symbols & changing
        )
        partials = _Partials("", updates, tensor, varying)
        regular = all(lowering(update).method == Method.THREAD_PARTIALS for update in updates)
        if all(can_defer(update, map_) for update in updates) and (regular or copies_pay(partials.size, map_)):
            yield replace(partials, name=at.context.names.fresh(f"{name} partials"))


def _combine(at: HostCursor, partials: _Partials) -> None:
    """Add the threads' partial results to the target in the order of the threads, whichever finished first."""
    update, printer, thread = partials.updates[0], at.printer, at.context.names.own("thread")
    axes = {axis: Axis(f"element {axis}", Range.of(partials.tensor.shape[axis])) for axis in partials.varying}
    indices = tuple(axes[axis].index if axis in axes else index for axis, index in enumerate(update.target.indices))
    with ExitStack() as blocks:
        blocks.enter_context(at.out.block(f"for (int {thread} = 0; {thread} < {partials.name}.threads; ++{thread})"))
        for axis in axes.values():
            printer = blocks.enter_context(loop(printer, axis))
        # An update that never runs may name an element that does not exist.
        for bound in in_bounds(indices, partials.tensor.shape):
            if not printer.facts.proves(bound):
                blocks.enter_context(at.out.block(f"if ({printer.condition(bound)})"))
        whole = replace(update, target=Memlet.of(partials.tensor[indices], update.target.wcr))
        direct(printer, whole).add(printer, partials.address(f"{partials.name}.of({thread})", indices).code(printer))


def _sharing(at: HostCursor, map_: Map, *, repeatable: bool) -> str:
    """Equal shares, unless iterations differ in cost. Partial results need the same shares in every run."""
    collapse = f" collapse({len(map_.params)})" if len(map_.params) > 1 else ""
    if not _is_uneven(map_):
        return f"#pragma omp for{collapse} schedule(static) nowait"
    kind = "static" if repeatable else "dynamic"
    return f"#pragma omp for{collapse} schedule({kind}, sd::helping({at.printer.index(map_.trips)})) nowait"


def _is_uneven(map_: Map) -> bool:
    changing = declared_names(map_)
    axes = [axis for inner in map_.all(Map) for axis in inner.params]
    axes += [loop.axis for loop in map_.all(Loop) if loop.axis]
    open_ended = any(loop.axis is None or loop.all(Branch) for loop in map_.all(Loop))
    return open_ended or any(axis.length.symbols & changing for axis in axes)


def _operations(map_: Map) -> Expr | None:
    """Roughly how much work a run of the map is, where that is known before it starts."""
    if _is_uneven(map_) or map_.all(LibraryNode):
        return None
    terms = []
    for step in assignments_in(map_):
        scopes = [scope for scope in tasklet_of(step).ancestors() if scope is map_ or map_ in scope.ancestors()]
        trips = [scope.axis.length for scope in scopes if isinstance(scope, Loop) and scope.axis]
        for scope in scopes:
            if isinstance(scope, Map):
                trips.append(scope.trips // lanes.width + 1 if (lanes := lanes_of(scope)) else scope.trips)
        terms.append(product(trips) * sum(1 for _ in step.value.walk()))
    return total(terms)
