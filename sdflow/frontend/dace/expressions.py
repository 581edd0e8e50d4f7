"""Read the expressions of tasklets, transitions and ranges. They are parsed into trees, and never evaluated."""

from __future__ import annotations

import ast
import math
from collections.abc import Callable, Mapping, Sequence
from functools import lru_cache
from itertools import pairwise
from typing import TypeAlias

from sdflow.analysis import as_expr
from sdflow.errors import SdflowError, describe
from sdflow.frontend.arrays.views import squeezed
from sdflow.frontend.dace import values
from sdflow.frontend.dace.arrays import Container, Tiles
from sdflow.frontend.dace.dtypes import Struct, number_type
from sdflow.frontend.dace.parts import Damaged, Part, no_counterpart, quoted
from sdflow.frontend.dace.values import Ratio, Value, apply, as_scalar, converted, truth
from sdflow.frontend.dace.versions import Version, as_python
from sdflow.ir import Builder, Const, Load, Scalar, pack
from sdflow.ir.dtypes import BOOL, INT64
from sdflow.symbolic import ONE, Expr, Range, expr
from sdflow.symbolic.parse import excerpt, parse_tree

Meaning: TypeAlias = Value | Container

OPERATORS: dict[type[ast.AST], str] = {
    ast.Add: "add",
    ast.Sub: "subtract",
    ast.Mult: "multiply",
    ast.Div: "divide",
    ast.FloorDiv: "floor_divide",
    ast.Mod: "remainder",
    ast.Pow: "power",
    ast.LShift: "left_shift",
    ast.RShift: "right_shift",
    ast.BitAnd: "bitwise_and",
    ast.BitOr: "bitwise_or",
    ast.BitXor: "bitwise_xor",
    ast.USub: "negative",
    ast.Invert: "invert",
    ast.Not: "logical_not",
    ast.And: "logical_and",
    ast.Or: "logical_or",
    ast.Lt: "less",
    ast.LtE: "less_equal",
    ast.Gt: "greater",
    ast.GtE: "greater_equal",
    ast.Eq: "equal",
    ast.Is: "equal",
    ast.NotEq: "not_equal",
    ast.IsNot: "not_equal",
}
_MODULES = ("dace", "dace.math", "dace.cmath", "math", "cmath", "numpy", "np", "builtins")
_MOST_OPERANDS = 64


@lru_cache(maxsize=4096)
def parsed(text: str) -> ast.expr:
    return parse_tree(as_python(text), "An expression")


class Reader:
    """Reads expressions where `local` names are in scope, and `lookup` gives the others. It may add statements.

    `lazy` names the scalars that may lie out of bounds unless a test in the expression says otherwise.
    """

    def __init__(
        self,
        build: Builder,
        lookup: Callable[[str], Meaning | None],
        structs: Sequence[Struct],
        remarks: list[str],
        version: Version,
    ) -> None:
        self.build, self.structs, self.remarks, self._lookup = build, structs, remarks, lookup
        self.version = version
        self.local: dict[str, Meaning] = {}
        self.lazy: set[str] = set()
        self.in_tasklet = self.in_cpp = False
        self._powers: dict[Scalar, Expr] = {}
        self._in_subscript = False

    def within(self, local: Mapping[str, Meaning]) -> Reader:
        inner = Reader(self.build, self._lookup, self.structs, self.remarks, self.version)
        inner.local, inner._powers = {**self.local, **local}, dict(self._powers)
        return inner

    def meaning(self, name: str) -> Meaning:
        found = self.local[name] if name in self.local else self._lookup(name)
        if found is None and name not in values.NUMBERS:
            raise Damaged(f"The name {quoted(name)} is not defined.")
        return values.NUMBERS[name] if found is None else found

    # ---- Integers ----

    def integer(self, part: Part) -> Expr:
        """An extent, a stride or a bound, as SymPy prints it."""
        self._in_subscript = True
        try:
            return self.index(self.value(parsed(part.text)))
        finally:
            self._in_subscript = False

    def index(self, value: Value, hint: str = "at") -> Expr:
        """A value as an index expression. One that comes from data is bound to a symbol."""
        if isinstance(value, Ratio):
            return value.dividend // value.divisor
        if isinstance(value, Expr):
            return value
        whole = as_scalar(value)
        if whole.dtype.kind not in "biuf":
            raise Damaged(f"{quoted(str(whole))} is not an integer.")
        whole = whole if values.is_integer(whole) else whole.astype(INT64)
        known = as_expr(whole)
        return self.build.bind(hint, whole) if known is None else known

    def ranges(self, subset: Part) -> list[Range | Tiles]:
        if subset.type == "Indices":
            return [Range(index, index + 1) for index in map(self.integer, subset["indices"])]
        if subset.type != "Range":
            raise no_counterpart(f"a subset of the type {quoted(subset.type)}")
        return [self.range(part) for part in subset["ranges"]]

    def range(self, part: Part) -> Range | Tiles:
        starts, size = self._starts(part), self.integer(part["tile"]) if part["tile"] else 1
        return starts if size == 1 else Tiles(starts, expr(size))

    def _starts(self, part: Part) -> Range:
        """DaCe's ranges include their ends."""
        start, step = self.integer(part["start"]), self.integer(part["step"])
        end = start if part["end"].text == part["start"].text else self.integer(part["end"])
        if step == 0:
            raise part["step"].damaged("A step cannot be zero.")
        return Range(start, end + (-1 if step.is_constant and step.offset < 0 else 1), step)

    # ---- Values ----

    def value(self, node: ast.expr) -> Value:
        try:
            return self._value(node)
        except (TypeError, OverflowError) as error:
            raise SdflowError(f"The types in {excerpt(node)} do not fit: {error}.") from None

    def _value(self, node: ast.expr) -> Value:
        match node:
            case ast.Constant(value=bool(flag)):
                return Const(flag, BOOL)
            case ast.Constant(value=int(number)) if number < 2**64:
                return expr(number)
            case ast.Constant(value=float(number)) if self._in_subscript and number.is_integer() and number < 2**53:
                return expr(int(number))
            case ast.Constant(value=float() | complex() as number):
                return number
            case ast.Name() | ast.Attribute() if name := self._name(node):
                meaning = self.meaning(name)
                return self.loaded(meaning, name) if isinstance(meaning, Container) else meaning
            case ast.Subscript() if (name := self._name(node.value)) and isinstance(
                array := self.meaning(name), Container
            ):
                return self.element(array, node.slice) if array.value is None else array.value
            case ast.UnaryOp(op=ast.UAdd()):
                return self.value(node.operand)
            case ast.UnaryOp(op=ast.USub() | ast.Invert()) if self.in_cpp:
                return apply(OPERATORS[type(node.op)], *values.c_operands(self.value(node.operand)))
            case ast.UnaryOp():
                return apply(OPERATORS[type(node.op)], self.value(node.operand))
            case ast.BinOp() if type(node.op) in OPERATORS:
                return self._binary(node)
            case ast.Compare(ops=[ast.Is() | ast.IsNot() as test], comparators=[ast.Constant(value=None)]):
                return Const(isinstance(test, ast.IsNot), BOOL)  # every argument has to be given
            case ast.Compare() if all(type(op) in OPERATORS for op in node.ops) and len(node.ops) < _MOST_OPERANDS:
                return self._comparison(node)
            case ast.BoolOp() if len(node.values) < _MOST_OPERANDS:
                return self._logical(node)
            case ast.IfExp():
                return self._choice(node)
            case ast.Call():
                return self._call(node)
            case ast.Attribute():
                return self._attribute(node)
        raise no_counterpart(f"the expression {excerpt(node)}")

    def _name(self, node: ast.expr) -> str | None:
        """That of a variable, or of a member of a structure."""
        path = _dotted(node)
        return path if path and ("." not in path or self._lookup(path) is not None) else None

    def loaded(self, array: Container, name: str) -> Value:
        if array.long_axes:
            raise no_counterpart(f"using the array {quoted(name)} as a pointer", "Give it a subscript.")
        return array.first if array.value is None else array.value

    def element(self, array: Container, subscript: ast.expr) -> Load:
        """A subscript may leave out the axes of one element."""
        nodes = subscript.elts if isinstance(subscript, ast.Tuple) else [subscript]
        position = [self.index(self.value(node)) for node in nodes]
        if array.lanes != 1:
            raise no_counterpart(f"a subscript into {array.tensor.name}, which holds vectors")
        if self.in_cpp and array.long_axes:
            return array.viewed((array.size,), (ONE,))[position]  # a pointer counts elements of memory
        if len(position) == array.ndim:
            return array.select([Range(index, index + 1) for index in position]).first
        if not array.long_axes and all(index == 0 for index in position):
            return array.first
        if len(position) != len(array.long_axes):
            raise Damaged(f"{array.tensor.name} is given {len(position)} subscripts, and needs {array.ndim}.")
        return squeezed(array)[position]

    def kept(self, value: Value) -> Value:
        """The value in a form that is cheap to repeat."""
        if isinstance(value, Scalar) and value.operands:
            return self.build.register("value", value.dtype, value)
        return value

    def _shared(self, value: Value) -> Value:
        """In a subscript `2**i` becomes a symbol, and the same one each time, so that equal extents look equal."""
        if not self._in_subscript or not isinstance(value, Scalar) or not values.is_integer(value) or value.loads:
            return value
        if value not in self._powers:
            self._powers[value] = self.index(value, "size")
        return self._powers[value]

    def _binary(self, node: ast.BinOp) -> Value:
        operands = self.value(node.left), self.value(node.right)
        if self.in_cpp:
            return values.c_binary(OPERATORS[type(node.op)], *operands)
        if self.version is Version.NEW and isinstance(node.op, ast.Mod):
            return values.c_remainder(*operands)
        if self.in_tasklet and isinstance(node.op, ast.Div) and all(map(values.is_integer, operands)):
            cause = f"{excerpt(node)} divides integers. The quotient is exact, as in Python; DaCe's C++ cuts it."
            self.remarks.append(describe(cause, self.build.location))
        return self._shared(apply(OPERATORS[type(node.op)], *operands))

    def _comparison(self, node: ast.Compare) -> Value:
        first, *middle, last = map(self.value, (node.left, *node.comparators))
        pairs = pairwise(self._alike(first, *map(self.kept, middle), last))
        return values.call(
            "And", *(apply(OPERATORS[type(op)], *pair) for op, pair in zip(node.ops, pairs, strict=True))
        )

    def _alike(self, *operands: Value) -> Sequence[Value]:
        return values.c_operands(*operands) if self.in_cpp else operands

    def _logical(self, node: ast.BoolOp) -> Value:
        result = truth(self.value(node.values[0]))
        for operand in node.values[1:]:
            if not self._may_fail(operand):
                result = truth(apply(OPERATORS[type(node.op)], result, truth(self.value(operand))))
                continue
            flag = self.build.register("holds", BOOL, test := truth(self.kept(result) if result.loads else result))
            with self.build.if_(test if isinstance(node.op, ast.And) else ~test):
                self.build.assign(flag, truth(self.value(operand)))
            result = flag
        return result

    def _choice(self, node: ast.IfExp) -> Value:
        test = truth(self.value(node.test))
        if not (self._may_fail(node.body) or self._may_fail(node.orelse)):
            return apply("where", test, *self._alike(self.value(node.body), self.value(node.orelse)))
        with self.build.aside() as then:
            chosen = self.value(node.body)
        with self.build.aside() as otherwise:
            other = self.value(node.orelse)
        result = self.build.register("chosen", as_scalar(apply("where", test, chosen, other)).dtype)
        for arm, statements, value in (self.build.if_(test), then, chosen), (self.build.else_(), otherwise, other):
            with arm:
                self.build.add(*statements)
                self.build.assign(result, converted(value, result.dtype))
        return result

    def _may_fail(self, node: ast.expr) -> bool:
        """Whether it reads an element that only an earlier test may keep in bounds."""
        return any(
            isinstance(n, ast.Subscript) or (isinstance(n, ast.Name) and n.id in self.lazy) for n in ast.walk(node)
        )

    def _call(self, node: ast.Call) -> Value:
        match node.func:
            case ast.Call(func=ast.Name(id="decltype"), args=[ast.Name(id=name)]):
                like = self.meaning(name)
                own = (like if isinstance(like, Container) else as_scalar(like)).dtype
                return converted(values.cast(own, *map(self.value, node.args)), own)
            case ast.Name(id="symbol") if len(node.args) == 1:
                return self.value(node.args[0])
            case ast.Name(id="Subscript") if node.args:
                return self.value(ast.Subscript(node.args[0], ast.Tuple(node.args[1:])))
            case ast.Name(id="Attr") if len(node.args) == 2 and isinstance(node.args[1], ast.Name):
                return self.value(ast.Attribute(node.args[0], node.args[1].id))
            case ast.Name(id=name) if struct := next((s for s in self.structs if s.name == name), None):
                return self._struct(struct, node)
            case ast.Name(id=name) if self._in_subscript and name not in values.FUNCTIONS and not number_type(name):
                return self.value(ast.Subscript(node.func, ast.Tuple(node.args)))  # SymPy's way to write one
            case ast.Name(id=name):
                is_type = name not in ("int", "float", "complex")
                if name not in values.FUNCTIONS and number_type(name) is None:
                    self._lookup(name)  # a callback is refused as one
            case ast.Attribute(value=module, attr=name) if _is_module(module):
                is_type = True
            case _:
                raise no_counterpart(f"the function {excerpt(node.func)}")
        if node.keywords:
            raise no_counterpart(f"keyword arguments, as in {excerpt(node)}")
        operands = [self.value(operand) for operand in node.args]
        if is_type and (named := number_type(name)) is not None:
            is_index = self._in_subscript and named.kind in "iu" and len(operands) == 1
            return self.index(operands[0]) if is_index else values.cast(named, *operands)
        if self._in_subscript and name in ("Min", "Max"):
            operands = [self.index(operand) for operand in operands]
        return self._shared(values.call(name, *operands))

    def _struct(self, struct: Struct, node: ast.Call) -> Value:
        given = dict(zip(struct.members, node.args, strict=False)) | {word.arg: word.value for word in node.keywords}
        if given.keys() != set(struct.members):
            raise no_counterpart(f"a struct with members left out, as in {excerpt(node)}")
        return pack(*(converted(self.value(given[name]), struct.dtype[at]) for at, name in enumerate(struct.members)))

    def _attribute(self, node: ast.Attribute) -> Value:
        if _is_module(node.value):
            if number := {**values.NUMBERS, "e": math.e, "tau": math.tau}.get(node.attr):
                return number
        else:
            whole = as_scalar(self.value(node.value))
            positions = {
                s.members.index(node.attr) for s in self.structs if s.dtype == whole.dtype and node.attr in s.members
            }
            if len(positions) == 1:
                return whole.field(positions.pop())
            if node.attr in ("real", "imag"):
                return values.call(node.attr, whole)
        raise no_counterpart(f"the expression {excerpt(node)}")


def _dotted(node: ast.expr) -> str | None:
    match node:
        case ast.Name(id=name):
            return name
        case ast.Attribute(attr=member) | ast.Call(func=ast.Name(id="Attr"), args=[_, ast.Name(id=member)]):
            whole = _dotted(node.value if isinstance(node, ast.Attribute) else node.args[0])
            return whole and f"{whole}.{member}"
    return None


def _is_module(node: ast.expr) -> bool:
    return _dotted(node) in _MODULES
