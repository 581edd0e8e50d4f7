"""Callback: the node that calls Python."""

from __future__ import annotations

import secrets
from collections.abc import Callable, Mapping
from typing import Any, ClassVar
from weakref import WeakValueDictionary

from sdflow.errors import Unsupported
from sdflow.ir.dtypes import INT64
from sdflow.ir.library.effect import NEXT_TURN, TURN, Effect
from sdflow.ir.nodes import Operand
from sdflow.symbolic import Expr

KEY = "key"


class Functions(dict[str, Callable[..., None]]):
    """The functions of a graph's callbacks, by name. Each takes an array for every operand, and fills the outputs.

    A graph gets only the `key`, as an argument. So it holds no code, and a file cannot guess its way to any.
    """

    live: ClassVar[WeakValueDictionary[int, Functions]] = WeakValueDictionary()

    def __init__(self, functions: Mapping[str, Callable[..., None]] | None = None) -> None:
        super().__init__(functions or {})
        self.key = secrets.randbits(63)
        self.live[self.key] = self


class Callback(Effect):
    """Calls the Python function of this `name` among the `Functions` that `key` stands for."""

    name: str = ""
    inputs: int = 0
    outputs: int = 0

    @property
    def INPUTS(self) -> tuple[str, ...]:  # type: ignore[override]
        return KEY, *(f"x{at}" for at in range(self.inputs)), TURN

    @property
    def OUTPUTS(self) -> tuple[str, ...]:  # type: ignore[override]
        return *(f"y{at}" for at in range(self.outputs)), NEXT_TURN

    def heading(self) -> str:
        return f"{type(self).__name__}<{self.name}>"

    def shapes(self, operands: Mapping[str, Operand]) -> Mapping[str, tuple[Expr, ...]]:
        if operands[KEY].dtype != INT64:
            raise ValueError("the key must be an int64")
        return {KEY: (), TURN: (), NEXT_TURN: ()}

    def run(self, key: Any, *arrays: Any) -> None:
        functions = Functions.live.get(key.item())
        if functions is None or self.name not in functions:
            remedy = "Call the program that the graph came from, or give it functions with sdflow.bind_callbacks."
            raise Unsupported(f"No function is bound to the callback {self.name[:60]!r}.", self.location, remedy)
        functions[self.name](*arrays)
