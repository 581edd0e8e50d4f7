"""CUDA kernels and their launches. `analysis.gpu` decides what a kernel does; this package writes it down."""

from __future__ import annotations

from sdflow.analysis.gpu.layout import layout
from sdflow.codegen.context import Context
from sdflow.codegen.cuda.cursor import Cursor
from sdflow.codegen.cuda.function import Function
from sdflow.codegen.cuda.statements import write_body
from sdflow.codegen.printing import Printer
from sdflow.codegen.writer import Source
from sdflow.ir import Map

__all__ = ["device_source", "emit_kernel"]


def emit_kernel(kernel: Map, host: Printer) -> None:
    """Add the kernel of an outermost GPU map to the module, and write its launch where `host` stands."""
    with host.context.device.at(kernel.id):
        function = Function(layout(kernel), host)
        with function.definition():
            write_body(Cursor.at_start(function), [function.layout.kernel])
    function.launch()


def device_source(context: Context, settings: list[str]) -> Source:
    """The text of all the module's kernels."""
    headers = ("kernel.h", *sorted(context.headers & {"complex.h", "elementary.h"}))
    includes = [f"{line}\n" for line in settings] + [f'#include "{header}"\n' for header in headers]
    kernels = context.device.render()
    elements = {line + len(includes): element for line, element in kernels.elements.items()}
    return Source("".join(includes) + kernels.text, elements)
