"""CUDA kernels and their launches. They are printed as `lowering.gpu` has decided."""

from __future__ import annotations

from sdflow.codegen.context import ModuleContext
from sdflow.codegen.cuda.cursor import KernelCursor
from sdflow.codegen.cuda.function import KernelFunction
from sdflow.codegen.cuda.statements import write_body
from sdflow.codegen.printing import Printer
from sdflow.codegen.writer import SourceText
from sdflow.lowering.gpu.grid import Grid

__all__ = ["device_source", "emit_kernel"]


def emit_kernel(grid: Grid, host: Printer) -> None:
    """Add the kernel of an outermost GPU map to the module, and write its launch where `host` stands."""
    with host.context.device.at(grid.analysis.kernel.map.id):
        function = KernelFunction(grid, host)
        with function.definition():
            write_body(KernelCursor.at_start(function), [function.analysis.kernel])
    function.launch(host, function.analysis.kernel.map)
    host.context.launchers[function.analysis.kernel.map] = function.launch


def device_source(context: ModuleContext, settings: list[str]) -> SourceText:
    """The text of all the module's kernels."""
    headers = (
        "tiles.h" if context.has_tile_kernels else "kernel.h",
        *sorted(context.headers & {"complex.h", "elementary.h"}),
    )
    includes = [f"{line}\n" for line in settings] + [f'#include "{header}"\n' for header in headers]
    kernels = context.device.render()
    elements = {line + len(includes): element for line, element in kernels.elements.items()}
    return SourceText("".join(includes) + kernels.text, elements)
