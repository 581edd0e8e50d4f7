"""A dataflow compiler for NumPy programs.

Each name is imported when it is first used, so that a script loads only the parts that it needs.
"""

import importlib
from typing import TYPE_CHECKING, Any

from sdflow.runtime.mpi import launcher as _launcher

if TYPE_CHECKING:
    from sdflow.analysis import validate
    from sdflow.api.callbacks import bind_callbacks
    from sdflow.api.check import check
    from sdflow.api.compile import Compiled, compile
    from sdflow.api.explain import explain
    from sdflow.api.export import export
    from sdflow.api.files import load, save
    from sdflow.api.gradients.custom import custom_jvp, stop_gradient
    from sdflow.api.gradients.functions import grad, jvp, value_and_grad, vjp
    from sdflow.api.index_program import IndexProgram, index_program
    from sdflow.api.profile import profile
    from sdflow.api.program import Program, program
    from sdflow.api.sweep import sweep
    from sdflow.api.tune import tune
    from sdflow.api.verify import verify
    from sdflow.errors import InvalidGraph, Mismatch, MissingDependency, Refusal, Refused, SdflowError, Unsupported
    from sdflow.files.pictures import draw
    from sdflow.frontend.python.effects.routing import callback
    from sdflow.frontend.python.public import (
        Combiner,
        bfloat16,
        bool_,
        complex64,
        complex128,
        distinct,
        float16,
        float32,
        float64,
        int8,
        int16,
        int32,
        int64,
        map,
        reduce,
        symbol,
        uint8,
        uint16,
        uint32,
        uint64,
    )
    from sdflow.gui import edit
    from sdflow.ir import Graph
    from sdflow.runtime.memory import release_memory
    from sdflow.runtime.mpi.array import DistributedArray
    from sdflow.runtime.sparse.kinds import ConversionNote
    from sdflow.runtime.sparse.tensor import SparseTensor, read_tensor, write_tensor

_HOMES = {
    "sdflow.api.callbacks": ("bind_callbacks",),
    "sdflow.frontend.python.effects.routing": ("callback",),
    "sdflow.api.check": ("check",),
    "sdflow.api.compile": ("Compiled", "compile"),
    "sdflow.analysis": ("validate",),
    "sdflow.api.explain": ("explain",),
    "sdflow.api.export": ("export",),
    "sdflow.api.verify": ("verify",),
    "sdflow.api.files": ("load", "save"),
    "sdflow.api.gradients.functions": ("grad", "value_and_grad", "vjp", "jvp"),
    "sdflow.api.gradients.custom": ("custom_jvp", "stop_gradient"),
    "sdflow.api.program": ("Program", "program"),
    "sdflow.api.index_program": ("IndexProgram", "index_program"),
    "sdflow.runtime.sparse.kinds": ("ConversionNote",),
    "sdflow.runtime.sparse.tensor": ("SparseTensor", "read_tensor", "write_tensor"),
    "sdflow.api.profile": ("profile",),
    "sdflow.api.sweep": ("sweep",),
    "sdflow.api.tune": ("tune",),
    "sdflow.runtime.memory": ("release_memory",),
    "sdflow.runtime.mpi.array": ("DistributedArray",),
    "sdflow.files.pictures": ("draw",),
    "sdflow.gui": ("edit",),
    "sdflow.errors": (
        "InvalidGraph",
        "Mismatch",
        "MissingDependency",
        "Refusal",
        "Refused",
        "SdflowError",
        "Unsupported",
    ),
    "sdflow.frontend.python.public": (
        *("Combiner", "distinct", "map", "reduce", "symbol"),
        *("bool_", "int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64"),
        *("float16", "bfloat16", "float32", "float64", "complex64", "complex128"),
    ),
    "sdflow.ir": ("Graph",),
}

_PACKAGES = ("ir", "symbolic", "transformations")

__all__ = [
    "Combiner",
    "Compiled",
    "ConversionNote",
    "DistributedArray",
    "Graph",
    "IndexProgram",
    "InvalidGraph",
    "Mismatch",
    "MissingDependency",
    "Program",
    "Refusal",
    "Refused",
    "SdflowError",
    "SparseTensor",
    "Unsupported",
    "bfloat16",
    "bind_callbacks",
    "bool_",
    "callback",
    "check",
    "compile",
    "complex64",
    "complex128",
    "custom_jvp",
    "distinct",
    "draw",
    "edit",
    "explain",
    "export",
    "float16",
    "float32",
    "float64",
    "grad",
    "index_program",
    "int8",
    "int16",
    "int32",
    "int64",
    "jvp",
    "load",
    "map",
    "profile",
    "program",
    "read_tensor",
    "reduce",
    "release_memory",
    "save",
    "stop_gradient",
    "sweep",
    "symbol",
    "tune",
    "uint8",
    "uint16",
    "uint32",
    "uint64",
    "validate",
    "value_and_grad",
    "verify",
    "vjp",
    "write_tensor",
]

if _launcher.is_launched():
    _launcher.join_job()


def __getattr__(name: str) -> Any:
    for home, names in _HOMES.items():
        if name in names:
            globals()[name] = getattr(importlib.import_module(home), name)
            return globals()[name]
    if name in _PACKAGES:
        return importlib.import_module(f"sdflow.{name}")
    if name == "__version__":
        return importlib.import_module("importlib.metadata").version("sdflow")
    raise AttributeError(f"module 'sdflow' has no attribute {name!r}")


def __dir__() -> list[str]:
    return list(__all__)
