"""What code generation hands to the runtime. `headers/runtime.h` is the C++ side of the same contract.

Every target gets one host function:

    extern "C" int sdflow_entry(void** tensors, int64_t* symbols, sdflow_runtime* rt);

It returns 0, a negative status of `runtime.h`, or n for `Module.failures[n - 1]`.
"""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from sdflow.errors import Location
from sdflow.ir import LibraryNode

HEADERS = Path(__file__).parent / "headers"
ENTRY = "sdflow_entry"


@dataclass(frozen=True)
class Kernel:
    """An `extern "C" __global__` function. Its blocks, shared memory and arguments are given at each launch."""

    name: str
    threads: int
    cluster: int = 1
    element_id: int = 0
    location: Location | None = None


@dataclass(frozen=True)
class Operand:
    """The fixed part of an external's operand. Its address, shape and strides come in an `sdflow_view`."""

    dtype: np.dtype[Any]
    on_device: bool = False


@dataclass(frozen=True)
class External:
    """A call of a library node's routine, on views of any strides.

    The operands are those of the node's `data_ports`, and then its `integers` if it has any. `failure` is the number
    by which a kernel reports the node's `FAILURE`.
    """

    node: LibraryNode
    operands: tuple[Operand, ...]
    failure: int = 0


OUT_OF_BOUNDS = "index {0} is out of bounds for an axis with size {1}"
"""The one message that takes the values given to `fail`. Any other is text, braces and all."""


@dataclass(frozen=True)
class Failure:
    """An error that the program may raise."""

    exception: str
    message: str
    location: Location | None = None


@dataclass(frozen=True)
class Module:
    """Generated code, and what the runtime must know to build and call it.

    `tensors` names the slots of the entry's first parameter: every argument and result, once each. The caller
    allocates results, except those in `resizable`, for which the entry stores a `Buffer::detach()`ed pointer.
    `symbols` names the slots of the second: the caller fills in those that the arguments bind, and the entry
    stores those that the shapes and strides of resizable results need.
    The `*_lines` give the id of the graph element behind each line of source, or 0.
    The host's source is worth compiling in `pieces` parts: see `toolchain.Compiler.compile`.
    """

    name: str
    host_source: str
    tensors: tuple[str, ...]
    symbols: tuple[str, ...]
    resizable: tuple[str, ...] = ()
    device_source: str = ""
    kernels: tuple[Kernel, ...] = ()
    externals: tuple[External, ...] = ()
    failures: tuple[Failure, ...] = ()
    host_lines: tuple[int, ...] = ()
    device_lines: tuple[int, ...] = ()
    pieces: int = 1
