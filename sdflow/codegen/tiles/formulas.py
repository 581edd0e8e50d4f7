"""A formula, as a loop over the elements of the tile that a thread holds."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace

from sdflow.analysis.tiles.formulas import Formula
from sdflow.analysis.tiles.kernel import TileKernel
from sdflow.analysis.tiles.legality import columns_of
from sdflow.analysis.tiles.memory import wide_store
from sdflow.codegen.cuda.combiners import Branchless
from sdflow.codegen.spelling import Code, call, ctype
from sdflow.ir import Axis, Cast, Const, DType, Load, Op, Scalar, Storage
from sdflow.ir.dtypes import FLOAT32, is_half
from sdflow.symbolic import ZERO, Expr, minimum


@dataclass(frozen=True)
class TilePrinter(Branchless):
    """`slots` has the position of the current element in a thread's part of a tile, by the tile's rank."""

    kernel: TileKernel | None = None
    slots: Mapping[int, str] = field(default_factory=dict)
    inside_bounds: Mapping[str, Expr] = field(default_factory=dict)
    """Indices of the padding are moved onto the last element, so that loads stay inside their arrays."""

    def own(self, hint: str) -> str:
        return self.context.names.own(hint)

    def define(self, kind: str, symbol: str, value: Callable[[], object]) -> None:
        name = self.context.names[symbol]
        self.out.define(name, lambda: f"const {kind} {name} = {value()};")

    def node(self, node: Scalar, operands: Sequence[Code]) -> Code:
        if isinstance(node, Cast) and is_half(node.dtype) and node.operand.dtype == FLOAT32:
            return call(f"sd::to_half<{ctype(node.dtype)}>", node.dtype, *operands)
        match node:
            case Op(name="divide", args=(_, Const(value=by))) if node.dtype == FLOAT32 and _is_awkward_divisor(by):
                return call("sd::divide_by_constant", FLOAT32, *operands)
        return super().node(node, operands)

    def element(self, element: Load) -> Code:
        assert self.kernel is not None
        name = self.context.names[element.tensor]
        if element.tensor in self.kernel.tensors:
            return Code(f"{name}[{self.slots[len(element.indices)]}]", element.dtype)
        tensor = self.scope.tensor(element.tensor)
        if tensor.storage != Storage.GPU_GLOBAL:
            return Code(name, element.dtype)
        offset = tensor.offset(element.indices).substitute(self.inside_bounds)
        return Code(f"{name}[{self.index(offset)}]", element.dtype)


def _is_awkward_divisor(value: float) -> bool:
    """The compiler multiplies instead of dividing by a power of two."""
    return 2**-20 < abs(value) < 2**20 and abs(math.frexp(value)[0]) != 0.5


def fragments_type(dtype: DType, name: str, count: int, *, paired: bool) -> str:
    return (
        f"sd::Halves<{ctype(dtype)}, {count}> {name}"
        if paired and is_half(dtype)
        else f"{ctype(dtype)} {name}[{count}]"
    )


class FormulaWriter:
    def __init__(self, printer: TilePrinter, kernel: TileKernel, formula: Formula) -> None:
        self.printer, self.kernel, self.formula, self.out = printer, kernel, formula, printer.out
        self.columns = columns_of(kernel, formula) if len(formula.axes) == 2 else 0
        self.count = kernel.slabs * (self.columns // 2 or 2)
        self.sides: dict[Axis, int] = dict(zip(formula.axes, (kernel.rows, self.columns), strict=False))
        self.layout = printer.own("fragments")

    def write(self) -> None:
        formula, is_tile = self.formula, self.formula.name in self.kernel.tensors
        with self.out.block():
            if formula.reduced:
                self._reduce()
            elif is_tile:
                value = formula.wcr.combined(formula.target, formula.value) if formula.wcr else formula.value
                self._fill(self.printer.context.names[formula.name], value)
            elif self.columns and (pitch := wide_store(formula, self.kernel.map)) is not None:
                self._store_wide(pitch)
            else:
                self._store()

    @contextmanager
    def _each(self) -> Iterator[TilePrinter]:
        at, layout = self.printer.own("at"), self.layout
        self.out.line("#pragma unroll")
        with self.out.block(f"for (int {at} = 0; {at} < {self.count}; {at}++)"):
            row, *column = self.formula.axes
            row_slot = f"{layout}.row_slot<{self.columns}>({at})" if column else at
            self.printer.define("int", row.name, lambda: f"{layout}.row({row_slot})")
            for axis in column:
                self.printer.define("int", axis.name, lambda: f"{layout}.column<{self.columns}>({at})")
            inside = {axis.name: minimum(axis.index, axis.length - 1) for axis in self.sides if self._is_cut(axis)}
            yield replace(self.printer, slots={1: row_slot, 2: at}, inside_bounds=inside)

    def _is_cut(self, axis: Axis) -> bool:
        return bool(axis.length != self.sides[axis])

    def _is_inside(self, axis: Axis) -> str:
        return f"{self.printer.symbol(axis.name)} < int({self.printer.index(axis.length)})"

    def _versions(self, *, masks: bool) -> Iterator[bool]:
        """Whether to keep the padding of the columns out. Only the last tile pays for that."""
        column = self.formula.axes[-1]
        if not masks or not self._is_cut(column):
            yield False
            return
        if not column.length.is_constant:
            with self.out.block(f"if ({self.printer.index(column.length)} == {self.columns})"):
                yield False
        with self.out.block("" if column.length.is_constant else "else"):
            yield True

    def _fill(self, name: str, value: Scalar) -> None:
        """Halves are rounded in pairs. The padding of a left operand is zero, since its product sums over it."""
        is_paired = bool(self.columns) and is_half(value.dtype)
        target = self.printer.own("wide") if is_paired else name
        if is_paired:
            self.out.line(f"float {target}[{self.count}];")
            value = (
                value.operand if isinstance(value, Cast) and value.operand.dtype == FLOAT32 else value.astype(FLOAT32)
            )
        for inside in self._versions(masks=self.formula.name in self.kernel.left_operands):
            with self._each() as printer:
                code = printer.scalar(value)
                masked = f"{self._is_inside(self.formula.axes[-1])} ? ({code}) : 0" if inside else code
                self.out.line(f"{target}[{printer.slots[2]}] = {masked};")
        if is_paired:
            self.out.line(f"{name}.round({target});")

    def _reduce(self) -> None:
        """Each lane reduces its own columns, and then the four lanes of a row combine their totals."""
        formula, combiner, printer = self.formula, self.formula.wcr, self.printer
        assert combiner is not None and combiner.identity is not None
        totals, slot, rows = printer.own("totals"), printer.own("slot"), 2 * self.kernel.slabs
        total, start = Code(f"{totals}[{slot}]", combiner.dtype), printer.scalar(combiner.identity)
        self.out.line(f"{ctype(combiner.dtype)} {totals}[] = {{{', '.join([str(start)] * rows)}}};")
        for inside in self._versions(masks=True):
            with self._each() as each:
                own = Code(f"{totals}[{each.slots[1]}]", combiner.dtype)
                update = f"{own} = {each.scalar(combiner.combined(own, formula.value))};"
                self.out.line(f"if ({self._is_inside(formula.axes[-1])}) {update}" if inside else update)
        self.out.line("#pragma unroll")
        with self.out.block(f"for (int {slot} = 0; {slot} < {rows}; {slot}++)"):
            printer = replace(printer, slots={1: slot})
            for bit in (1, 2):
                other = printer.named(Code(f"sd::from_quad({total}, {bit})", combiner.dtype))
                self.out.line(f"{total} = {printer.scalar(combiner.combined(total, other))};")
            self.out.line(
                f"{printer.element(formula.target)} = {printer.scalar(combiner.combined(formula.target, total))};"
            )

    def _store_wide(self, pitch: Expr) -> None:
        formula, printer, values = self.formula, self.printer, self.printer.own("values")
        self.out.line(f"{fragments_type(formula.target.dtype, values, self.count, paired=True)};")
        self._fill(values, formula.value)
        corner = formula.target.substitute({axis.name: ZERO for axis in formula.axes})
        extents = ", ".join(str(printer.index(extent)) for extent in (pitch, *(axis.length for axis in formula.axes)))
        self.out.line(f"sd::store_tile<{self.columns}>({self.layout}, {values}, &{printer.scalar(corner)}, {extents});")

    def _store(self) -> None:
        tests = [self._is_inside(axis) for axis in self.sides if self._is_cut(axis)]
        tests += [] if self.columns else [f"{self.layout}.leads_row()"]
        with self._each() as printer, self.out.block(f"if ({' && '.join(tests)})" if tests else ""):
            printer = replace(printer, inside_bounds={})
            self.out.line(f"{printer.element(self.formula.target)} = {printer.scalar(self.formula.value)};")
