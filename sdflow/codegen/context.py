"""What the host walk and the kernel emitter share while they write one module."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field

from sdflow.codegen.abi import OUT_OF_BOUNDS, External, Failure, Kernel
from sdflow.codegen.names import Names
from sdflow.codegen.writer import Writer
from sdflow.errors import Location
from sdflow.ir import Binding, DType, Graph, Map, Tensor
from sdflow.lowering.tensors import is_variable


@dataclass
class ModuleContext:
    """`headers` are those that printed scalars need beyond scalar.h.

    `device` collects the kernels' text, and `functions` the host's outlined nests. `launchers` has, by its map, what
    writes another launch of a kernel.
    """

    graph: Graph
    names: Names = field(default_factory=Names)
    headers: set[str] = field(default_factory=set)
    instructions: set[tuple[DType, int]] = field(default_factory=set)
    """The types and widths of `wgmma` that the kernels' text has defined."""
    has_tile_kernels: bool = False
    device: Writer = field(default_factory=Writer)
    functions: Writer = field(default_factory=Writer)
    launchers: dict[Map, Callable[..., None]] = field(default_factory=dict)
    kernels: list[Kernel] = field(default_factory=list)
    externals: list[External] = field(default_factory=list)
    failures: list[Failure] = field(default_factory=list)

    def failure(self, exception: str, message: str, location: Location | None) -> int:
        """The number by which code reports this error."""
        failure = Failure(exception, message, location)
        if failure not in self.failures:
            self.failures.append(failure)
        return self.failures.index(failure) + 1

    def index_failure(self, binding: Binding) -> int:
        """The error of a checked index. Its values are the index and the limit."""
        return self.failure("IndexError", OUT_OF_BOUNDS, binding.location)

    def is_variable(self, tensor: Tensor) -> bool:
        return is_variable(tensor, self.graph)
