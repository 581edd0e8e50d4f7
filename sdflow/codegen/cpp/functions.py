"""Nests that are functions of their own, and their calls."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

from sdflow.analysis.kernel_names import kernel_names
from sdflow.codegen.context import ModuleContext
from sdflow.codegen.cpp.cursor import HostCursor
from sdflow.codegen.spelling import ctype
from sdflow.codegen.writer import Writer
from sdflow.ir import Map
from sdflow.lowering.cpu.outlining import Outlined, Pieces
from sdflow.lowering.repeats import Repeat


@contextmanager
def in_piece(context: ModuleContext, out: Writer, number: int) -> Iterator[None]:
    """Each run of the compiler takes its share of a large program's functions."""
    is_shared_out = context.graph.decision(Pieces) is not None
    if is_shared_out:
        out.line(f"#if !defined(SDFLOW_PIECES) || {number} % SDFLOW_PIECES == SDFLOW_PIECE")
    yield
    if is_shared_out:
        out.line("#endif")


@contextmanager
def function_of(at: HostCursor, map_: Map, outlined: Outlined) -> Iterator[HostCursor]:
    context, out = at.context, at.context.functions
    parameters = ["sdflow_runtime* rt", *(f"int64_t {context.names[symbol]}" for symbol in outlined.symbols)]
    for tensor in map(map_.tensor, outlined.tensors):
        by_value = context.is_variable(tensor) and tensor.name not in map_.uses.changes
        passing = "" if by_value else "& __restrict" if context.is_variable(tensor) else "* __restrict"
        parameters.append(f"{ctype(tensor.dtype)}{passing} {context.names[tensor.name]}")
    head = f"__attribute__((noinline)) int {_name(context, map_)}({', '.join(parameters)})"
    out.line()
    if context.graph.decision(Pieces):
        out.line(f"{head};")
    with out.at(map_.id), in_piece(context, out, outlined.number), out.block(head):
        yield HostCursor(replace(at.printer, out=out))
        out.line("return SDFLOW_OK;")


def call_function(at: HostCursor, map_: Map, repeat: Repeat | None) -> None:
    original = repeat.original if repeat else map_
    (outlined,) = original.decided(Outlined)
    tensors = (at.printer.argument(name, repeat) for name in outlined.tensors)
    at.attempt(
        f"{_name(at.context, original)}({', '.join(['rt', *map(at.printer.symbol, outlined.symbols), *tensors])})"
    )


def _name(context: ModuleContext, map_: Map) -> str:
    return context.names.own(f"{context.graph.name} {kernel_names(context.graph)[map_.id]} nest")
