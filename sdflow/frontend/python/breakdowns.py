"""A factorisation reports a breakdown from inside a routine, past any handler. So under a `try` it is tested first."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import numpy as np

from sdflow.frontend.arrays.values import Value
from sdflow.frontend.python.special_methods import traced_call
from sdflow.frontend.python.tracer import Tracer


def guard_against_breakdown(t: Tracer, function: Value, arguments: Sequence[Value], named: Mapping[str, Value]) -> None:
    handler = t.handler_of(np.linalg.LinAlgError)
    if handler is None or handler.is_lenient or not (arguments or "a" in named):
        return
    matrix = arguments[0] if arguments else named["a"]
    if function is np.linalg.solve or function is np.linalg.inv:
        traced_call(_require_regular, t, t.settle(matrix))
    elif function is np.linalg.cholesky:
        traced_call(_require_positive_definite, t, t.settle(matrix), named.get("upper", False))


def _require_regular(a: Value) -> None:
    if np.any(np.linalg.slogdet(a)[0] == 0):
        raise np.linalg.LinAlgError("Singular matrix")


def _require_positive_definite(a: Value, upper: bool) -> None:
    rest = np.conj(np.swapaxes(a, -1, -2) if upper else a) * 1.0
    for k in range(rest.shape[-1]):
        pivot, column = rest[..., k, k, None, None].real, rest[..., k + 1 :, k].copy()
        if np.any(pivot <= 0):
            raise np.linalg.LinAlgError("Matrix is not positive definite")
        rest[..., k + 1 :, k + 1 :] -= column[..., :, None] * np.conj(column[..., None, :]) / pivot
