"""Eigenvalues, singular values and the rest of `np.linalg` and `scipy.linalg`, which the libraries themselves compute.

The types and shapes of a function's results are found by calling it on small stand-ins.
"""

from __future__ import annotations

import inspect
import json
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from sdflow.errors import Unsupported
from sdflow.frontend.arrays.arguments import tuple_like
from sdflow.frontend.arrays.conversion import array_of
from sdflow.frontend.arrays.integers import constant_of
from sdflow.frontend.arrays.values import Array, Data, Number, Value, leaves
from sdflow.frontend.numpy.functions.products import operand
from sdflow.frontend.numpy.table import composite, implements, on_host, optional
from sdflow.frontend.python.tracer import Tracer
from sdflow.ir.dtypes import as_dtype
from sdflow.ir.library.lapack import PORT, Lapack, outputs_in
from sdflow.symbolic import Expr, at_least, expr, less

_EIGENVALUES_MAY_BE_REAL = np.linalg.eigvals([[1.0]]).dtype.kind == "f"
"""Until NumPy 2.5, they are if all their imaginary parts vanish."""


def _is_integer(value: Value) -> bool:
    return isinstance(value, int) or (isinstance(value, Number) and value.dtype.kind in "biu")


def _encoded(t: Tracer, value: Value, inputs: list[Array]) -> Any:
    """An argument as the node's `call` holds it. Its arrays go to `inputs`."""
    if isinstance(value, tuple) or (isinstance(value, list) and all(map(_is_integer, value))):
        return [_encoded(t, member, inputs) for member in value]
    if isinstance(value, Number) and _is_integer(value):
        return constant_of(t, value, "An option")
    if isinstance(value, bool | int | float | str | None):
        return value
    array = array_of(t, value)
    inputs.append(operand(t, array, array.dtype))
    return {PORT: len(inputs) - 1}


def _ranked(t: Tracer, extents: Sequence[Expr], largest_fixed: int) -> dict[Expr, int]:
    """The place of each large extent among the others, which is guarded. Those that data decide must be the largest."""
    examples = {extent: t.guards.example(extent) for extent in extents}
    large = [extent for extent, size in examples.items() if size is None or size > largest_fixed]
    ranks: dict[Expr, int] = {}
    previous, rank = expr(largest_fixed), 0
    for extent in sorted(large, key=lambda extent: examples[extent] or np.inf):
        if not t.same(extent, previous):
            message = "a size that is computed as the program runs must be the largest of this matrix"
            t.require(
                at_least(extent, previous) if examples[extent] is None else less(previous, extent), ValueError, message
            )
            rank += 1
        ranks[previous := extent] = rank
    return ranks


def _stand_in(shape: Sequence[int], dtype: Any) -> Any:
    """A matrix is positive definite if it is square. A vector of integers may be a list of pivots."""
    if dtype.kind in "iu" and len(shape) < 2:
        return np.zeros(shape, dtype)
    values = np.random.default_rng(0).uniform(0.1, 0.2, shape)
    return np.asarray(values + np.eye(shape[-2], shape[-1]) * max(shape) if len(shape) > 1 else values).astype(dtype)


def _called(t: Tracer, function: str, arguments: Sequence[Value], keywords: Mapping[str, Value]) -> Value:
    inputs: list[Array] = []
    call = _encoded(t, tuple(arguments), inputs), {name: _encoded(t, x, inputs) for name, x in keywords.items()}
    node = Lapack(function, json.dumps(call), len(inputs))
    # An option may speak of an extent, as the numbers of bands do, so extents that small keep their sizes.
    options = leaves(json.loads(node.call, object_hook=lambda x: None if PORT in x else x))
    largest_fixed = 1 + sum(abs(option) for option in options if type(option) is int)
    shapes = [[t.guards.normal(extent) for extent in x.shape] for x in inputs]
    ranks = _ranked(t, [extent for shape in shapes for extent in shape], largest_fixed)

    def trial(step: int) -> tuple[Any, dict[int, Expr]]:
        sizes = {extent: largest_fixed + step * rank for extent, rank in ranks.items()}
        small = [[sizes.get(extent) or t.fixed(extent) or 0 for extent in shape] for shape in shapes]
        stand_ins = [_stand_in(shape, x.dtype) for shape, x in zip(small, inputs, strict=True)]
        return on_host(node.result, stand_ins), {size: extent for extent, size in sizes.items()}

    def extent_of(first: int, second: int) -> Expr:
        if first != second and (first not in extents or extents[first] != later_extents.get(second)):
            raise Unsupported(f"The shapes that {function} gives here are not known.", t.location, "Call it outside.")
        return expr(first) if first == second else extents[first]

    (model, extents), (later, later_extents) = trial(2), trial(3)
    outputs = [
        t.allocate(
            function.rpartition(".")[2], as_dtype(np.asarray(x).dtype), [*map(extent_of, np.shape(x), np.shape(y))]
        )
        for x, y in zip(outputs_in(model), outputs_in(later), strict=True)
    ]
    node.outputs = len(outputs)
    t.call_with(node, dict(zip(node.INPUTS, inputs, strict=True)), dict(zip(node.OUTPUTS, outputs, strict=True)))
    t.layouts.uncertain |= {out.load.tensor for out in outputs}
    return _like(t, model, iter(outputs))


def _like(t: Tracer, model: Any, outputs: Iterator[Array]) -> Value:
    if isinstance(model, tuple):
        return tuple_like(model, [_like(t, member, outputs) for member in model])
    if isinstance(model, list):
        return [_like(t, member, outputs) for member in model]
    if isinstance(model, bool):
        return model
    out: Data = next(outputs) if isinstance(model, np.ndarray) else t.freeze(next(outputs))
    return Number(out.tree, weak=True) if type(model) in (int, float, complex) else out


def _direct(function: str, parameters: Callable[..., Any]) -> Callable[..., Value]:
    """The primitive that calls a function. It takes what `parameters` does."""

    def called(t: Tracer, *arguments: Value, **keywords: Value) -> Value:
        return _called(t, function, arguments, keywords)

    tracer = inspect.Parameter("t", inspect.Parameter.POSITIONAL_ONLY)
    called.__signature__ = inspect.Signature([tracer, *inspect.signature(parameters).parameters.values()])  # type: ignore[attr-defined]
    return called


_OF_NUMPY: dict[str, Callable[..., None]] = {
    "cond": lambda x, p=None: None,
    "eigh": lambda a, UPLO="L": None,
    "eigvalsh": lambda a, UPLO="L": None,
    "matrix_rank": lambda A, tol=None, hermitian=False: None,
    "pinv": lambda a, rcond=None, hermitian=False: None,
    "qr": lambda a, mode="reduced": None,
    "svd": lambda a, full_matrices=True, compute_uv=True, hermitian=False: None,
    "svdvals": lambda x: None,
}
_OF_SCIPY: dict[str, Callable[..., None]] = {
    "cho_factor": lambda a, lower=False, *, check_finite=True: None,
    "cho_solve": lambda c_and_lower, b, *, check_finite=True: None,
    "cholesky": lambda a, lower=False, *, check_finite=True: None,
    "det": lambda a, *, check_finite=True: None,
    "eigh": lambda a, b=None, *, lower=True, eigvals_only=False, check_finite=True, subset_by_index=None: None,
    "eigvalsh": lambda a, b=None, *, lower=True, check_finite=True, subset_by_index=None: None,
    "expm": lambda A: None,
    "inv": lambda a, *, check_finite=True: None,
    "lu": lambda a, permute_l=False, *, check_finite=True: None,
    "lu_factor": lambda a, *, check_finite=True: None,
    "lu_solve": lambda lu_and_piv, b, trans=0, *, check_finite=True: None,
    "pinv": lambda a, *, atol=None, rtol=None, check_finite=True: None,
    "qr": lambda a, *, mode="full", pivoting=False, check_finite=True: None,
    "solve": lambda a, b, lower=False, *, check_finite=True, assume_a=None, transposed=False: None,
    "solve_banded": lambda l_and_u, ab, b, *, check_finite=True: None,
    "svd": lambda a, full_matrices=True, compute_uv=True, *, check_finite=True: None,
    "svdvals": lambda a, *, check_finite=True: None,
}
for _name, _parameters in _OF_NUMPY.items():
    implements(getattr(np.linalg, _name))(_direct(f"numpy.linalg.{_name}", _parameters))
for _name, _parameters in _OF_SCIPY.items():
    optional("scipy.linalg", _name, is_composite=False)(_direct(f"scipy.linalg.{_name}", _parameters))


def _plainly(name: str, *arguments: Any) -> Any:
    """A function of `np.linalg`, without what data decide of its result's types and shapes."""
    return Lapack(f"numpy.linalg.{name}", json.dumps([[{PORT: at} for at in range(len(arguments))], {}])).result(
        [np.asarray(argument) for argument in arguments]
    )


implements(_plainly)(lambda t, name, *arguments: _called(t, f"numpy.linalg.{name}", arguments, {}))


def _are_real(a: Any, values: Any) -> Any:
    return _EIGENVALUES_MAY_BE_REAL and not np.iscomplexobj(a) and np.all(values.imag == 0)


@composite(np.linalg.eigvals)
def eigvals(a: Any) -> Any:
    values = _plainly("eigvals", np.asarray(a))
    return values.real.copy() if _are_real(a, values) else values


@composite(np.linalg.eig)
def eig(a: Any) -> Any:
    found = _plainly("eig", np.asarray(a))
    return type(found)(found[0].real.copy(), found[1].real.copy()) if _are_real(a, found[0]) else found


@composite(np.linalg.lstsq)
def lstsq(a: Any, b: Any, rcond: Any = None) -> Any:
    """There are residuals only if the columns are independent, and fewer than the rows."""
    a, b = np.asarray(a), np.asarray(b)
    x, rank, singular_values = _plainly("lstsq", a, b, rcond)
    squares = np.atleast_1d(np.sum(np.abs(b - a @ x.astype(np.result_type(x, float))) ** 2, 0))
    count = len(squares) * np.intp((rank == a.shape[1]) & (a.shape[0] > a.shape[1]))
    return x, squares[:count].astype(singular_values.dtype), rank, singular_values
