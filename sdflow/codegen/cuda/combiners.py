"""Combiners as the structs that the reductions of kernel.h take."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from sdflow.analysis.gpu.collisions import has_atomic
from sdflow.codegen.printing import Printer
from sdflow.codegen.spelling import Code, call, ctype, infix
from sdflow.codegen.writer import Writer
from sdflow.ir import Combiner, DType, Op, Scalar
from sdflow.ir.dtypes import BOOL, fields_of

_LOGIC = {"logical_and": "&", "bitwise_and": "&", "logical_or": "|", "bitwise_or": "|"}


@dataclass(frozen=True)
class Branchless(Printer):
    """`&&` and `||` would become jumps, at which the threads of a warp part."""

    def node(self, node: Scalar, operands: Sequence[Code]) -> Code:
        if isinstance(node, Op) and node.name in _LOGIC and operands[0].dtype == BOOL:
            return call("bool", BOOL, infix(operands[0], _LOGIC[node.name], operands[1], BOOL))
        return super().node(node, operands)


class Combiners:
    """Defines each of a kernel's combiners when it is first named."""

    def __init__(self, printer: Printer, out: Writer) -> None:
        self._printer = Branchless(printer.context, out, printer.scope, printer.facts)
        self._names: dict[Combiner, str] = {}

    def __getitem__(self, combiner: Combiner) -> str:
        if combiner not in self._names:
            self._names[combiner] = self._printer.context.names.fresh(combiner.name.title().replace("_", ""))
            self._define(self._names[combiner], combiner)
        return self._names[combiner]

    def _define(self, name: str, combiner: Combiner) -> None:
        printer, out, dtype = self._printer, self._printer.out, combiner.dtype
        assert combiner.identity is not None
        same = " && ".join(f"sd::same_bits(a{path}, b{path})" for path in _members(dtype))
        out.line()
        with out.block(f"struct {name} : sd::Combiner<{name}, {ctype(dtype)}>", ";"):
            with out.block("static SD_DEVICE Value identity()"):
                out.line(f"return {printer.scalar(combiner.identity)};")
            with out.block("static SD_DEVICE Value combine(Value a, Value b)"):
                out.line(f"return {printer.scalar(combiner.combined(Code('a', dtype), Code('b', dtype)))};")
            out.line(f"static SD_DEVICE bool same(Value a, Value b) {{ return {same}; }}")
            if has_atomic(combiner):
                out.line(f"static SD_DEVICE void atomic(Value* a, Value b) {{ sd::atomic_{combiner.operator}(a, b); }}")


def _members(dtype: DType) -> Iterator[str]:
    """The way to each number in a value. Padding between them holds anything."""
    if not fields_of(dtype):
        yield ""
    for position, member in enumerate(fields_of(dtype)):
        yield from (f".f{position}{path}" for path in _members(member))
