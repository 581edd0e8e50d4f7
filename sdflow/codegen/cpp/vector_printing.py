"""Scalar trees as vector code. What is the same in all lanes stays scalar until it meets something that is not."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace

from sdflow.analysis.widths import short_index
from sdflow.codegen.printing import Printer, small_power
from sdflow.codegen.spelling import ARITHMETIC, COMPARISONS, Code, Tightness, call, ctype, infix, packed, prefix
from sdflow.ir import Cast, Const, DType, Field, Index, Load, Map, Nest, Op, Pack, Scalar, Schedule
from sdflow.ir.dtypes import BOOL, FLOAT32, INT32, INT64, fields_of, is_half, real_part
from sdflow.ir.operations import ELEMENTARY
from sdflow.lowering.cpu.vectors import SimdLanes
from sdflow.lowering.indices import resolved
from sdflow.symbolic import ZERO, Expr

_LONGEST_PERMUTED_STRIDE = 16
_ORDERED = "minimum maximum fmin fmax absolute sign negative"
_EXACT = {
    "f": f"{_ORDERED} fma sqrt floor ceil trunc rint copysign isnan isinf isfinite signbit".split(),
    **dict.fromkeys("iu", f"{_ORDERED} invert left_shift right_shift".split()),
}
_BITWISE = {"bitwise_and": "&", "bitwise_or": "|", "bitwise_xor": "^"}
_OPERATORS = {
    "f": ARITHMETIC | COMPARISONS,
    **dict.fromkeys("iu", ARITHMETIC | COMPARISONS | _BITWISE),
    "b": _BITWISE
    | dict.fromkeys(("logical_and", "multiply", "minimum", "fmin"), "&")
    | dict.fromkeys(("logical_or", "add", "maximum", "fmax"), "|")
    | dict.fromkeys(("logical_xor", "not_equal"), "^"),
}


@dataclass(frozen=True)
class Address:
    """An element in memory: `base[offset]`, and then `member` of it, such as ".f0"."""

    base: str
    offset: Expr
    dtype: DType
    member: str = ""
    pitch: int = 1
    """How many values of `dtype` fit in one element of the array."""

    def parts(self) -> list[Address]:
        return [
            replace(
                self, dtype=dtype, member=self.member + name, pitch=self.pitch * self.dtype.itemsize // dtype.itemsize
            )
            for name, dtype in members_of(self.dtype)
        ]

    def code(self, printer: Printer) -> Code:
        return Code(f"{self.base}[{printer.index(self.offset)}]{self.member}", self.dtype)


def address_of(printer: Printer, element: Load) -> Address:
    tensor = printer.scope.tensor(element.tensor)
    return Address(printer.context.names[tensor.name], tensor.offset(element.indices), tensor.dtype)


def members_of(dtype: DType) -> list[tuple[str, DType]]:
    """The parts of a tuple or a complex number. In vector code each is a vector of its own."""
    if dtype.kind == "c":
        return [(".re", real_part(dtype)), (".im", real_part(dtype))]
    return [(f".f{position}", member) for position, member in enumerate(fields_of(dtype))]


def vector_type(dtype: DType, lanes: SimdLanes) -> str:
    if dtype.kind == "c":
        return f"sd::complex_of<{vector_type(real_part(dtype), lanes)}>"
    if members := fields_of(dtype):
        return f"sd::tuple<{', '.join(vector_type(member, lanes) for member in members)}>"
    return (
        f"sd::mask<{lanes.lane_bytes}, {lanes.width}>" if dtype == BOOL else f"sd::vec<{ctype(dtype)}, {lanes.width}>"
    )


@dataclass(frozen=True)
class LanePrinter(Printer):
    """Prints scalar code for one lane of a vector map, whose number is in the variable `lane`."""

    lanes: SimdLanes
    lane: str

    def symbol(self, name: str) -> str:
        spelled = super().symbol(name)
        if name == self.lanes.axis.name:
            step = self.lanes.axis.range.step
            return f"({spelled} + {self.lane}{'' if step == 1 else f' * ({self.polynomial(step)})'})"
        return f"{spelled}[{self.lane}]" if name in self.lanes.irregular else spelled

    def index(self, value: Expr) -> Code:
        return super().index(resolved(value, self.lanes.derivations(self.scope)))

    def node(self, node: Scalar, operands: Sequence[Code]) -> Code:
        code = super().node(node, operands)
        is_vector = code.is_vector or (isinstance(node, Load) and node.tensor in self.lanes.variables)
        return lane_of(code, self.lane) if is_vector else code


def lane_of(vector: Code, lane: str) -> Code:
    text = vector.binding(Tightness.ATOM)
    if members := members_of(vector.dtype):
        parts = [lane_of(Code(text + name, dtype), lane) for name, dtype in members]
        return packed(ctype(vector.dtype), vector.dtype, parts)
    return Code(f"{text}[{lane}]", vector.dtype)


@dataclass(frozen=True)
class VectorPrinter(Printer):
    """Prints one register's worth of a vector map. Indices have the values that they have in its first lane.

    `group` numbers the register within the map. `active` counts the lanes that run, unless all do.
    `columns` has the variable and the position of each element that is held transposed.
    """

    lanes: SimdLanes
    group: str = "0"
    active: str | None = None
    columns: Mapping[tuple[Nest, Load], tuple[str, Expr]] = field(default_factory=dict)

    @classmethod
    def of(cls, printer: Printer, lanes: SimdLanes, group: str = "0", active: str | None = None) -> VectorPrinter:
        printer.context.headers.add("vector.h")
        return cls(printer.context, printer.out, printer.scope, printer.facts, lanes, group, active)

    def vector(self, tree: Scalar) -> Code:
        """The tree's value in every lane, whether or not it varies."""
        return self._spread(self.scalar(tree))

    def scalar(self, tree: Scalar) -> Code:
        return super().scalar(tree.map(self._short_count))

    def _short_count(self, node: Scalar) -> Scalar:
        """A cast that needs only 32 bits of an index counts in those."""
        index = short_index(node, self.facts)
        if index is None or not self.lanes.is_varying_leaf(node.operands[0], self.scope):
            return node
        return self._cast(self._count_up(index, INT32), node.dtype)

    def node(self, node: Scalar, operands: Sequence[Code]) -> Code:
        if self.lanes.is_varying_leaf(node, self.scope):
            return self._count_up(node.value, INT64) if isinstance(node, Index) else self._load(node)
        if isinstance(node, Field) or not any(operand.is_vector for operand in operands):
            return super().node(node, operands)
        if isinstance(node, Pack):
            return self._packed(node.dtype, [self._spread(operand) for operand in operands])
        if isinstance(node, Cast):
            return self._cast(operands[0], node.dtype)
        assert isinstance(node, Op)
        return small_power(node, operands[0]) or self._operation(node.name, node.dtype, operands)

    # ---- Values ----

    def _packed(self, dtype: DType, members: Sequence[Code]) -> Code:
        deduced = dtype.names and len(members) > 1 and BOOL not in fields_of(dtype)
        return packed("sd::tuple" if deduced else vector_type(dtype, self.lanes), dtype, members)

    def _members(self, value: Code) -> list[Code]:
        if value.members:
            return list(value.members)
        whole = value if value.text.endswith("]") else self.named(value)
        return [Code(f"{whole}{name}", dtype, is_vector=whole.is_vector) for name, dtype in members_of(value.dtype)]

    def _memberwise(self, function: Callable[..., Code], *values: Code) -> Code:
        if not members_of(values[0].dtype):
            return function(*values)
        columns = zip(*map(self._members, values), strict=True)
        return self._packed(values[0].dtype, [self._memberwise(function, *column) for column in columns])

    def _spread(self, value: Code) -> Code:
        def splat(part: Code) -> Code:
            return Code(f"{vector_type(part.dtype, self.lanes)}({part})", part.dtype, is_vector=True)

        return value if value.is_vector else self._memberwise(splat, value)

    def _count_up(self, index: Expr, dtype: DType) -> Code:
        slope = self.lanes.slope(index, self.scope)
        if slope is None:
            shared, pattern = self._pattern(index) or (ZERO, index)
            steps = self._collect(dtype, lambda lane: call(ctype(dtype), dtype, lane.index(pattern)), self.active)
            return steps if shared == 0 else infix(steps, "+", self.index(shared), dtype)
        steps = Code(f"sd::iota<{ctype(dtype)}, {self.lanes.width}>()", dtype, is_vector=True)
        steps = steps if slope == 1 else infix(steps, "*", self.index(slope), dtype)
        # What all registers of a chunk share is then broadcast once.
        shared, own = self._pattern(index) or (index, ZERO)
        for part in (own, shared):
            steps = steps if part == 0 else infix(steps, "+", self.index(part), dtype)
        return steps

    def _pattern(self, value: Expr) -> tuple[Expr, Expr] | None:
        """An expression as a part that all lanes share, and a part that depends on nothing but the lane."""
        value, name = resolved(value, self.lanes.derivations(self.scope)), self.lanes.axis.name
        pattern = Expr({atoms: factor for atoms, factor in value.terms if name in Expr({atoms: 1}).symbols})
        is_fixed = pattern.symbols == {name} and self.lanes.groups and not value.symbols & self.lanes.irregular
        return (value - pattern, pattern) if is_fixed else None

    def _cast(self, value: Code, dtype: DType) -> Code:
        if value.dtype.kind == "c":
            real, imaginary = (self._cast(part, real_part(dtype)) for part in self._members(value))
            if dtype == BOOL:
                return infix(real, "|", imaginary, BOOL)
            return self._packed(dtype, [real, imaginary]) if dtype.kind == "c" else real
        if dtype.kind == "c":
            return self._packed(dtype, [self._cast(value, real_part(dtype)), self.vector(Const(0.0, real_part(dtype)))])
        return value if value.dtype == dtype else call(f"sd::cast<{ctype(dtype)}>", dtype, value)

    def _operation(self, name: str, dtype: DType, operands: Sequence[Code]) -> Code:
        main = operands[-1].dtype if name == "where" else operands[0].dtype
        if name == "where":
            condition = self._spread(operands[0])
            condition = self.named(condition) if members_of(main) else condition
            sides = map(self._spread, operands[1:])
            return self._memberwise(lambda a, b: call("sd::where", a.dtype, condition, a, b), *sides)
        if name == "complex":
            return self._packed(dtype, [self._spread(operand) for operand in operands])
        if is_half(main) and (name in _OPERATORS["f"] or name in _EXACT["f"] or name in ELEMENTARY):
            wide = [self._cast(operand, FLOAT32) for operand in operands]
            return self._cast(self._operation(name, FLOAT32 if dtype == main else dtype, wide), dtype)
        if symbol := _OPERATORS.get(main.kind, {}).get(name):
            left, right = map(self._spread, operands) if main == BOOL else operands
            return infix(left, symbol, right, dtype)
        if main == BOOL and name in ("logical_not", "invert"):
            return prefix("!", operands[0])
        if main.kind == "c" or (main.kind == "f" and name in ELEMENTARY):
            self.context.headers.update(("vector_math.h", *["complex.h"] * (main.kind == "c")))
        elif name not in _EXACT.get(main.kind, ()):
            kept = tuple(self.named(operand) for operand in operands)
            return self._collect(
                dtype,
                lambda lane: lane.node(Op(name, kept), [lane.node(code, ()) for code in kept]),
                str(self.lanes.width),
            )
        return call(f"sd::{name}", dtype, *map(self._spread, operands))

    def masked(self, value: Code, otherwise: Scalar) -> Code:
        """The value in the active lanes, and `otherwise` in the rest."""
        if self.active is None:
            return value
        active = Code(f"sd::first<{self.lanes.width}>({self.active})", BOOL, is_vector=True)
        return self._operation("where", value.dtype, [active, value, self.scalar(otherwise)])

    def exchanged(self, value: Code, distance: str) -> Code:
        return self._memberwise(lambda part: call("sd::exchange", part.dtype, part, Code(distance, INT64)), value)

    # ---- One lane at a time ----

    def _lane_printer(self) -> LanePrinter:
        return LanePrinter(self.context, self.out, self.scope, self.facts, self.lanes, self.context.names.own("lane"))

    def _collect(self, dtype: DType, value: Callable[[LanePrinter], Code], count: str | None) -> Code:
        lane, name = self._lane_printer(), self.context.names.fresh("collected")
        head = f"const auto {name} = sd::collect<{self.lanes.width}>([&](int64_t {lane.lane}) SD_LAMBDA"
        self.out.line(f"{head} {{ return {value(lane)}; }}{f', {count}' if count else ''});")
        return Code(name, dtype, is_vector=True)

    @contextmanager
    def each_lane(self) -> Iterator[LanePrinter]:
        lane = self._lane_printer()
        loop = f"for (int64_t {lane.lane} = 0; {lane.lane} < {self._lane_count()}; ++{lane.lane})"
        with self.out.block(loop if self.active else f"SD_UNROLL {loop}"):
            yield lane

    def _lane_count(self) -> str:
        return self.active or str(self.lanes.width)

    # ---- Memory ----

    def stride(self, address: Address) -> Expr | None:
        slope = self.lanes.slope(address.offset, self.scope)
        return slope if slope is None else self.facts.simplify(slope * address.pitch)

    def _load(self, element: Scalar) -> Code:
        assert isinstance(element, Load)
        return self.held(element) or self._load_member(element) or self.load(address_of(self, element))

    def held(self, element: Load) -> Code | None:
        """The vector variable that stands for an element, if there is one."""
        if element.tensor in self.lanes.variables:
            return replace(self.element(element), is_vector=True)
        if (self.scope, element) in self.columns:
            variable, column = self.columns[self.scope, element]
            return Code(f"{variable}[{self.index(column)}]", element.dtype, is_vector=True)
        return None

    def _load_member(self, element: Load) -> Code | None:
        """Where the lanes take neighbouring short rows, all of those rows exist, and so can be loaded whole."""
        tensor, address = self.scope.tensor(element.tensor), address_of(self, element)
        members, member = tensor.shape[-1].constant or 0, element.indices[-1]
        plain = tensor.layout[-1] == 1 and tensor.dtype != BOOL and not members_of(tensor.dtype) and not self.active
        if not (plain and 1 < members <= _LONGEST_PERMUTED_STRIDE and self.stride(address) == members):
            return None
        if self.lanes.slope(member, self.scope) != 0 or not (member.is_constant or self._is_unrolled(member)):
            return None
        rows = replace(address, offset=address.offset - member).code(self)
        text = f"sd::load_member<{self.lanes.width}, {members}>(&{rows}, {self.index(member)})"
        return Code(text, tensor.dtype, is_vector=True)

    def _is_unrolled(self, value: Expr) -> bool:
        maps = [scope for scope in (self.scope, *self.scope.ancestors()) if isinstance(scope, Map)]
        return value.symbols <= {a.name for scope in maps if scope.schedule == Schedule.UNROLLED for a in scope.params}

    def load(self, address: Address) -> Code:
        if parts := address.parts():
            return self._packed(address.dtype, [self.load(part) for part in parts])
        stride, width, dtype = self.stride(address), self.lanes.width, address.dtype
        step = stride.constant if stride is not None else None
        if step == 0:
            return self._spread(address.code(self))
        if step == 1:
            function, count = "load_bools" if dtype == BOOL else "load", f", {self.active}" if self.active else ""
            return Code(f"sd::{function}<{width}>(&{address.code(self)}{count})", dtype, is_vector=True)
        if step and abs(step) <= min(_LONGEST_PERMUTED_STRIDE, width) and dtype != BOOL and not self.active:
            return Code(f"sd::load_strided<{width}, {step}>(&{address.code(self)})", dtype, is_vector=True)
        parts_of_offset = self._pattern(address.offset) if stride is None and not address.member else None
        if parts_of_offset and dtype != BOOL and self._lane_count().isdigit():
            lane, start = (
                self._lane_printer(),
                f"{address.base} + {self.index(parts_of_offset[0]).binding(Tightness.ATOM)}",
            )
            offsets = f"[=](int64_t {lane.lane}) SD_LAMBDA {{ return {lane.index(parts_of_offset[1])}; }}"
            return Code(f"sd::load_pattern<{width}, {self._lane_count()}>({start}, {offsets})", dtype, is_vector=True)
        return self._collect(dtype, address.code, self.active)

    def store(self, address: Address, value: Code, *, streamed: bool = False) -> None:
        stride = self.stride(address)
        if stride == 1 and not address.dtype.names:
            function = "stream" if streamed and not self.active else "store"
            self.out.line(f"sd::{function}(&{address.code(self)}, {value}{f', {self.active}' if self.active else ''});")
            return
        value = self.named(value)
        with self.each_lane() as lane:
            self.out.line(f"{address.code(lane)} = {lane.scalar(value)};")
