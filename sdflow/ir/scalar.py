"""Typed scalar expressions: what tasklets compute, and what conditions test.

They are hash-consed: equal expressions are one object. An expression is thus a DAG, and the methods here visit each
of its nodes once, however often it is used.
"""

from __future__ import annotations

import threading
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from functools import cached_property
from itertools import count
from typing import Any, Self, TypeAlias, TypeVar
from weakref import WeakValueDictionary

import numpy as np

from sdflow.ir.dtypes import BOOL, FLOAT32, FLOAT64, INT64, DType, as_dtype, dtype_name, fields_of, kind_of, tuple_of
from sdflow.ir.operations import OPERATIONS
from sdflow.symbolic import Expr, ExprLike

T = TypeVar("T")

_LARGEST_REPEATED = 12
"""Text and files spell out a part of up to this many nodes at each use, and refer back to a larger one."""


def _operator(name: str) -> Callable[[Scalar, ScalarLike], Scalar]:
    return lambda self, other: op(name, self, other)


def _reflected(name: str) -> Callable[[Scalar, ScalarLike], Scalar]:
    return lambda self, other: op(name, other, self)


class Scalar:
    """A value of one dtype. The operators build expressions with NumPy's promotion; `==` compares their forms."""

    __array_ufunc__ = None  # so that a NumPy scalar on the left defers to the operators here

    dtype: DType
    depth = 1
    tree_size = 1
    """How many nodes there would be if none were shared."""

    @property
    def operands(self) -> tuple[Scalar, ...]:
        return ()

    def with_operands(self, operands: Sequence[Scalar]) -> Scalar:
        return self

    def walk(self) -> Iterator[Scalar]:
        """Each distinct node once, before its operands."""
        return reversed([*_below(self, reversed), self])

    def bottom_up(self) -> tuple[Scalar, ...]:
        """Each distinct node once, after its operands, from left to right."""
        return (*self._descendants, self) if self.operands else (self,)

    @cached_property
    def _descendants(self) -> list[Scalar]:
        return _below(self, iter)

    def fold(self, combine: Callable[[Scalar, list[T]], T]) -> T:
        """Compute a result for each distinct node from the results for its operands, and return the last."""
        results: dict[Scalar, T] = {}
        for node in self.bottom_up():
            results[node] = combine(node, [results[operand] for operand in node.operands])
        return results[self]

    def map(self, change: Callable[[Scalar], Scalar]) -> Scalar:
        """The expression with `change` applied to each distinct node, operands first."""
        changed: dict[Scalar, Scalar] = {}
        for old in self.bottom_up():
            operands, new = old.operands, old
            if not changed.keys().isdisjoint(operands):
                new = old.with_operands([changed.get(operand, operand) for operand in operands])
            if (new := change(new)) is not old:
                changed[old] = new
        return changed.get(self, self)

    def use_counts(self) -> Counter[Scalar]:
        """How often each node is an operand. The root counts once."""
        return Counter([self, *(operand for node in self.bottom_up() for operand in node.operands)])

    def shared_parts(self) -> set[Scalar]:
        """The nodes that are used more than once and are too large to be written out each time."""
        if self.tree_size <= 2 * _LARGEST_REPEATED:
            return set()
        return {node for node, uses in self.use_counts().items() if uses > 1 and node.tree_size > _LARGEST_REPEATED}

    @property
    def loads(self) -> list[Load]:
        """The distinct elements read, left to right."""
        return [node for node in self.bottom_up() if isinstance(node, Load)]

    @cached_property
    def symbols(self) -> frozenset[str]:
        names: set[str] = set()
        for node in self.bottom_up():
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


def _below(root: Scalar, order: Callable[[tuple[Scalar, ...]], Iterator[Scalar]]) -> list[Scalar]:
    """The distinct nodes under a root in postorder. The stack is explicit because a chain may be thousands long."""
    done: dict[Scalar, None] = {}
    pending = [(root, order(root.operands))]
    while pending:
        for operand in pending[-1][1]:
            if operand.operands and operand not in done:
                pending.append((operand, order(operand.operands)))
                break
            done[operand] = None
        else:
            done[pending.pop()[0]] = None
    return list(done)[:-1]


_NODES: WeakValueDictionary[tuple[object, ...], Any] = WeakValueDictionary()
_NODES_LOCK = threading.Lock()


@dataclass(frozen=True, eq=False, init=False, repr=False)
class _Unique(Scalar):
    """A node of which there is one for each value of its fields, so that identity is equality."""

    @classmethod
    def _known(cls, *key: object) -> Self | None:
        return _NODES.get((cls, *key))

    @classmethod
    def _make(cls, *key: object, **values: Any) -> Self:
        node = object.__new__(cls)
        node.__dict__.update(values)
        if operands := node.operands:
            depth, size = max(operand.depth for operand in operands), sum(operand.tree_size for operand in operands)
            node.__dict__.update(depth=depth + 1, tree_size=size + 1)
        with _NODES_LOCK:
            unique: Self = _NODES.setdefault((cls, *key), node)
        return unique

    def __reduce__(self) -> tuple[type[Self], tuple[Any, ...]]:
        return type(self), tuple(getattr(self, own.name) for own in fields(self) if own.init)

    def _spelling(self) -> Sequence[str | Scalar]:
        """The node's text, with its operands in their places."""
        raise NotImplementedError

    def __str__(self) -> str:
        """A shared part is named where it first appears, as in `(t0 := x * y) + t0`."""
        shared, names, text = self.shared_parts(), dict[Scalar, str](), []
        unused = _unused_names(self)
        pending: list[str | Scalar] = [self]
        while pending:
            part = pending.pop()
            if not isinstance(part, _Unique) or part in names:
                text.append(names[part] if isinstance(part, _Unique) else str(part))
            elif part in shared:
                names[part] = next(unused)
                pending += [")", *reversed(part._spelling()), f"({names[part]} := "]
            else:
                pending += reversed(part._spelling())
        return "".join(text)

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self}: {dtype_name(self.dtype)}>"


def _unused_names(value: Scalar) -> Iterator[str]:
    ports = (node.name for node in value.bottom_up() if isinstance(node, Port))
    taken = value.symbols.union(ports, (load.tensor for load in value.loads))
    yield from (name for number in count() if (name := f"t{number}") not in taken)


def _separated(separator: str, parts: Sequence[Sequence[str | Scalar]]) -> list[str | Scalar]:
    return [piece for part in parts for piece in (separator, *part)][1:]


@dataclass(frozen=True, eq=False, init=False, repr=False)
class Const(_Unique):
    """`value` is the Python number that the dtype holds exactly. Constants are equal if their bits are."""

    value: Any
    dtype: DType

    def __new__(cls, value: Any, dtype: DType) -> Const:
        bits = repr(value) if value == value else np.array(value).tobytes()
        return cls._known(bits, dtype) or cls._make(bits, dtype, value=value, dtype=dtype)

    def _spelling(self) -> Sequence[str]:
        return [str(self.value if self.dtype.kind == "V" else self.dtype.type(self.value))]


@dataclass(frozen=True, eq=False, init=False, repr=False)
class Index(_Unique):
    """The value of an integer expression over symbols."""

    value: Expr
    dtype: DType = field(default=INT64, init=False)

    def __new__(cls, value: Expr) -> Index:
        return cls._known(value) or cls._make(value, value=value)

    def _spelling(self) -> Sequence[str]:
        return [str(self.value) if self.value.name or self.value.is_constant else f"({self.value})"]


@dataclass(frozen=True, eq=False, init=False, repr=False)
class Load(_Unique):
    """One element of a tensor. Tasklets hold ports instead, and their edges say what is loaded."""

    tensor: str
    indices: tuple[Expr, ...]
    dtype: DType

    def __new__(cls, tensor: str, indices: tuple[Expr, ...], dtype: DType) -> Load:
        key = tensor, indices, dtype
        return cls._known(*key) or cls._make(*key, tensor=tensor, indices=indices, dtype=dtype)

    def _spelling(self) -> Sequence[str]:
        return [f"{self.tensor}[{', '.join(map(str, self.indices))}]" if self.indices else self.tensor]


@dataclass(frozen=True, eq=False, init=False, repr=False)
class Port(_Unique):
    """An input of a tasklet or a combiner."""

    name: str
    dtype: DType

    def __new__(cls, name: str, dtype: DType) -> Port:
        return cls._known(name, dtype) or cls._make(name, dtype, name=name, dtype=dtype)

    def _spelling(self) -> Sequence[str]:
        return [self.name]


@dataclass(frozen=True, eq=False, init=False, repr=False)
class Cast(_Unique):
    operand: Scalar
    dtype: DType

    def __new__(cls, operand: Scalar, dtype: DType) -> Cast:
        if dtype.names or operand.dtype.names:
            raise TypeError("a tuple cannot be cast")
        return cls._known(operand, dtype) or cls._make(operand, dtype, operand=operand, dtype=dtype)

    @property
    def operands(self) -> tuple[Scalar, ...]:
        return (self.operand,)

    def with_operands(self, operands: Sequence[Scalar]) -> Scalar:
        return Cast(operands[0], self.dtype)

    def _spelling(self) -> Sequence[str | Scalar]:
        return [f"{dtype_name(self.dtype)}(", self.operand, ")"]


@dataclass(frozen=True, eq=False, init=False, repr=False)
class Op(_Unique):
    """One of `OPERATIONS`, on operands that already have the right types. `op` inserts the casts."""

    name: str
    args: tuple[Scalar, ...]
    dtype: DType = field(init=False)

    def __new__(cls, name: str, args: tuple[Scalar, ...]) -> Op:
        if known := cls._known(name, args):
            return known
        if name not in OPERATIONS:
            raise TypeError(f"there is no operation {name[:40]!r}")
        dtype = OPERATIONS[name].result_dtype(tuple(arg.dtype for arg in args))
        return cls._make(name, args, name=name, args=args, dtype=dtype)

    @property
    def operands(self) -> tuple[Scalar, ...]:
        return self.args

    def with_operands(self, operands: Sequence[Scalar]) -> Scalar:
        return Op(self.name, tuple(operands))

    def _spelling(self) -> Sequence[str | Scalar]:
        symbol = OPERATIONS[self.name].symbol
        if not symbol:
            return [f"{self.name}(", *_separated(", ", [[arg] for arg in self.args]), ")"]
        return _separated(f" {symbol} ", [("(", arg, ")") if _binds_loosely(arg) else (arg,) for arg in self.args])


def _binds_loosely(value: Scalar) -> bool:
    if isinstance(value, Op):
        return bool(OPERATIONS[value.name].symbol)
    return not value.operands and str(value).startswith("-")


@dataclass(frozen=True, eq=False, init=False, repr=False)
class Pack(_Unique):
    """A tuple of values."""

    args: tuple[Scalar, ...]
    dtype: DType = field(init=False)

    def __new__(cls, args: tuple[Scalar, ...]) -> Pack:
        if not args:
            raise TypeError("a tuple needs a member")
        return cls._known(args) or cls._make(args, args=args, dtype=tuple_of(*(arg.dtype for arg in args)))

    @property
    def operands(self) -> tuple[Scalar, ...]:
        return self.args

    def with_operands(self, operands: Sequence[Scalar]) -> Scalar:
        return Pack(tuple(operands))

    def _spelling(self) -> Sequence[str | Scalar]:
        return ["(", *_separated(", ", [[arg] for arg in self.args]), ",)" if len(self.args) == 1 else ")"]


@dataclass(frozen=True, eq=False, init=False, repr=False)
class Field(_Unique):
    """One member of a tuple."""

    operand: Scalar
    position: int
    dtype: DType = field(init=False)

    def __new__(cls, operand: Scalar, position: int) -> Field:
        if known := cls._known(operand, position):
            return known
        members = fields_of(operand.dtype)
        if not 0 <= position < len(members):
            raise TypeError(f"{dtype_name(operand.dtype)} has no member {position}")
        return cls._make(operand, position, operand=operand, position=position, dtype=members[position])

    @property
    def operands(self) -> tuple[Scalar, ...]:
        return (self.operand,)

    def with_operands(self, operands: Sequence[Scalar]) -> Scalar:
        return Field(operands[0], self.position)

    def _spelling(self) -> Sequence[str | Scalar]:
        return [self.operand, f".f{self.position}"]


def const(value: Any, dtype: Any = None) -> Const:
    """A number rounded to `dtype`, which defaults to NumPy's choice. OverflowError if an integer does not fit."""
    with np.errstate(all="ignore"):
        array = np.array(value, None if dtype is None else as_dtype(dtype))
    return Const(array.item(), as_dtype(array.dtype))


def scalar(value: ScalarLike, dtype: DType | None = None) -> Scalar:
    """`value` as an expression, converted to `dtype` if that is given."""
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
