"""A dataflow compiler for NumPy programs.

Each name is imported when it is first used, so that a script loads only the parts that it needs.
"""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from sdflow.analysis import validate
    from sdflow.api.compile import Compiled, compile
    from sdflow.api.explain import explain
    from sdflow.api.files import load, save
    from sdflow.api.profile import profile
    from sdflow.api.program import Program, program
    from sdflow.api.tune import tune
    from sdflow.api.verify import verify
    from sdflow.errors import SdflowError
    from sdflow.ir import Graph
    from sdflow.runtime.memory import release_memory

_HOMES = {
    "sdflow.api.compile": ("Compiled", "compile"),
    "sdflow.analysis": ("validate",),
    "sdflow.api.explain": ("explain",),
    "sdflow.api.verify": ("verify",),
    "sdflow.api.files": ("load", "save"),
    "sdflow.api.program": ("Program", "program"),
    "sdflow.api.profile": ("profile",),
    "sdflow.api.tune": ("tune",),
    "sdflow.runtime.memory": ("release_memory",),
    "sdflow.errors": ("SdflowError",),
    "sdflow.ir": ("Graph",),
}

__all__ = [
    "Compiled",
    "Graph",
    "Program",
    "SdflowError",
    "compile",
    "explain",
    "load",
    "profile",
    "program",
    "release_memory",
    "save",
    "tune",
    "validate",
    "verify",
]


def __getattr__(name: str) -> Any:
    for home, names in _HOMES.items():
        if name in names:
            globals()[name] = getattr(importlib.import_module(home), name)
            return globals()[name]
    raise AttributeError(f"module 'sdflow' has no attribute {name!r}")


def __dir__() -> list[str]:
    return list(__all__)
