"""How C++ and CUDA spell types, constants and operators."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from enum import IntEnum

import numpy as np

from sdflow.errors import Unsupported
from sdflow.ir import Const, DType, Scalar
from sdflow.ir.dtypes import FLOAT32, fields_of, is_half, kind_of, real_part

_LONGEST_TUPLE = 8
_BUILTIN = {"bool": "bool", "float32": "float", "float64": "double"}


class Tightness(IntEnum):
    """How strongly the outermost operator of an expression binds."""

    LOOSE = 0
    SUM = 1
    PRODUCT = 2
    PREFIX = 3
    ATOM = 4


_TIGHTNESS = {"+": Tightness.SUM, "-": Tightness.SUM, **dict.fromkeys("*/%", Tightness.PRODUCT)}
COMPARISONS = {"less": "<", "less_equal": "<=", "greater": ">", "greater_equal": ">=", "equal": "==", "not_equal": "!="}
ARITHMETIC = {"add": "+", "subtract": "-", "multiply": "*", "divide": "/"}


@dataclass(frozen=True)
class Code(Scalar):
    """An expression that is already text. It can be a leaf of a tree that is still to be printed."""

    text: str
    dtype: DType
    tightness: Tightness = Tightness.ATOM
    is_vector: bool = False
    members: tuple[Code, ...] = ()
    """The parts, if the text puts a tuple together."""

    def __str__(self) -> str:
        return self.text

    def binding(self, tightness: int) -> str:
        """The text, in parentheses unless it binds at least this tightly."""
        return self.text if self.tightness >= tightness else f"({self.text})"


def infix(left: Code, symbol: str, right: Code, dtype: DType) -> Code:
    """Only sums and products lean on precedence; the operands of other operators are parenthesised."""
    tightness = _TIGHTNESS.get(symbol, Tightness.LOOSE)
    needed = tightness or (Tightness.SUM if symbol in COMPARISONS.values() else Tightness.PREFIX)
    text = f"{left.binding(needed)} {symbol} {right.binding(needed + bool(tightness))}"
    return Code(text, dtype, tightness, left.is_vector or right.is_vector)


def prefix(symbol: str, operand: Code) -> Code:
    return Code(symbol + operand.binding(Tightness.ATOM), operand.dtype, Tightness.PREFIX, operand.is_vector)


def call(function: str, dtype: DType, *operands: Code) -> Code:
    text = f"{function}({', '.join(map(str, operands))})"
    return Code(text, dtype, is_vector=any(operand.is_vector for operand in operands))


def packed(type_: str, dtype: DType, members: Sequence[Code]) -> Code:
    text = f"{type_}{{{', '.join(map(str, members))}}}"
    return Code(text, dtype, is_vector=members[0].is_vector, members=tuple(members))


def ctype(dtype: DType) -> str:
    if members := fields_of(dtype):
        if len(members) > _LONGEST_TUPLE:
            raise Unsupported(f"A tuple of {len(members)} members is too long.", remedy="Nest tuples of up to 8.")
        return f"sd::tuple<{', '.join(map(ctype, members))}>"
    return _BUILTIN.get(dtype.name) or (f"{dtype.name}_t" if dtype.kind in "iu" else f"sd::{dtype.name}")


def is_builtin(dtype: DType) -> bool:
    """Whether C++ has the type, and so its comparisons."""
    return kind_of(dtype) in "biuf" and not is_half(dtype)


def integer(value: int) -> str:
    return "(-9223372036854775807 - 1)" if value == -(2**63) else str(value) + "u" * (value >= 2**63)


def literal(constant: Const) -> Code:
    """The exact value, with exactly its type."""
    value, dtype = constant.value, constant.dtype
    if dtype.kind == "b":
        return Code("true" if value else "false", dtype)
    if dtype.kind in "iu":
        return Code(f"{ctype(dtype)}({integer(int(value))})", dtype)
    if dtype.kind == "c":
        parts = (literal(Const(part, real_part(dtype))) for part in (value.real, value.imag))
        return call("sd::complex", dtype, *parts)
    if is_half(dtype):
        return call(f"sd::cast<{ctype(dtype)}>", dtype, literal(Const(float(value), FLOAT32)))
    if math.isfinite(value):
        size = Code(f"{np.float32(abs(value))!s}f" if dtype == FLOAT32 else repr(abs(float(value))), dtype)
    else:
        size = call(f"sd::{'nan' if math.isnan(value) else 'infinity'}<{ctype(dtype)}>", dtype)
    return prefix("-", size) if math.copysign(1, value) < 0 else size
