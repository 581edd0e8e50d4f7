"""Library nodes that stay whole: copies, and the routines that the runtime provides."""

from __future__ import annotations

from collections.abc import Sequence

from sdflow.codegen import abi
from sdflow.codegen.cpp.place import Place
from sdflow.codegen.spelling import ctype
from sdflow.errors import Unsupported
from sdflow.ir import Call, Communication, Copy, LibraryNode, Operand, Storage, clone, library
from sdflow.ir.dtypes import INT64
from sdflow.symbolic import ONE, ZERO, Expr, at_least, maximum, product

_ROUTINES: dict[type[LibraryNode], abi.Routine] = {
    library.Copy: "copy",
    library.MatMul: "matmul",
    library.Cholesky: "cholesky",
    library.Solve: "solve",
    library.Inverse: "inverse",
    library.Sort: "sort",
    library.ArgSort: "argsort",
}
_DIRECTIONS = {(False, True): "SDFLOW_TO_DEVICE", (True, False): "SDFLOW_TO_HOST", (True, True): "SDFLOW_ON_DEVICE"}


def call_routine(at: Place, call: Call) -> None:
    node, by_port = call.node, call.operands()
    if isinstance(node, Communication):
        _communicate(at, node, [by_port[port] for port in node.data_ports])
        return
    operands = [by_port[port] for port in node.INPUTS + node.OUTPUTS]
    routine = _ROUTINES.get(type(node))
    strides = [steps for operand in operands if (steps := operand.tensor.strides_in(operand.subset)) is not None]
    if routine is None or len(strides) < len(operands):
        raise Unsupported(
            f"There is no routine for this {type(node).__name__}.", node.nearest_location, "Apply ExpandLibrary to it."
        )
    if isinstance(node, Copy) and all(map(_is_dense, operands, strides)):
        _copy_bytes(at, *operands)
        return
    described = tuple(abi.Operand(operand.dtype, _on_device(operand)) for operand in operands)
    axis = node.properties().get("axis", -1)
    at.context.externals.append(abi.External(routine, described, axis, node.id, node.location))
    views = ", ".join(_view(at, operand, steps) for operand, steps in zip(operands, strides, strict=True))
    function = "sdflow::call"
    if routine == "matmul" and _suits_host_blas(operands):
        at.context.headers.add("blas.h")
        function = f"sd::matmul<{ctype(operands[0].dtype)}>"
    at.attempt(f"{function}(rt, {len(at.context.externals) - 1}, {views})")


def _suits_host_blas(operands: Sequence[Operand]) -> bool:
    (dtype, rank), *others = {(operand.dtype, operand.ndim) for operand in operands}
    return not others and rank > 1 and dtype.char in "fdFD" and not any(map(_on_device, operands))


def _communicate(at: Place, node: Communication, operands: Sequence[Operand]) -> None:
    described, views = [abi.Operand(operand.dtype, _on_device(operand)) for operand in operands], []
    for operand in operands:
        strides = operand.tensor.strides_in(operand.subset)
        if strides is None:
            raise Unsupported(f"{operand.memlet} is no strided view, so it cannot be sent.", node.nearest_location)
        views.append(_view(at, operand, strides))
    if isinstance(node, library.AllToAll):
        corner = at.context.names.fresh("corner")
        at.out.line(f"int64_t {corner}[{len(node.corner)}];")
        for axis, index in enumerate(node.corner):
            at.out.line(f"{corner}[{axis}] = {at.printer.index(index)};")
        described.append(abi.Operand(INT64))
        views.append(f"sdflow::View<1>{{{corner}, {{{len(node.corner)}}}, {{1}}}}")
    at.context.externals.append(abi.External("communicate", tuple(described), -1, node.id, node.location, clone(node)))
    at.out.comment(type(node).__name__)
    at.attempt(f"sdflow::call(rt, {len(at.context.externals) - 1}, {', '.join(views)})")


def _on_device(operand: Operand) -> bool:
    return operand.tensor.storage == Storage.GPU_GLOBAL


def _is_dense(operand: Operand, strides: Sequence[Expr]) -> bool:
    shape = operand.shape
    return all(shape[axis] == 1 or stride == product(shape[axis + 1 :]) for axis, stride in enumerate(strides))


def _extents(at: Place, operand: Operand) -> list[Expr]:
    return [n if at.printer.facts.proves(at_least(n, 0)) else maximum(n, 0) for n in operand.shape]


def _start(at: Place, operand: Operand) -> str:
    return f"&{at.printer.element(operand[(ZERO,) * operand.ndim])}"


def _copy_bytes(at: Place, source: Operand, target: Operand) -> None:
    size = at.printer.index(product([ONE * source.dtype.itemsize, *_extents(at, source)]))
    arguments = f"{_start(at, target)}, {_start(at, source)}, {size}"
    if direction := _DIRECTIONS.get((_on_device(source), _on_device(target))):
        at.attempt(f"rt->copy(rt, {arguments}, {direction})")
    else:
        at.out.line(f"__builtin_memcpy({arguments});")


def _view(at: Place, operand: Operand, strides: Sequence[Expr]) -> str:
    shape, steps = (", ".join(str(at.printer.index(n)) for n in part) for part in (_extents(at, operand), strides))
    return f"sdflow::View<{operand.ndim}>{{{_start(at, operand)}, {{{shape}}}, {{{steps}}}}}"
