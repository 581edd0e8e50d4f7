"""How a library node names the code that runs it whole, in place of its expansion."""

from __future__ import annotations

import pkgutil
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class CRoutine:
    """A function that generated code calls without Python. `sdflow_function` in runtime.h is its type.

    function  its address, or else its name in `source`
    source    C++, which is compiled once for all programs
    context   the 64-bit words that its last parameter points to
    """

    function: int | str
    source: str = ""
    context: tuple[int, ...] = ()


def provided_by(name: str) -> Callable[..., Any]:
    """A method that is the function `module:name`. The module is imported only when the method is first called."""

    def method(node: object, *arguments: object) -> Any:
        return pkgutil.resolve_name(name)(node, *arguments)

    return method
