"""The start of an iteration: its parameters, derived indices, guards, bindings and tensors."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import reduce

import numpy as np

from sdflow.analysis.gpu.parts import Part
from sdflow.analysis.gpu.storage import TensorSlice
from sdflow.codegen.cuda.cursor import KernelCursor, TensorVariable, Variable
from sdflow.codegen.cuda.intervals import ANY, IndexInterval
from sdflow.codegen.spelling import ctype
from sdflow.ir import Axis, Binding, Fuse, Index, Map, Nest, Search, Split, Storage
from sdflow.lowering.gpu.placement import of_slice
from sdflow.lowering.gpu.tails import TailGuards
from sdflow.lowering.indices import guards
from sdflow.symbolic import Expr, equal, product, sym


def unravel(position: Expr, lengths: Sequence[Expr | int]) -> list[Expr]:
    """The coordinates of a position, the last one fastest. The first is not wrapped."""
    quotients = [position // product(lengths[at + 1 :]) for at in range(len(lengths))]
    return [quotient % lengths[at] if at else quotient for at, quotient in enumerate(quotients)]


def in_scope(here: KernelCursor, part: Part) -> KernelCursor:
    assert isinstance(part.statement, Nest)
    return replace(here, scope=part.statement)


def values_in(here: KernelCursor, axis: Axis) -> IndexInterval:
    start, stop = here.interval(axis.range.start), here.interval(axis.range.stop)
    return IndexInterval(stop.low + 1, start.high) if axis.range.descends else IndexInterval(start.low, stop.high - 1)


def define_axis(here: KernelCursor, axis: Axis, value: Expr) -> KernelCursor:
    """Declares an index whose value is known to lie in its range."""
    return here.define(axis.name, value, values_in(here, axis)).assuming(*axis.bounds)


def at_position(here: KernelCursor, part: Part, position: Expr) -> KernelCursor:
    """Declares the parameters of the iteration with this number."""
    for axis, coordinate in zip(part.params, unravel(position, part.lengths), strict=True):
        here = define_axis(here, axis, axis.range.at(coordinate))
    return here


@contextmanager
def in_order(here: KernelCursor, part: Part, pragma: str = "") -> Iterator[KernelCursor]:
    """A loop for each parameter of a map."""
    with ExitStack() as loops:
        for axis in part.params:
            values = axis.range
            here = loops.enter_context(here.counting(axis.name, values.start, values.stop, values.step, pragma))
        if not part.params:
            loops.enter_context(here.out.block())
        yield here


@contextmanager
def deriving(here: KernelCursor, part: Part, *, guarded: bool = True, searching: bool = True) -> Iterator[KernelCursor]:
    """Declares a map's derived indices, and skips what follows if one is out of range."""
    (tails,) = part.map.decided(TailGuards)
    tested = tails.tested if guarded else ()
    with ExitStack() as blocks:
        for derivation in part.map.derived:
            if isinstance(derivation, Search):
                here = blocks.enter_context(search(here, part, derivation)) if searching else here
            elif guarded and derivation in tails.covered:
                here = here.define(derivation.axes[0].name, derivation.values[0])
            else:
                here = derive(
                    blocks.enter_context(here.when(*(g for g in guards(derivation) if g in tested))), derivation
                )
        yield in_scope(here, part)


def derive(here: KernelCursor, derivation: Split | Fuse) -> KernelCursor:
    for axis, value in zip(derivation.axes, derivation.values, strict=True):
        here = define_axis(here, axis, value)
        if isinstance(derivation, Split):
            here = here.assuming(equal(axis.index, value))
    return here


@contextmanager
def search(here: KernelCursor, part: Part, derivation: Search) -> Iterator[KernelCursor]:
    """A thread starts from the segment that it found last, unless the offsets may have changed since."""
    offsets, axis = here.places[derivation.offsets], derivation.axis
    numbers = part.tensor(derivation.offsets).layout[0], axis.range.start, axis.range.stop, sym(derivation.source)
    if not _is_used(part.map, axis.name):
        with here.out.block(f"if (sd::in_a_segment({offsets.name}, {', '.join(str(here.index(n)) for n in numbers)}))"):
            yield here
        return
    found = here.interval(axis.range.start).hull(here.interval(axis.range.stop))
    fixed = part.owner(derivation.offsets) is None and derivation.offsets not in here.analysis.kernel.uses.changes
    segment, name = here.fresh(f"segment_{axis.name}"), here.context.names[axis.name]
    (here.function.prologue if fixed else here.out).line(
        f"sd::Segment<{found.ctype}, {ctype(offsets.placement.dtype)}> {segment};"
    )
    with here.out.block(f"if ({segment}.find({offsets.name}, {', '.join(str(here.index(n)) for n in numbers)}))"):
        here.out.line(f"const {found.ctype} {name} = {segment}.number;")
        yield here.knowing(axis.name, Variable(name, found)).assuming(*axis.bounds)


def _is_used(node: Map, name: str) -> bool:
    parts = (*node.derived, *node.bindings, *node.tensors.values(), node.body.uses)
    return any(name in part.symbols for part in parts)


def enter(here: KernelCursor, part: Part) -> KernelCursor:
    """What follows a scope's indices: its bindings, and then its tensors."""
    here = in_scope(here, part)
    if isinstance(part.statement, Map):
        for binding in part.statement.bindings:
            here = _declare(here, binding.name, [binding])
            bind(here, binding)
        later: dict[str, list[Binding]] = {}
        for binding in _bindings_below(part):
            later.setdefault(binding.name, []).append(binding)
        for name, bindings in later.items():
            if name not in part.statement.indices:
                here = _declare(here, name, bindings)
    slices = here.analysis.ownership.slices
    used = (tensor.name for tensor in part.tensors if tensor.name in part.scope.body.uses.tensors)
    return here.placing({name: _place(here, part, slices[part, name]) for name in used})


# ---- Bindings ----


def _bindings_below(part: Part) -> Iterator[Binding]:
    for child in part.children:
        if isinstance(child.statement, Binding):
            yield child.statement
        elif not isinstance(child.statement, Map):
            yield from _bindings_below(child)


def _declare(here: KernelCursor, name: str, bindings: list[Binding]) -> KernelCursor:
    values = reduce(IndexInterval.hull, (_values(here, binding, name) for binding in bindings))
    here.out.line(f"{values.ctype} {here.context.names[name]};")
    return here.knowing(name, Variable(here.context.names[name], values))


def _values(here: KernelCursor, binding: Binding, name: str) -> IndexInterval:
    def known(value: Expr) -> IndexInterval:
        unbound = (value.symbols & here.analysis.kernel.names) - here.variables.keys()
        return ANY if unbound or name in value.symbols else here.interval(value)

    value = binding.value
    if binding.limit is not None:
        return IndexInterval(0, max(known(binding.limit).high - 1, 0))
    if isinstance(value, Index):
        return known(value.value)
    limits = np.iinfo(np.uint8 if value.dtype.kind == "b" else value.dtype)
    values = IndexInterval(limits.min, limits.max) if limits.max < 2**63 else ANY
    for load in value.loads if value.loads == [value] else ():
        if allowed := here.scope.tensor(load.tensor).facts.within if here.scope.owner_of(load.tensor) else None:
            values = values.meet(known(allowed.start).hull(known(allowed.stop)))
    return values


@contextmanager
def peeking(here: KernelCursor, bindings: Sequence[Binding]) -> Iterator[KernelCursor]:
    """Gives bindings their values ahead of time. An index out of bounds is left to be reported later."""
    with ExitStack() as blocks:
        blocks.enter_context(here.out.block())
        for binding in bindings:
            here = _declare(here, binding.name, [binding])
            value, in_bounds = _checked(here, binding)
            if in_bounds:
                blocks.enter_context(here.out.block(f"if ({in_bounds})"))
            here.out.line(f"{here.symbol(binding.name)} = {value};")
        yield here


def bind(here: KernelCursor, binding: Binding) -> None:
    value, in_bounds = _checked(here, binding)
    if binding.limit is not None:
        with here.out.block(f"if (!{in_bounds})"):
            here.fail(here.context.index_failure(binding), value, here.index(binding.limit))
    here.out.line(f"{here.symbol(binding.name)} = {value};")


def _checked(here: KernelCursor, binding: Binding) -> tuple[str, str]:
    """A binding's value and, for an index, the test that must first wrap it into its range."""
    value = here.scalar(binding.value)
    if binding.limit is None:
        return str(value), ""
    index = here.fresh("index")
    here.out.line(f"{'uint64_t' if value.dtype == np.uint64 else 'int64_t'} {index} = {value};")
    return index, f"sd::wrap({index}, int64_t({here.index(binding.limit)}))"


# ---- Tensors ----


def _place(here: KernelCursor, owner: Part, piece: TensorSlice) -> TensorVariable:
    tensor, pitch = piece.tensor, here.analysis.pitch(owner, piece.tensor.name)
    name, kind = here.context.names[tensor.name], ctype(tensor.dtype)
    variable = TensorVariable(name, of_slice(piece))
    if piece.in_registers:
        here.out.line(f"{kind} {name}{f'[{piece.size}]' if tensor.ndim else ''};")
        return variable
    if tensor.storage == Storage.GPU_SHARED:
        start = here.analysis.shared[owner, tensor.name][0] + here.team.ordinal * pitch * tensor.dtype.itemsize
        address = f"sd::shared_at<{kind}>({here.index(start)})"
    else:
        number, count = _slice_number(here, owner, piece)
        address = f"{here.function.buffer(f'all_{name}', tensor.dtype, count * pitch)} + ({here.index(number * pitch)})"
    here.out.line(f"{kind}* const {name} = {address};")
    return variable


def _slice_number(here: KernelCursor, owner: Part, piece: TensorSlice) -> tuple[Expr, Expr]:
    """Which slice in global scratch is this one, and of how many."""
    teams, function = here.analysis.teams, here.function
    a_block = here.analysis.scratch_slices(owner, piece.tensor.name) or 1
    if piece.tensor.storage != Storage.GPU_GLOBAL:
        return here.block_in_launch * a_block + here.thread, function.grid.blocks_a_launch * a_block
    sharing = teams.blocks_of(teams.replicator(owner) or owner)
    if sharing == 1 or sharing == teams.cluster:
        block, blocks = here.block_in_launch, function.grid.blocks_a_launch
    else:
        block, blocks = here.block, teams.blocks
    return block // sharing * a_block + here.team.ordinal, blocks // sharing * a_block
