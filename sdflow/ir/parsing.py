"""Read a scalar expression from text, as people type it and as it prints. Nothing is evaluated."""

from __future__ import annotations

import ast
import contextlib
import math
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import reduce

from sdflow.errors import SdflowError
from sdflow.ir.dtypes import NAMES, DType, dtype_named
from sdflow.ir.operations import OPERATIONS
from sdflow.ir.scalar import Port, Scalar, ScalarLike, op, pack, scalar
from sdflow.ir.tensor import Tensor
from sdflow.symbolic import Expr, sym
from sdflow.symbolic.parse import excerpt, expr_from_tree, parse_tree

OPERATORS: Mapping[type[ast.AST], str] = {
    ast.Add: "add",
    ast.Sub: "subtract",
    ast.Mult: "multiply",
    ast.Div: "divide",
    ast.Pow: "power",
    ast.FloorDiv: "floor_divide",
    ast.Mod: "remainder",
    ast.LShift: "left_shift",
    ast.RShift: "right_shift",
    ast.BitAnd: "bitwise_and",
    ast.BitOr: "bitwise_or",
    ast.BitXor: "bitwise_xor",
    ast.Invert: "invert",
    ast.Lt: "less",
    ast.LtE: "less_equal",
    ast.Gt: "greater",
    ast.GtE: "greater_equal",
    ast.Eq: "equal",
    ast.NotEq: "not_equal",
    ast.USub: "negative",
    ast.And: "logical_and",
    ast.Or: "logical_or",
    ast.Not: "logical_not",
}
"""The operation behind each of Python's operators."""

_ALIASES = {"min": "minimum", "max": "maximum", "abs": "absolute", "pow": "power"}
_CONSTANTS = {"inf": math.inf, "nan": math.nan}


def parse_scalar(
    text: str,
    ports: Mapping[str, DType] | None = None,
    tensors: Mapping[str, Tensor] | None = None,
    dtype: DType | None = None,
) -> Scalar:
    """The expression for `text`, converted to `dtype` if given. A name is a port, a 0-d tensor, or else a symbol."""
    tree = parse_tree(text, "An expression")
    try:
        return scalar(_Reader(ports or {}, tensors or {}).read(tree), dtype)
    except (TypeError, ValueError, OverflowError) as error:
        raise SdflowError(
            f"{text[:80]!r} is ill-typed: {error}.", remedy="Convert a value, as in float32(x)."
        ) from None


@dataclass(frozen=True)
class _Reader:
    ports: Mapping[str, DType]
    tensors: Mapping[str, Tensor]
    named: dict[str, Scalar] = field(default_factory=dict)

    def read(self, node: ast.expr) -> ScalarLike:
        match node:
            case ast.Constant(value=int() | float() | complex() as value):
                return value
            case ast.Name(id=name):
                return self.named.get(name) or self._name(name)
            case ast.NamedExpr(target=ast.Name(id=name), value=part):
                self.named[name] = scalar(self.read(part))
                return self.named[name]
            case ast.Subscript(value=ast.Name(id=name), slice=index) if name in self.tensors:
                indices = index.elts if isinstance(index, ast.Tuple) else [index]
                return self.tensors[name][tuple(map(expr_from_tree, indices))]
            case ast.Attribute(value=value, attr=member) if re.fullmatch(r"f[0-9]{1,3}", member):
                return scalar(self.read(value)).field(int(member[1:]))
            case ast.Tuple(elts=members):
                return pack(*map(self.read, members))
            case ast.IfExp():
                return op("where", *map(self.read, (node.test, node.body, node.orelse)))
            case ast.Call(func=ast.Name(id=name), args=[operand], keywords=[]) if name in NAMES:
                return scalar(self.read(operand), dtype_named(name))
            case ast.Call(func=ast.Name(id=name), args=[_, *_], keywords=[]) if _ALIASES.get(name, name) in OPERATIONS:
                return op(_ALIASES.get(name, name), *map(self.read, node.args))
        return self._operator(node)

    def _name(self, name: str) -> ScalarLike:
        if name in self.ports:
            return Port(name, self.ports[name])
        if name in self.tensors:
            return self.tensors[name][()]
        return _CONSTANTS.get(name, sym(name))

    def _operator(self, node: ast.expr) -> ScalarLike:
        match node:
            case ast.UnaryOp(op=operator) if type(operator) in OPERATORS:
                value = self.read(node.operand)
                if isinstance(operator, ast.USub) and isinstance(value, int | float | complex | Expr):
                    return -value
                return op(OPERATORS[type(operator)], value)
            case ast.BinOp(op=operator) if type(operator) in OPERATORS:
                left, right = self.read(node.left), self.read(node.right)
                if isinstance(left, Expr | int) and isinstance(right, Expr | int):
                    with contextlib.suppress(SdflowError):
                        return expr_from_tree(node)
                return op(OPERATORS[type(operator)], left, right)
            case ast.Compare(ops=[operator], comparators=[other]) if type(operator) in OPERATORS:
                return op(OPERATORS[type(operator)], self.read(node.left), self.read(other))
            case ast.BoolOp(op=operator):
                return reduce(lambda a, b: op(OPERATORS[type(operator)], a, b), map(self.read, node.values))
        raise SdflowError(
            f"{excerpt(node)} has no meaning in a scalar expression.",
            remedy="Use numbers, names, operators, casts such as float32(x), and NumPy's ufuncs such as exp(x).",
        )
