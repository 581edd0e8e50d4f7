"""Functions that are made from others, such as gradients, and that say themselves how they are traced."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from sdflow.frontend.arrays.values import Value
from sdflow.frontend.python.calls import signature_of, unbound
from sdflow.frontend.python.tracer import Tracer


@dataclass(frozen=True)
class Wrapper:
    """It has the name of its function, and by default its parameters."""

    function: Callable[..., Any]

    def __sdflow_trace__(self, t: Tracer, arguments: Sequence[Value], keywords: Mapping[str, Value]) -> Value:
        raise NotImplementedError

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        raise NotImplementedError

    @property
    def __signature__(self) -> inspect.Signature:
        return signature_of(self.function)

    @property
    def __name__(self) -> str:
        return str(getattr(innermost(self), "__name__", "function"))


def innermost(function: Callable[..., Any]) -> Callable[..., Any]:
    """The function behind all programs, methods, partials and wrappers."""
    function = unbound(function).func if callable(function) else function  # a closure that is being traced is not
    return innermost(function.function) if isinstance(function, Wrapper) else function
