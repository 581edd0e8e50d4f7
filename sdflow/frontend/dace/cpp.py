"""A C++ tasklet as the syntax tree of a Python one, whose operators are then read with C's meaning.

What is read is the part that is also C: declarations, assignments, branches and loops over arithmetic and `<cmath>`.
"""

from __future__ import annotations

import ast
import re
from collections import ChainMap
from typing import Any

from pycparser import c_ast, c_parser

from sdflow.errors import Unsupported
from sdflow.frontend.dace.parts import no_counterpart, quoted
from sdflow.ir.dtypes import NAMES

_TYPES = {
    **{name: name for name in NAMES},
    **{f"{name}_t": name for name in NAMES if "int" in name},
    "int": "int32",
    "short": "int16",
    "long": "int64",
    "char": "int8",
    "size_t": "uint64",
    "float": "float32",
    "double": "float64",
    "auto_": "auto",
}
_KEYWORDS = {"int", "short", "long", "char", "float", "double"}
_PRELUDE = "".join(f"typedef int {name};" for name in _TYPES if name not in _KEYWORDS)
_TO_C = (
    (r"//[^\n]*|/\*.*?\*/", " "),
    (r"\b(?:std|dace|math)::|\bconstexpr\b", ""),
    (r"\bauto\b", "auto_"),
    (r"\bstatic_cast\s*<([\w\s]+)>", r"(\1)"),
    (rf"\b({'|'.join(_TYPES)})\s*\(", r"(\1)("),
)
_BINARY: dict[str, Any] = {
    "+": ast.Add(),
    "-": ast.Sub(),
    "*": ast.Mult(),
    "/": ast.Div(),
    "%": ast.Mod(),
    "&": ast.BitAnd(),
    "|": ast.BitOr(),
    "^": ast.BitXor(),
    "<<": ast.LShift(),
    ">>": ast.RShift(),
    "<": ast.Lt(),
    "<=": ast.LtE(),
    ">": ast.Gt(),
    ">=": ast.GtE(),
    "==": ast.Eq(),
    "!=": ast.NotEq(),
    "&&": ast.And(),
    "||": ast.Or(),
}
_UNARY = {"-": ast.USub(), "+": ast.UAdd(), "~": ast.Invert(), "!": ast.Not()}
_SAME_NAMES = """
    abs fabs min max fmin fmax fmod copysign floor ceil trunc rint sqrt rsqrt cbrt hypot exp exp2 expm1 log log2 log10
    log1p sin cos tan asin acos atan atan2 sinh cosh tanh asinh acosh atanh erf erfc tgamma lgamma ldexp nextafter isnan
    isinf isfinite signbit real imag conj int_floor int_ceil py_mod
"""
_OTHER_NAMES = {"pow": "c_pow", "round": "c_round", "nearbyint": "rint", "labs": "abs", "llabs": "abs"}
_FUNCTIONS = {name: name for name in _SAME_NAMES.split()} | _OTHER_NAMES


def translated(text: str) -> list[ast.stmt]:
    for pattern, replacement in _TO_C:
        text = re.sub(pattern, replacement, text, flags=re.DOTALL)
    try:
        unit = c_parser.CParser().parse(f"{_PRELUDE} void tasklet() {{ {text}\n;}}")
    except (c_parser.ParseError, AssertionError, ValueError):
        raise _refusal(quoted(text.strip())) from None
    functions = [part for part in unit.ext if not isinstance(part, c_ast.Typedef)]
    if len(functions) != 1:
        raise _refusal(quoted(text.strip()))
    return _Translation().statements(functions[0].body)


def _refusal(what: str) -> Unsupported:
    remedy = "Write the tasklet in Python, or save the graph before library nodes are expanded."
    return no_counterpart(f"the C++ code {what}", remedy)


def _call(name: str, *operands: ast.expr) -> ast.expr:
    return ast.Call(ast.Name(name, ast.Load()), list(operands), [])


def _binary(symbol: str, left: ast.expr, right: ast.expr) -> ast.expr:
    operator = _BINARY[symbol]
    if isinstance(operator, ast.cmpop):
        return ast.Compare(left, [operator], [right])
    return ast.BoolOp(operator, [left, right]) if isinstance(operator, ast.boolop) else ast.BinOp(left, operator, right)


def _type(node: Any) -> str:
    match node:
        case c_ast.TypeDecl(type=c_ast.IdentifierType(names=words)):
            kinds = {word for word in words if word not in ("signed", "unsigned", "int")} or {"int"}
            if len(kinds) == 1 and (name := _TYPES.get(kinds.pop())):
                return "u" * ("unsigned" in words) + name
    raise _refusal("that declares a pointer, an array, a union or another such type")


def _literal(kind: str, text: str) -> ast.expr:
    try:
        if kind in ("float", "double"):
            number = float.fromhex(text.rstrip("fF")) if "x" in text.lower() else float(text.rstrip("fF"))
            return _call(_TYPES[kind], ast.Constant(number))
        digits = text.rstrip("uUlL")
        whole = int(digits, 8 if digits.isdigit() and digits[0] == "0" else 0)
    except ValueError:
        raise _refusal(quoted(text)) from None
    is_wide = "long" in kind or whole >= 2**32
    is_unsigned = "unsigned" in kind or (digits[0] == "0" and whole.bit_length() == (64 if is_wide else 32))
    constant = ast.Constant(whole)
    return _call(f"{'u' * is_unsigned}int{64 if is_wide else 32}", constant) if is_wide or is_unsigned else constant


class _Translation:
    def __init__(self) -> None:
        self.names: ChainMap[str, str] = ChainMap()
        """A local of an inner block may hide another name, so each declaration gets a name of its own."""
        self.declared = 0

    def statements(self, *nodes: Any) -> list[ast.stmt]:
        self.names = self.names.new_child()
        block = [statement for node in nodes if node for statement in self._statement(node)]
        self.names = self.names.parents
        return block

    def _statement(self, node: Any) -> list[ast.stmt]:
        match node:
            case c_ast.Compound(block_items=items):
                return self.statements(*items or ())
            case c_ast.DeclList(decls=declarations):
                return [statement for declaration in declarations for statement in self._statement(declaration)]
            case c_ast.Decl(name=str(name), storage=[]):
                kind, first = _type(node.type), node.init and self._value(node.init)
                self.declared += 1
                self.names[name] = f"{name} {self.declared}"
                return [ast.AnnAssign(ast.Name(self.names[name], ast.Store()), ast.Name(kind, ast.Load()), first, 1)]
            case c_ast.Assignment(op=symbol):
                return self._assignment(node.lvalue, symbol[:-1], self._value(node.rvalue))
            case c_ast.UnaryOp(op="++" | "--" | "p++" | "p--" as symbol):
                return self._assignment(node.expr, symbol[-1], ast.Constant(1))
            case c_ast.If():
                return [ast.If(self._value(node.cond), self.statements(node.iftrue), self.statements(node.iffalse))]
            case c_ast.For(init=first) if first:
                return self.statements(first, c_ast.For(None, node.cond, node.next, node.stmt))
            case c_ast.For(cond=test) | c_ast.While(cond=test) if test:
                return [ast.While(self._value(test), self.statements(node.stmt, getattr(node, "next", None)), [])]
            case c_ast.Break():
                return [ast.Break()]
            case c_ast.EmptyStatement():
                return []
            case c_ast.FuncCall(name=c_ast.ID(name=name)):
                raise _refusal(f"that calls {quoted(name)}")
        raise _refusal(f"with a statement of the kind {type(node).__name__}")

    def _assignment(self, place: Any, symbol: str, value: ast.expr) -> list[ast.stmt]:
        old = self._value(place)
        target = ast.Name(old.id, ast.Store()) if isinstance(old, ast.Name) else old
        return [ast.Assign([target], _binary(symbol, old, value) if symbol else value, lineno=0)]

    def _value(self, node: Any) -> ast.expr:
        match node:
            case c_ast.ID(name=name):
                return ast.Name(self.names.get(name, name), ast.Load())
            case c_ast.Constant(type=kind, value=text):
                return _literal(kind, text)
            case c_ast.BinaryOp():
                return _binary(node.op, self._value(node.left), self._value(node.right))
            case c_ast.UnaryOp(op="*"):
                return ast.Subscript(self._value(node.expr), ast.Constant(0), ast.Load())
            case c_ast.UnaryOp(op=symbol) if symbol in _UNARY:
                return ast.UnaryOp(_UNARY[symbol], self._value(node.expr))
            case c_ast.TernaryOp():
                return ast.IfExp(self._value(node.cond), self._value(node.iftrue), self._value(node.iffalse))
            case c_ast.ArrayRef():
                return ast.Subscript(self._value(node.name), self._value(node.subscript), ast.Load())
            case c_ast.StructRef():
                return ast.Attribute(self._value(node.name), node.field.name, ast.Load())
            case c_ast.Cast():
                return _call(_type(node.to_type.type), self._value(node.expr))
            case c_ast.FuncCall(name=c_ast.ID(name=name)):
                operands = [self._value(operand) for operand in node.args or ()]
                if name in _FUNCTIONS:
                    return _call(_FUNCTIONS[name], *operands)
                if name.removesuffix("f") in _FUNCTIONS and name != "ldexpf":
                    return _call(_FUNCTIONS[name[:-1]], *(_call("float32", operand) for operand in operands))
                raise _refusal(f"that calls {quoted(name)}")
        raise _refusal(f"with an expression of the kind {type(node).__name__}")
