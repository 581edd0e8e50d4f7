"""The state of the host walk at one point of the generated function."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Protocol

from sdflow.codegen.context import ModuleContext
from sdflow.codegen.printing import Printer
from sdflow.codegen.writer import Writer
from sdflow.ir import Nest, Node, Scalar


class Sink(Protocol):
    """Where the values of an update go."""

    def add(self, printer: Printer, value: Scalar) -> None: ...


@dataclass(frozen=True)
class HostCursor:
    """sinks    by tasklet, the updates that do not go straight to their tensors
    buffers  by owner and tensor, the memory that was declared outside the loops around it
    exits    by region, the label after it
    escape   in a parallel region, which cannot be left, the label at the end of the iteration
    """

    printer: Printer
    sinks: Mapping[Node, Sink] = field(default_factory=dict)
    buffers: Mapping[tuple[Nest, str], str] = field(default_factory=dict)
    exits: Mapping[str, str] = field(default_factory=dict)
    escape: str | None = None

    @property
    def out(self) -> Writer:
        return self.printer.out

    @property
    def context(self) -> ModuleContext:
        return self.printer.context

    def using(self, printer: Printer) -> HostCursor:
        return replace(self, printer=printer)

    def inside(self, scope: Nest) -> HostCursor:
        return self.using(self.printer.inside(scope))

    def failure(self, status: object, *values: object) -> str:
        """The statement that ends the run with an error."""
        note = f"sdflow::fail({', '.join(map(str, ('rt', status, *values)))})"
        return f"{{ {note}; goto {self.escape}; }}" if self.escape else f"return {note};"

    def attempt(self, call: str) -> None:
        """Write a call that returns a status."""
        self.out.line(
            f"if (int sdflow_status = {call}) {self.failure('sdflow_status')}"
            if self.escape
            else f"SDFLOW_TRY({call});"
        )
