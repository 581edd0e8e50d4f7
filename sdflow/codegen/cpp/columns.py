"""Short rows that are moved whole, and transposed in registers."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

from sdflow.codegen.cpp.vector_printing import Address, VectorPrinter
from sdflow.codegen.spelling import ctype
from sdflow.ir import Load, Nest
from sdflow.lowering.cpu.columns import TransposedRows
from sdflow.symbolic import Expr


@contextmanager
def transposing(printer: VectorPrinter) -> Iterator[VectorPrinter]:
    """Around the body of a vector map: read the rows before it, and write them after."""
    lanes, names, last_lines = printer.lanes, printer.context.names, []
    places: dict[tuple[Nest, Load], tuple[str, Expr]] = {}
    for rows in lanes.map.decided(TransposedRows):
        printer.context.headers.add("columns.h")
        address = Address(names[rows.tensor], rows.start, lanes.map.tensor(rows.tensor).dtype)
        variable, sizes = names.fresh(f"{rows.tensor} columns"), map(printer.index, (rows.pitch, rows.length))
        arguments = ", ".join(map(str, [f"&{address.code(printer)}", *sizes, *filter(None, [printer.active])]))
        printer.out.line(f"sd::Columns<{ctype(address.dtype)}, {lanes.width}, {rows.columns}> {variable};")
        if rows.is_written:
            last_lines.append(f"{variable}.write({arguments});")
        else:
            printer.out.line(f"{variable}.read({arguments});")
        places |= {place: (variable, column) for place, column in rows.places.items()}
    yield replace(printer, columns=places)
    for line in last_lines:
        printer.out.line(line)
