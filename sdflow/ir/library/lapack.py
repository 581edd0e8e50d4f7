"""Lapack: a function of `numpy.linalg` or `scipy.linalg`, called as it is."""

from __future__ import annotations

import importlib
import json
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from sdflow.ir.nodes import LibraryNode, Operand
from sdflow.symbolic import ONE, Expr, total

_NAMES = {
    "numpy.linalg": "cond eig eigh eigvals eigvalsh lstsq matrix_rank pinv qr svd svdvals",
    "scipy.linalg": (
        "cho_factor cho_solve cholesky det eigh eigvalsh expm inv lu lu_factor lu_solve pinv qr solve"
        " solve_banded svd svdvals"
    ),
}
FUNCTIONS = frozenset(f"{module}.{name}" for module, names in _NAMES.items() for name in names.split())
"""Nothing else can be named, so a graph from a file runs no other code."""

PORT = "port"
_OPERATIONS_PER_CUBE = 10


def outputs_in(result: Any) -> Iterator[Any]:
    """The arrays and numbers of a function's result. Flags only repeat its options."""
    if isinstance(result, tuple | list):
        yield from (output for member in result for output in outputs_in(member))
    elif not isinstance(result, bool):
        yield result


class Lapack(LibraryNode):
    """`y0, y1, ... = function(*arguments, **keywords)`.

    `call` is the JSON of `[arguments, keywords]`, in which `{"port": 0}` stands for the array at `x0`.
    """

    function: str = "numpy.linalg.eigvalsh"
    call: str = '[[{"port": 0}], {}]'
    inputs: int = 1
    outputs: int = 1

    @property
    def INPUTS(self) -> tuple[str, ...]:  # type: ignore[override]
        return tuple(f"x{at}" for at in range(self.inputs))

    @property
    def OUTPUTS(self) -> tuple[str, ...]:  # type: ignore[override]
        return tuple(f"y{at}" for at in range(self.outputs))

    def heading(self) -> str:
        return self.function

    def shapes(self, operands: Mapping[str, Operand]) -> Mapping[str, tuple[Expr, ...]]:
        """They are the function's own affair, and `run` checks them."""
        self._callable()
        return {}

    def operations(self, operands: Mapping[str, Operand]) -> Expr:
        matrices = (operands[port] for port in self.INPUTS)
        return total(_OPERATIONS_PER_CUBE * x.subset.size * (x.shape[-1] if x.ndim > 1 else ONE) for x in matrices)

    def _callable(self) -> Callable[..., Any]:
        if self.function not in FUNCTIONS:
            raise ValueError(f"the function must be one of {', '.join(sorted(FUNCTIONS))}")
        module, _, name = self.function.rpartition(".")
        function: Callable[..., Any] = getattr(importlib.import_module(module), name)
        return function

    def result(self, inputs: Sequence[Any]) -> Any:
        """What the function returns, but with nothing in it whose type or shape the values decide."""
        arguments, keywords = json.loads(self.call, object_hook=lambda x: inputs[x[PORT]][()] if PORT in x else x)
        result = self._callable()(*arguments, **{k: x for k, x in keywords.items() if not k.startswith("overwrite")})
        if self.function == "numpy.linalg.lstsq":
            return result[0], *result[2:]  # without the residuals
        if self.function == "numpy.linalg.eig":
            return type(result)(*(x.astype(np.result_type(x, 1j)) for x in result))
        return result.astype(np.result_type(result, 1j)) if self.function == "numpy.linalg.eigvals" else result

    def run(self, *arrays: Any) -> None:
        found = list(outputs_in(self.result(arrays[: self.inputs])))
        if [np.shape(x) for x in found] != [out.shape for out in arrays[self.inputs :]]:
            raise ValueError(f"{self.function} gives results of other shapes than the graph has room for.")
        for out, values in zip(arrays[self.inputs :], found, strict=True):
            out[...] = values
