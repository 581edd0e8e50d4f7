"""Notice when PyTorch records a call. Nothing here imports it."""

from __future__ import annotations

import importlib.util
import sys
import weakref
from collections.abc import Callable, Iterable
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

from sdflow.frontend.arrays.arguments import members_in
from sdflow.runtime.calling.libraries import library_of

_DYNAMO = "torch._dynamo"


def is_recorded(values: Iterable[Any]) -> bool:
    """Whether autograd or a tracer follows any of these values, or of their members or parameters."""
    for value in values if "torch" in sys.modules else ():
        members, library = members_in(value), library_of(value)
        if isinstance(value, sys.modules["torch"].nn.Module):
            members = value.parameters()
        if is_recorded(members) if members is not None else library is not None and library.is_recorded(value):
            return True
    return False


def allow_in_graph(program: Callable[..., Any]) -> None:
    """Let `torch.compile` keep calls of a program in its graph, now or once it is imported, which takes a second."""
    if _DYNAMO in sys.modules:
        sys.modules[_DYNAMO].allow_in_graph(program)
        return
    _WAITING.programs.add(program)
    if _WAITING not in sys.meta_path:
        sys.meta_path.insert(0, _WAITING)


class _ImportHook:
    def __init__(self) -> None:
        self.programs: weakref.WeakSet[Callable[..., Any]] = weakref.WeakSet()

    def find_spec(self, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        if name != _DYNAMO:
            return None
        sys.meta_path.remove(self)
        spec = importlib.util.find_spec(name)
        if spec and spec.loader:
            execute = spec.loader.exec_module

            def execute_and_allow(module: ModuleType) -> None:
                execute(module)
                module.allow_in_graph(list(self.programs))

            spec.loader.exec_module = execute_and_allow  # type: ignore[method-assign]
        return spec


_WAITING = _ImportHook()
