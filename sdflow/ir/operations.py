"""The scalar operations: their types and their reference implementations."""

from __future__ import annotations

import ctypes
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from typing import Any, Literal

import numpy as np

from sdflow.ir.dtypes import BOOL, DType, kind_of, real_part


@dataclass(frozen=True)
class Operation:
    """All operands have one dtype, of one of `kinds`; only `where` and `ldexp` have an odd one out."""

    name: str
    arity: int
    kinds: str
    result: Literal["same", "bool", "real", "complex", "uint8"]
    function: Callable[..., Any]
    symbol: str = ""

    def result_dtype(self, operands: tuple[DType, ...]) -> DType:
        """The type of the result; TypeError says what is wrong with the operands."""
        if len(operands) != self.arity:
            raise TypeError(f"{self.name} takes {self.arity} operands, not {len(operands)}")
        main = operands[-1] if self.name == "where" else operands[0]
        if kind_of(main) not in self.kinds or not self._agree(operands):
            raise TypeError(f"{self.name} is not defined for {', '.join(map(str, operands))}")
        if self.result == "same":
            return main
        if self.result == "complex":
            return np.promote_types(main, np.complex64)
        return {"bool": BOOL, "real": real_part(main), "uint8": np.dtype(np.uint8)}[self.result]

    def _agree(self, operands: tuple[DType, ...]) -> bool:
        if self.name == "where":
            return operands[0] == BOOL and operands[1] == operands[2]
        if self.name == "ldexp":
            return operands[1].kind == "i"
        if self.name == "complex" and operands[0].itemsize < 4:
            return False
        return all(dtype == operands[0] for dtype in operands)


def _special(name: str) -> Callable[[Any], Any]:
    def function(value: Any) -> Any:
        import scipy.special

        return getattr(scipy.special, name)(np.float64(value))

    return function


def _rough_exp2(value: Any) -> Any:
    """Zero wherever the power is too small for a normal float32, as from the GPU's own instruction."""
    return np.exp2(np.where(value < -126, -np.inf, value).astype(value.dtype))[()]


def _complex(real: Any, imaginary: Any) -> Any:
    result = np.empty(np.broadcast(real, imaginary).shape, np.complex128)
    result.real, result.imag = real, imaginary
    return result[()]


@cache
def _c_fma(double: bool) -> np.ufunc:
    """NumPy has no fused multiply-add, so this is the C library's."""
    name, number = ("fma", ctypes.c_double) if double else ("fmaf", ctypes.c_float)
    return np.frompyfunc(ctypes.CFUNCTYPE(number, number, number, number)((name, ctypes.CDLL(None))), 3, 1)


def _fma(a: Any, b: Any, c: Any) -> Any:
    return np.asarray(_c_fma(a.dtype.itemsize == 8)(a, b, c), np.float64)[()]


ELEMENTARY = (
    *("exp", "exp2", "rough_exp2", "expm1", "log", "log2", "log10", "log1p", "power", "hypot", "erf"),
    *("sin", "cos", "tan", "arcsin", "arccos", "arctan", "arctan2", "sinh", "cosh", "tanh"),
)
"""The functions that generated code approximates by routines of its own, for scalars and vectors alike."""

_NUMBERS, _REALS, _INTEGERS, _ALL = "iufc", "iuf", "iu", "biufc"
_SYMBOLS = {
    "add": "+",
    "subtract": "-",
    "multiply": "*",
    "divide": "/",
    "floor_divide": "//",
    "remainder": "%",
    "power": "**",
    "bitwise_and": "&",
    "bitwise_or": "|",
    "bitwise_xor": "^",
    "left_shift": "<<",
    "right_shift": ">>",
    "less": "<",
    "less_equal": "<=",
    "greater": ">",
    "greater_equal": ">=",
    "equal": "==",
    "not_equal": "!=",
    "logical_and": "and",
    "logical_or": "or",
}
_UFUNCS: tuple[tuple[str, str, Literal["same", "bool", "real", "uint8"]], ...] = (
    ("add multiply minimum maximum fmin fmax", _ALL, "same"),
    ("subtract negative power sign conjugate", _NUMBERS, "same"),
    ("floor_divide remainder fmod", _REALS, "same"),
    ("divide sqrt exp exp2 expm1 log log2 log10 log1p rint", "fc", "same"),
    ("sin cos tan arcsin arccos arctan sinh cosh tanh arcsinh arccosh arctanh", "fc", "same"),
    ("cbrt logaddexp logaddexp2 arctan2 hypot floor ceil trunc", "f", "same"),
    ("copysign nextafter spacing ldexp heaviside", "f", "same"),
    ("gcd lcm left_shift right_shift", _INTEGERS, "same"),
    ("bitwise_and bitwise_or bitwise_xor invert", "biu", "same"),
    ("bitwise_count", _INTEGERS, "uint8"),
    ("absolute", _ALL, "real"),
    ("less less_equal greater greater_equal equal not_equal", _ALL, "bool"),
    ("logical_and logical_or logical_xor logical_not", "b", "bool"),
    ("isnan isinf isfinite", "fc", "bool"),
    ("signbit", "f", "bool"),
)
_OTHERS = (
    Operation("where", 3, _ALL + "t", "same", np.where),
    Operation("fma", 3, "f", "same", _fma),
    Operation("rough_exp2", 1, "f", "same", _rough_exp2),
    Operation("erf", 1, "f", "same", _special("erf")),
    Operation("erfc", 1, "f", "same", _special("erfc")),
    Operation("gamma", 1, "f", "same", _special("gamma")),
    Operation("lgamma", 1, "f", "same", _special("gammaln")),
    Operation("real", 1, "c", "real", np.real),
    Operation("imag", 1, "c", "real", np.imag),
    Operation("complex", 2, "f", "complex", _complex),
)

OPERATIONS: dict[str, Operation] = {
    name: Operation(name, getattr(np, name).nin, kinds, result, getattr(np, name), _SYMBOLS.get(name, ""))
    for names, kinds, result in _UFUNCS
    for name in names.split()
} | {operation.name: operation for operation in _OTHERS}
