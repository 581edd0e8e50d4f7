"""Typed scalar expression trees: what tasklets compute, and what conditions test."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, TypeAlias

import numpy as np

from sdflow.ir.dtypes import BOOL, FLOAT32, FLOAT64, INT64, DType, as_dtype, dtype_name, fields_of, kind_of, tuple_of
from sdflow.ir.operations import OPERATIONS
from sdflow.symbolic import Expr, ExprLike


def _operator(name: str) -> Callable[[Scalar, ScalarLike], Scalar]:
    return lambda self, other: op(name, self, other)


def _reflected(name: str) -> Callable[[Scalar, ScalarLike], Scalar]:
    return lambda self, other: op(name, other, self)


class Scalar:
    """A value of one dtype. The operators build trees with NumPy's promotion; `==` compares trees."""

    __array_ufunc__ = None  # so that a NumPy scalar on the left defers to the operators here

    dtype: DType

    @property
    def operands(self) -> tuple[Scalar, ...]:
        return ()

    def with_operands(self, operands: Sequence[Scalar]) -> Scalar:
        return self

    def walk(self) -> Iterator[Scalar]:
        """Every node, each before its operands, left to right."""
        pending: list[Scalar] = [self]
        while pending:
            node = pending.pop()
            yield node
            pending.extend(reversed(node.operands))

    def map(self, change: Callable[[Scalar], Scalar]) -> Scalar:
        """The tree with `change` applied to every node, operands first."""
        operands = [operand.map(change) for operand in self.operands]
        same = all(new is old for new, old in zip(operands, self.operands, strict=True))
        return change(self if same else self.with_operands(operands))

    @property
    def loads(self) -> list[Load]:
        """The distinct elements read, left to right."""
        return list(dict.fromkeys(node for node in self.walk() if isinstance(node, Load)))

    @property
    def symbols(self) -> frozenset[str]:
        names: set[str] = set()
        for node in self.walk():
            if isinstance(node, Index):
                names |= node.value.symbols
            elif isinstance(node, Load):
                names.update(*(index.symbols for index in node.indices))
        return frozenset(names)

    def substitute(self, values: Mapping[str, ExprLike]) -> Scalar:
        """Replace symbols."""

        def change(node: Scalar) -> Scalar:
            if isinstance(node, Index):
                return Index(node.value.substitute(values))
            if isinstance(node, Load):
                return replace(node, indices=tuple(index.substitute(values) for index in node.indices))
            return node

        return self.map(change)

    def bind(self, /, **ports: Scalar) -> Scalar:
        """Replace ports."""

        def change(node: Scalar) -> Scalar:
            if isinstance(node, Field):
                return node.operand.field(node.position)
            return ports.get(node.name, node) if isinstance(node, Port) else node

        return self.map(change)

    def astype(self, dtype: Any) -> Scalar:
        dtype = as_dtype(dtype)
        if dtype == self.dtype:
            return self
        if isinstance(self, Const) and np.can_cast(self.dtype, dtype, "same_kind"):
            with np.errstate(all="ignore"):
                return Const(np.array(self.value, self.dtype).astype(dtype).item(), dtype)
        return Cast(self, dtype)

    def field(self, position: int) -> Scalar:
        return self.operands[position] if isinstance(self, Pack) else Field(self, position)

    __add__, __radd__ = _operator("add"), _reflected("add")
    __sub__, __rsub__ = _operator("subtract"), _reflected("subtract")
    __mul__, __rmul__ = _operator("multiply"), _reflected("multiply")
    __truediv__, __rtruediv__ = _operator("divide"), _reflected("divide")
    __floordiv__, __mod__, __pow__ = _operator("floor_divide"), _operator("remainder"), _operator("power")
    __and__, __or__ = _operator("bitwise_and"), _operator("bitwise_or")
    __lt__, __le__ = _operator("less"), _operator("less_equal")
    __gt__, __ge__ = _operator("greater"), _operator("greater_equal")

    def __neg__(self) -> Scalar:
        return op("negative", self)

    def __invert__(self) -> Scalar:
        return op("invert", self)


ScalarLike: TypeAlias = Scalar | Expr | complex | np.generic


@dataclass(frozen=True, eq=False)
class Const(Scalar):
    """`value` is the Python number that the dtype holds exactly. NaN equals NaN here, and -0.0 is not 0.0."""

    value: Any
    dtype: DType

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Const) and (repr(self.value), self.dtype) == (repr(other.value), other.dtype)

    def __hash__(self) -> int:
        return hash(repr(self.value))

    def __str__(self) -> str:
        shortest = self.value if self.dtype.kind == "V" else self.dtype.type(self.value)
        return str(shortest)


@dataclass(frozen=True)
class Index(Scalar):
    """The value of an integer expression over symbols."""

    value: Expr
    dtype: DType = field(default=INT64, init=False, repr=False)

    def __str__(self) -> str:
        return str(self.value) if self.value.name or self.value.is_constant else f"({self.value})"


@dataclass(frozen=True)
class Load(Scalar):
    """One element of a tensor. Tasklets hold ports instead, and their edges say what is loaded."""

    tensor: str
    indices: tuple[Expr, ...]
    dtype: DType

    def __str__(self) -> str:
        return f"{self.tensor}[{', '.join(map(str, self.indices))}]" if self.indices else self.tensor


@dataclass(frozen=True)
class Port(Scalar):
    """An input of a tasklet or a combiner."""

    name: str
    dtype: DType

    def __str__(self) -> str:
        return self.name


@dataclass(frozen=True)
class Cast(Scalar):
    operand: Scalar
    dtype: DType

    def __post_init__(self) -> None:
        if self.dtype.names or self.operand.dtype.names:
            raise TypeError("a tuple cannot be cast")

    @property
    def operands(self) -> tuple[Scalar, ...]:
        return (self.operand,)

    def with_operands(self, operands: Sequence[Scalar]) -> Scalar:
        return Cast(operands[0], self.dtype)

    def __str__(self) -> str:
        return f"{dtype_name(self.dtype)}({self.operand})"


@dataclass(frozen=True)
class Op(Scalar):
    """One of `OPERATIONS`, on operands that already have the right types. `op` inserts the casts."""

    name: str
    args: tuple[Scalar, ...]
    dtype: DType = field(init=False, compare=False, repr=False)

    def __post_init__(self) -> None:
        if self.name not in OPERATIONS:
            raise TypeError(f"there is no operation {self.name[:40]!r}")
        object.__setattr__(self, "dtype", OPERATIONS[self.name].result_dtype(tuple(arg.dtype for arg in self.args)))

    @property
    def operands(self) -> tuple[Scalar, ...]:
        return self.args

    def with_operands(self, operands: Sequence[Scalar]) -> Scalar:
        return Op(self.name, tuple(operands))

    def __str__(self) -> str:
        symbol = OPERATIONS[self.name].symbol
        if not symbol:
            return f"{self.name}({', '.join(map(str, self.args))})"
        infix = [isinstance(arg, Op) and bool(OPERATIONS[arg.name].symbol) for arg in self.args]
        texts = map(str, self.args)
        return f" {symbol} ".join(f"({t})" if wrap or t[0] == "-" else t for t, wrap in zip(texts, infix, strict=True))


@dataclass(frozen=True)
class Pack(Scalar):
    """A tuple of values."""

    args: tuple[Scalar, ...]
    dtype: DType = field(init=False, compare=False, repr=False)

    def __post_init__(self) -> None:
        if not self.args:
            raise TypeError("a tuple needs a member")
        object.__setattr__(self, "dtype", tuple_of(*(arg.dtype for arg in self.args)))

    @property
    def operands(self) -> tuple[Scalar, ...]:
        return self.args

    def with_operands(self, operands: Sequence[Scalar]) -> Scalar:
        return Pack(tuple(operands))

    def __str__(self) -> str:
        return f"({', '.join(map(str, self.args))}{',' * (len(self.args) == 1)})"


@dataclass(frozen=True)
class Field(Scalar):
    """One member of a tuple."""

    operand: Scalar
    position: int
    dtype: DType = field(init=False, compare=False, repr=False)

    def __post_init__(self) -> None:
        members = fields_of(self.operand.dtype)
        if not 0 <= self.position < len(members):
            raise TypeError(f"{dtype_name(self.operand.dtype)} has no member {self.position}")
        object.__setattr__(self, "dtype", members[self.position])

    @property
    def operands(self) -> tuple[Scalar, ...]:
        return (self.operand,)

    def with_operands(self, operands: Sequence[Scalar]) -> Scalar:
        return Field(operands[0], self.position)

    def __str__(self) -> str:
        return f"{self.operand}.f{self.position}"


def const(value: Any, dtype: Any = None) -> Const:
    """A number rounded to `dtype`, which defaults to NumPy's choice. OverflowError if an integer does not fit."""
    with np.errstate(all="ignore"):
        array = np.array(value, None if dtype is None else as_dtype(dtype))
    return Const(array.item(), as_dtype(array.dtype))


def scalar(value: ScalarLike, dtype: DType | None = None) -> Scalar:
    """`value` as a tree, converted to `dtype` if that is given."""
    if isinstance(value, Expr):
        value = value.offset if value.is_constant else Index(value)
    if isinstance(value, Scalar):
        return value if dtype is None else value.astype(dtype)
    return const(value, dtype)


def pack(*members: ScalarLike) -> Scalar:
    return Pack(tuple(map(scalar, members)))


def where(condition: ScalarLike, chosen: ScalarLike, other: ScalarLike) -> Scalar:
    """Both sides are evaluated, so both must be in bounds."""
    return op("where", condition, chosen, other)


def op(name: str, *operands: ScalarLike) -> Scalar:
    """An operation with NumPy 2's promotion, in which Python numbers and `Expr`s are weak. TypeError if it has none."""
    if name == "where":
        dtype = promoted(operands[1:])
        return Op(name, (scalar(operands[0]).astype(BOOL), *(scalar(value, dtype) for value in operands[1:])))
    if name.startswith("logical_"):
        return Op(name, tuple(scalar(value).astype(BOOL) for value in operands))
    if name == "ldexp":
        return Op(name, (scalar(operands[0], _operand_dtype(name, operands[:1])), *map(scalar, operands[1:])))
    dtype = _operand_dtype(name, operands)
    return Op(name, tuple(scalar(value, dtype) for value in operands))


def promoted(operands: Sequence[ScalarLike]) -> DType:
    """NumPy's result type for the operands."""
    strong = [value.dtype for value in operands if isinstance(value, Scalar | np.generic)]
    if strong and len(strong) == len(operands) and all(dtype == strong[0] for dtype in strong):
        return strong[0]
    weak = [0 if isinstance(value, Expr) else value for value in operands if not isinstance(value, Scalar | np.generic)]
    if strong and all(dtype.name == "bfloat16" for dtype in strong) and not any(isinstance(w, complex) for w in weak):
        return strong[0]
    return as_dtype(np.result_type(*strong, *(type(value)() for value in weak)))


def _operand_dtype(name: str, operands: Sequence[ScalarLike]) -> DType:
    """The promoted type, raised to the first kind that the operation has."""
    if name not in OPERATIONS:
        raise TypeError(f"there is no operation {name[:40]!r}")
    dtype, kinds = promoted(operands), OPERATIONS[name].kinds
    kind = kind_of(dtype)
    if name == "complex":
        return np.promote_types(dtype, FLOAT32)
    if kind in kinds or kind not in "biu" or (kind == "b" and name in ("subtract", "negative", "sign")):
        return dtype
    if "i" in kinds:
        return np.dtype(np.int8)
    return FLOAT64 if name == "divide" else np.promote_types(dtype, np.float16)
