"""Library nodes that stay whole: copies, and the routines that the runtime provides."""

from __future__ import annotations

from collections.abc import Sequence

from sdflow.codegen import abi
from sdflow.codegen.cpp.cursor import HostCursor
from sdflow.codegen.spelling import ctype
from sdflow.errors import Unsupported
from sdflow.ir import Call, Copy, Operand, Storage, clone
from sdflow.ir.dtypes import INT64
from sdflow.ir.library import Pick
from sdflow.ir.library.draw import DISTRIBUTIONS, Draw
from sdflow.lowering.cpu.memory import Allocation
from sdflow.symbolic import ONE, ZERO, Expr, at_least, maximum, minimum, product

_DIRECTIONS = {(False, True): "SDFLOW_TO_DEVICE", (True, False): "SDFLOW_TO_HOST", (True, True): "SDFLOW_ON_DEVICE"}


def call_routine(at: HostCursor, call: Call) -> None:
    node, by_port = call.node, call.operands()
    operands = [by_port[port] for port in node.data_ports]
    if isinstance(node, Pick) and node.has_routine(by_port, on_gpu=False):
        _pick(at, node, operands[:-1], operands[-1])
        return
    strides = [steps for operand in operands if (steps := operand.tensor.strides_in(operand.subset)) is not None]
    has_none = node.run is None and not (node.run_on_gpu is not None and any(map(_on_device, operands)))
    if has_none or len(strides) < len(operands):
        cause = "its class has none" if has_none else "an operand is no strided view"
        remedy = "Apply ExpandLibrary to it." if node.has_expansion(by_port) else "Copy the operand first."
        raise Unsupported(
            f"There is no routine for this {type(node).__name__}: {cause}.", node.nearest_location, remedy
        )
    if isinstance(node, Copy) and all(map(_is_dense, operands, strides)):
        _copy_bytes(at, _start(at, operands[0]), *operands)
        return
    at.out.comment(type(node).__name__)
    described = [abi.Operand(operand.dtype, _on_device(operand)) for operand in operands]
    views = [_view(at, operand, steps) for operand, steps in zip(operands, strides, strict=True)]
    if node.integers:
        described.append(abi.Operand(INT64))
        views.append(_integers(at, node.integers))
    failure = at.context.failure(*node.FAILURE, node.location) if node.FAILURE else 0
    at.context.externals.append(abi.External(clone(node), tuple(described), failure))
    number, arguments = len(at.context.externals) - 1, ", ".join(views)
    attempt = f"sdflow::call(rt, {number}, {arguments})"
    if isinstance(node, Draw) and node.distribution in DISTRIBUTIONS:
        at.context.headers.add("routines/cpu/draws.h")
        drawn = f"sd::drawn<sd::draws::{node.distribution}>(rt->routines[{number}].context, {arguments})"
        attempt = f"__builtin_expect({drawn}, 1) ? SDFLOW_OK : {attempt}"
    at.attempt(attempt)


def _pick(at: HostCursor, node: Pick, sources: Sequence[Operand], out: Operand) -> None:
    kind, table = ctype(out.dtype), at.context.names.fresh(f"{out.tensor.name} choices")
    owner, chosen = node.owner_of(out.tensor.name), f"{table}[{at.printer.index(_clamped(at, node))}]"
    assert owner is not None
    with at.out.block():
        at.out.line(f"const {kind}* const {table}[] = {{{', '.join(_start(at, source) for source in sources)}}};")
        if any(each.is_borrowed and each.tensor.name == out.tensor.name for each in owner.decided(Allocation)):
            at.out.line(f"{at.context.names[out.tensor.name]} = const_cast<{kind}*>({chosen});")
        else:
            _copy_bytes(at, chosen, sources[0], out)


def _clamped(at: HostCursor, node: Pick) -> Expr:
    return at.printer.facts.simplify(minimum(maximum(node.position, 0), node.count - 1))


def _integers(at: HostCursor, values: Sequence[Expr]) -> str:
    name = at.context.names.fresh("integers")
    at.out.line(f"int64_t {name}[{len(values)}];")
    for position, value in enumerate(values):
        at.out.line(f"{name}[{position}] = {at.printer.index(value)};")
    return f"sdflow::View<1>{{{name}, {{{len(values)}}}, {{1}}}}"


def _on_device(operand: Operand) -> bool:
    return operand.tensor.storage == Storage.GPU_GLOBAL


def _is_dense(operand: Operand, strides: Sequence[Expr]) -> bool:
    shape = operand.shape
    return all(shape[axis] == 1 or stride == product(shape[axis + 1 :]) for axis, stride in enumerate(strides))


def _extents(at: HostCursor, operand: Operand) -> list[Expr]:
    return [n if at.printer.facts.proves(at_least(n, 0)) else maximum(n, 0) for n in operand.shape]


def _start(at: HostCursor, operand: Operand) -> str:
    return f"&{at.printer.element(operand[(ZERO,) * operand.ndim])}"


def _copy_bytes(at: HostCursor, address: str, source: Operand, target: Operand) -> None:
    size = at.printer.index(product([ONE * source.dtype.itemsize, *_extents(at, source)]))
    arguments = f"{_start(at, target)}, {address}, {size}"
    if direction := _DIRECTIONS.get((_on_device(source), _on_device(target))):
        at.attempt(f"rt->copy(rt, {arguments}, {direction})")
    else:
        at.out.line(f"__builtin_memcpy({arguments});")


def _view(at: HostCursor, operand: Operand, strides: Sequence[Expr]) -> str:
    shape, steps = (", ".join(str(at.printer.index(n)) for n in part) for part in (_extents(at, operand), strides))
    return f"sdflow::View<{operand.ndim}>{{{_start(at, operand)}, {{{shape}}}, {{{steps}}}}}"
