"""Lapack: a function of `numpy.linalg` or `scipy.linalg`, called as it is."""

from __future__ import annotations

import importlib
import inspect
import json
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from sdflow.ir.library.matrix_calculus import RULES, Problem, as_matrix, write
from sdflow.ir.nodes import LibraryNode, Operand
from sdflow.symbolic import ONE, Expr, total

if TYPE_CHECKING:
    from sdflow.ir.builder import Builder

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
_FLAGS = ("lower", "eigvals_only", "full_matrices", "compute_uv")
"""The options that a derivative has to know beforehand."""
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

    def has_derivative(self, operands: Mapping[str, Operand]) -> bool:
        rule, parameters = RULES.get(self.function.rpartition(".")[2]), inspect.signature(self._callable()).parameters
        inputs, outputs = ([operands[port] for port in ports] for ports in (self._matrices(operands), self.OUTPUTS))
        given = (name for name, value in self._options(operands).items() if value != parameters[name].default)
        unknown = (
            name for name in given if name not in ("a", "x") and not name.startswith(("overwrite", "check_finite"))
        )
        is_regular = len({x.dtype for x in inputs}) == 1 and (len(inputs) == 1 or all(x.ndim <= 2 for x in inputs))
        is_regular &= not any(isinstance(self._options(operands).get(name), Operand) for name in _FLAGS)
        return rule is not None and is_regular and rule.fits(outputs) and set(unknown) <= set(rule.known)

    def tangent(self, build: Builder, operands: Mapping[str, Operand], tangents: Mapping[str, Operand]) -> None:
        def factorise(name: str, models: Sequence[Operand], **options: Any) -> list[Operand]:
            node = Lapack(f"numpy.linalg.{name}", json.dumps([[{PORT: 0}], options]), 1, len(models))
            results = [Operand.of(build.tensor(name, model.dtype, *model.shape)) for model in models]
            build.call(node, x0=operands["x0"], **dict(zip(node.OUTPUTS, results, strict=True)))
            return results

        inputs = [as_matrix(build, operands[port]) for port in self._matrices(operands)]
        changes = [as_matrix(build, tangents[port]) if port in tangents else None for port in self._matrices(operands)]
        problem = Problem(
            inputs, changes, [operands[port] for port in self.OUTPUTS], self._options(operands), factorise
        )
        found = RULES[self.function.rpartition(".")[2]].tangents(problem)
        for port, tangent in zip((port for port in self.OUTPUTS if port in tangents), found, strict=True):
            write(build, tangents[port], tangent)

    def _matrices(self, operands: Mapping[str, Operand]) -> list[str]:
        """The inputs but for flags. Since SciPy 1.18, `cho_factor` returns its flag as an array."""
        return [port for port in self.INPUTS if operands[port].ndim or operands[port].dtype.kind != "b"]

    def _options(self, operands: Mapping[str, Operand]) -> Mapping[str, Any]:
        """Every parameter's value, with an operand for each array."""
        arguments, keywords = json.loads(self.call, object_hook=lambda x: operands[f"x{x[PORT]}"] if PORT in x else x)
        bound = inspect.signature(self._callable()).bind(*arguments, **keywords)
        bound.apply_defaults()
        return bound.arguments
