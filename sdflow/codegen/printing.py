"""Integer expressions and scalar trees as C++ and CUDA text."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import reduce
from typing import Self

from sdflow.analysis import facts_inside
from sdflow.codegen.context import ModuleContext
from sdflow.codegen.spelling import (
    ARITHMETIC,
    COMPARISONS,
    Code,
    Tightness,
    call,
    ctype,
    infix,
    integer,
    is_builtin,
    literal,
    packed,
    prefix,
)
from sdflow.codegen.writer import Writer
from sdflow.ir import Cast, Const, Field, Index, Load, Nest, Op, Pack, Scalar
from sdflow.ir.dtypes import BOOL, INT64
from sdflow.lowering.functions import half_exponents, is_approximate
from sdflow.lowering.indices import derivations_in, simplified
from sdflow.lowering.repeats import Repeat
from sdflow.symbolic import ZERO, Condition, Expr, Func, at_least, unequal
from sdflow.symbolic.expr import Atom
from sdflow.symbolic.facts import Facts

_LONGEST_EXPRESSION = 90
_LOGIC = {"logical_and": "&&", "logical_or": "||", "bitwise_and": "&&", "bitwise_or": "||"}


@dataclass(frozen=True)
class Printer:
    """Prints expressions as they are meant inside `scope`, where `facts` hold. Temporaries go to `out`.

    Subclasses change the leaves (`symbol`, `element`) or any node (`node`).
    """

    context: ModuleContext
    out: Writer
    scope: Nest
    facts: Facts

    def inside(self, scope: Nest) -> Self:
        """For the whole body of a scope, so nothing is known of the symbols that it assigns."""
        return replace(self, scope=scope, facts=facts_inside(scope).without(scope.body.uses.assigned))

    def assuming(self, *conditions: Condition) -> Self:
        return replace(self, facts=self.facts.assuming(*conditions))

    # ---- Integers ----

    def symbol(self, name: str) -> str:
        return self.out.use(self.context.names[name])

    def define_index(self, name: str, value: Callable[[], object], type_: str = "int64_t") -> None:
        """Give a symbol its value, in a line that is left out if nothing uses it."""
        spelled = self.context.names[name]
        self.out.define(spelled, lambda: f"const {type_} {spelled} = {value()};")

    def index(self, value: Expr) -> Code:
        return self.polynomial(simplified(value, derivations_in(self.scope)))

    def condition(self, condition: Condition) -> Code:
        gains, losses = condition.sides
        if condition.relation != ">=":
            return infix(self.index(gains), condition.relation, self.index(losses), BOOL)
        if losses.offset or not gains.offset:
            strict = losses.offset > 0
            return infix(self.index(losses - int(strict)), "<" if strict else "<=", self.index(gains), BOOL)
        return infix(self.index(losses), "<", self.index(gains + 1), BOOL)

    def polynomial(self, value: Expr) -> Code:
        if value.is_constant:
            return Code(integer(value.offset), INT64, Tightness.PREFIX if value.offset < 0 else Tightness.ATOM)
        sum_: Code | None = None
        for atoms, factor in sorted(value.terms, key=lambda term: term[1] < 0):
            parts = [Code(integer(abs(factor)), INT64)] if abs(factor) != 1 or not atoms else []
            term = reduce(lambda left, right: infix(left, "*", right, INT64), [*parts, *map(self._atom, atoms)])
            if sum_ is None:
                sum_ = term if factor > 0 else prefix("-", term)
            else:
                sum_ = infix(sum_, "+" if factor > 0 else "-", term, INT64)
        assert sum_ is not None
        return sum_

    def _atom(self, atom: Atom) -> Code:
        if isinstance(atom, str):
            return Code(self.symbol(atom), INT64)
        operands = [self.polynomial(arg) for arg in atom.args]
        if atom.kind in ("min", "max"):
            return reduce(lambda left, right: call(f"sd::{atom.kind}", INT64, left, right), operands)
        return self._division(atom, *operands)

    def _division(self, func: Func, dividend: Code, divisor: Code) -> Code:
        """The cheapest spelling that floors."""
        quotient, by = func.kind == "floordiv", func.args[1].constant or 0
        if by > 0 and by.bit_count() == 1:
            symbol, operand = (">>", by.bit_length() - 1) if quotient else ("&", by - 1)
            return infix(dividend, symbol, Code(str(operand), INT64), INT64)
        if self.facts.proves(at_least(func.args[1], 1)) and self.facts.proves(at_least(func.args[0], 0)):
            return infix(dividend, "/" if quotient else "%", divisor, INT64)
        if self.facts.proves(unequal(func.args[1], 0)):
            return call(f"sd::{func.kind}", INT64, dividend, divisor)
        return call(f"sd::{'floor_divide' if quotient else 'remainder'}<int64_t>", INT64, dividend, divisor)

    # ---- Scalars ----

    def element(self, element: Load) -> Code:
        """An element of a tensor, to read or to assign to."""
        tensor, name = self.scope.tensor(element.tensor), self.context.names[element.tensor]
        if self.context.is_variable(tensor):
            return Code(name, tensor.dtype)
        return Code(f"{name}[{self.index(tensor.offset(element.indices))}]", tensor.dtype)

    def argument(self, tensor: str, repeat: Repeat | None) -> str:
        """What the code of a nest is given for one of its tensors: by that nest, or by one that repeats it."""
        name, offset = repeat.tensors[tensor] if repeat else (tensor, ZERO)
        spelled = self.context.names[name]
        return spelled if offset == 0 else f"{spelled} + {self.index(offset).binding(Tightness.ATOM)}"

    def scalar(self, tree: Scalar) -> Code:
        """The tree's value. Parts that occur twice, or grow long, are first written to temporaries."""
        uses, printed = tree.use_counts(), dict[Scalar, Code]()
        for node in tree.bottom_up():
            code = self.node(node, [printed[operand] for operand in node.operands])
            is_shared = uses[node] > 1 and not isinstance(node, Const | Field)
            is_long = node is not tree and len(code.text) > _LONGEST_EXPRESSION
            printed[node] = self.named(code) if is_shared or is_long else code
        return printed[tree]

    def named(self, code: Code, hint: str = "t") -> Code:
        """The value in a variable, so that it can be mentioned many times."""
        if code.text.isidentifier():
            return code
        name = self.context.names.fresh(hint)
        self.out.line(f"const {'auto' if code.is_vector else ctype(code.dtype)} {name} = {code};")
        return Code(name, code.dtype, is_vector=code.is_vector)

    def node(self, node: Scalar, operands: Sequence[Code]) -> Code:
        """One node of a tree, given its printed operands."""
        if node.dtype.kind == "c":
            self.context.headers.add("complex.h")
        match node:
            case Code():
                return node
            case Const():
                return literal(node)
            case Index():
                return call("int64_t", INT64, self.index(node.value))
            case Load():
                return self.element(node)
            case Cast():
                return call(f"sd::cast<{ctype(node.dtype)}>", node.dtype, *operands)
            case Pack():
                return packed(ctype(node.dtype), node.dtype, operands)
            case Field():
                text = f"{operands[0].binding(Tightness.ATOM)}.f{node.position}"
                return Code(text, node.dtype, is_vector=operands[0].is_vector)
            case Op():
                self.context.headers.update(["elementary.h"] * is_approximate(node))
                return _operation(node, operands)
        raise AssertionError(f"{node} is not bound to a value")


def _operation(node: Op, operands: Sequence[Code]) -> Code:
    """An operator where C++ means what NumPy means, and otherwise the function of scalar.h."""
    name, dtype = node.name, operands[-1].dtype
    if short := small_power(node, operands[0]):
        return short
    if name == "where":
        condition, chosen, other = (operand.binding(Tightness.SUM) for operand in operands)
        return Code(f"{condition} ? {chosen} : {other}", dtype, Tightness.LOOSE)
    real = is_builtin(dtype) and dtype.kind == "f"
    symbols = {
        **(COMPARISONS if is_builtin(dtype) else {}),
        **(ARITHMETIC if real else _LOGIC if dtype == BOOL else {}),
    }
    if name in symbols:
        return infix(operands[0], symbols[name], operands[1], node.dtype)
    if (real and name == "negative") or (dtype == BOOL and name in ("logical_not", "invert")):
        return prefix("-" if real else "!", operands[0])
    return call(f"sd::{name}", node.dtype, *operands)


def small_power(node: Op, base: Code) -> Code | None:
    halves = half_exponents(node)
    return None if halves is None else call(f"sd::small_power<{halves}, {ctype(node.dtype)}>", node.dtype, base)
