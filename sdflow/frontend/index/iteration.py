"""The loops that visit the places where an expression may not be zero, and its value there.

For each index, some operands' coordinates cover those places: one operand's for a product, and all of theirs for a
sum. None make a dense map, one a map over its positions, and several a merge. The other operands are searched.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager
from dataclasses import dataclass, field, replace
from functools import partial, reduce
from operator import or_

from sdflow.frontend.index.cursors import Cursor, spelling
from sdflow.frontend.index.notation import Access, Binary, Expression, Negation, Number, Sum, accesses, walk
from sdflow.frontend.index.storage import Stored
from sdflow.ir import Builder, DType, Nest, Scalar, Tensor, const, op, scalar, where
from sdflow.ir.dtypes import BOOL, INT64
from sdflow.symbolic import Expr, Range

_OPERATIONS = {"+": "add", "-": "subtract", "*": "multiply", "/": "divide"}


@dataclass(frozen=True)
class Visit:
    """A map or loop that runs through an index, by the coordinates of these `operands`, or by counting if none.

    One visit of a coordinate list serves all its indices. `repeats` if the list has a coordinate several times.
    """

    index: str
    nest: Nest
    operands: tuple[str, ...] = ()
    repeats: bool = False


@dataclass
class Findings:
    """What the code that was written relies on, and offers.

    canonical  the operands whose coordinates must be sorted and without repeats
    visits     the maps and loops that run through the indices
    """

    canonical: set[str] = field(default_factory=set)
    visits: list[Visit] = field(default_factory=list)


@dataclass(frozen=True)
class Point:
    """A place in the loops. `order` ranks the indices, and `leader` is iterated wherever it can be.

    `masks` say where the temporaries that have one are present.
    """

    build: Builder
    dtype: DType
    operands: Mapping[str, Stored]
    sizes: Mapping[str, Expr]
    findings: Findings
    order: tuple[str, ...] = ()
    leader: Access | None = None
    coordinates: Mapping[str, Expr] = field(default_factory=dict)
    cursors: Mapping[Access, Cursor] = field(default_factory=dict)
    positions: Mapping[tuple[Access, int], Expr] = field(default_factory=dict)
    tested: Scalar | None = None
    masks: Mapping[str, Tensor] = field(default_factory=dict)

    def cursor(self, access: Access) -> Cursor:
        return self.cursors.get(access) or Cursor(access, self.operands[access.tensor])

    @contextmanager
    def over(self, expression: Expression, indices: Iterable[str], *, in_order: bool = False) -> Iterator[Point]:
        """Nested loops. Unless they are `in_order`, a place may come several times, with values that add up."""
        with ExitStack() as scopes:
            point = scopes.enter_context(self._where_present(expression))
            for index in sorted(indices, key=self.order.index):
                point = scopes.enter_context(point._loop(expression, index, in_order))
                point = scopes.enter_context(point._where_present(expression))
            yield point

    def at(self, index: str, coordinate: Expr, *moved: Cursor) -> Point:
        cursors = {**self.cursors, **{cursor.access: cursor for cursor in moved}}
        return replace(self, coordinates={**self.coordinates, index: coordinate}, cursors=cursors)

    def note_visit(self, index: str, parameter: Expr | None, *cover: Cursor) -> None:
        """Of the open scope that has the parameter, or else of the innermost."""
        nests = [frame.nest for frame in reversed(self.build.frames) if frame.nest]
        nest = next((nest for nest in nests if parameter is not None and parameter.name in nest.indices), nests[0])
        operands = tuple(cursor.access.tensor for cursor in cover)
        self.findings.visits.append(Visit(spelling(index), nest, operands, len(cover) == 1 and cover[0].repeats))

    # ---- Loops ----

    @contextmanager
    def _loop(self, expression: Expression, index: str, in_order: bool) -> Iterator[Point]:
        cover = [self.cursor(access) for access in self._cover(expression, index)]
        if not cover:
            with self._counting(spelling(index), Range.of(self.sizes[spelling(index)]), in_order) as coordinate:
                self.note_visit(index, coordinate)
                yield self.at(index, coordinate)
            return
        first = cover[0]
        adds_up = len(cover) == 1 and not in_order and list(walk(expression)).count(first.access) == 1
        if not adds_up or first.coordinates.facts.distinct:
            self.findings.canonical.update(cursor.access.tensor for cursor in cover)
        if len(cover) > 1 or (first.repeats and not adds_up):
            with self._merging(index, cover) as point:
                yield point
            return
        with ExitStack() as scopes:
            segment = first.segment(self.build)
            position = segment.start
            if not first.has_one_child:
                position = scopes.enter_context(self._counting(first.name, segment, in_order))
            self.note_visit(index, position, first)
            point = self.at(index, self.build.bind(spelling(index), first.coordinates[position]), first.at(position))
            yield replace(point, positions={**self.positions, (first.access, first.level): position})

    def _counting(self, name: str, values: Range, in_order: bool) -> AbstractContextManager[Expr]:
        return self.build.loop(**{name: values}) if in_order else self.build.map(None, **{name: values})

    def _cover(self, expression: Expression, index: str) -> tuple[Access, ...]:
        """Empty where every value of the index is needed."""
        match expression:
            case Access() if not self.operands[expression.tensor].format.is_dense:
                return (expression,) if self.cursor(expression).lists(index) else ()
            case Negation(operand) | Sum(_, operand) | Binary("/", operand, _):
                return self._cover(operand, index)
            case Binary(operator, left, right):
                covers = self._cover(left, index), self._cover(right, index)
                if operator == "*":
                    return min(filter(None, covers), key=self._cost, default=())
                return tuple(dict.fromkeys(covers[0] + covers[1])) if all(covers) else ()
        return ()

    def _cost(self, cover: Sequence[Access]) -> tuple[bool, int, bool, int]:
        """Segments get shorter further down."""
        first = self.cursor(cover[0])
        return first.access != self.leader, len(cover), not first.has_one_child, -first.level

    @contextmanager
    def _merging(self, index: str, cover: Sequence[Cursor]) -> Iterator[Point]:
        build, size = self.build, self.sizes[spelling(index)]
        segments = [cursor.segment(build) for cursor in cover]
        heads = [
            (cursor, build.register(f"{cursor.name}_next", INT64, segment.start), segment.stop)
            for cursor, segment in zip(cover, segments, strict=True)
        ]
        with build.while_(reduce(or_, (position < stop for _, position, stop in heads))):
            self.note_visit(index, None, *cover)
            fronts = [build.register(f"{cursor.name}_front", INT64, size) for cursor in cover]
            for (cursor, position, stop), front in zip(heads, fronts, strict=True):
                with build.if_(position < stop):
                    build.assign(front, cursor.coordinate(build, position))
            least = reduce(partial(op, "minimum"), fronts[1:], scalar(fronts[0]))
            coordinate, moved = build.bind(spelling(index), least, limit=size), []
            for (cursor, position, stop), front in zip(heads, fronts, strict=True):
                start = cursor.bind_position(build, position)
                if cursor.repeats:
                    cursor.skip_equal(build, position, stop, coordinate)
                else:
                    build.assign(position, position + op("equal", front, coordinate).astype(INT64))
                moved.append(cursor.at_run(build, start, position))
            yield self.at(index, coordinate, *moved)

    @contextmanager
    def _where_present(self, expression: Expression) -> Iterator[Point]:
        cursors = dict(self.cursors)
        for access in accesses(expression):
            if not self.operands[access.tensor].format.is_dense:
                old = self.cursor(access)
                cursors[access] = old.descend(self.build, self.coordinates)
                if cursors[access].past != old.past:
                    self.findings.canonical.add(access.tensor)
        point = replace(self, cursors=cursors)
        test = point._present(expression)
        if test is None or test == self.tested:
            yield point
            return
        cursors = cursors | {a: replace(cursors[a], certain=True) for a in _factors(expression) if a in cursors}
        point = replace(point, cursors=cursors)
        with self.build.if_(test):
            yield replace(point, tested=point._present(expression))

    def _present(self, expression: Expression) -> Scalar | None:
        """Whether the operands have entries enough for a value. None stands for true."""
        match expression:
            case Access(tensor, indices) if tensor in self.masks and self.coordinates.keys() >= set(indices):
                return self.masks[tensor][tuple(self.coordinates[index] for index in indices)]
            case Access():
                return self.cursor(expression).present
            case Negation(operand) | Sum(_, operand):
                return self._present(operand)
            case Binary(operator, left, right):
                return _joined(operator, self._present(left), self._present(right))
        return None

    # ---- Values ----

    def value(self, expression: Expression) -> Scalar:
        """Inside `over`, with all the free indices known."""
        match expression:
            case Number(value):
                return const(value, self.dtype)
            case Access(tensor, indices) if self.operands[tensor].format.is_dense:
                return self.operands[tensor].values[tuple(self.coordinates[i] for i in indices)].astype(self.dtype)
            case Access():
                return self.cursor(expression).value(self.build, self.dtype)
            case Negation(operand):
                return -self.value(operand)
            case Sum():
                return self.total(expression)[0]
        side = self._value_or_zero
        return op(_OPERATIONS[expression.operator], side(expression.left), side(expression.right))

    def _value_or_zero(self, expression: Expression) -> Scalar:
        """A product that lacks a factor is zero, even if another is infinite."""
        value, present = self.value(expression), self._present(expression)
        return (
            value if present is None or isinstance(expression, Access) else where(present, value, const(0, self.dtype))
        )

    def total(self, expression: Sum) -> tuple[Scalar, Scalar]:
        """A sum, and whether it had any terms."""
        total, any_terms = self.build.register("total", self.dtype, 0), self.build.register("any_terms", BOOL, False)
        with self.over(expression.operand, expression.indices) as point:
            self.build.assign(total, point.value(expression.operand), addition(self.dtype))
            self.build.assign(any_terms, scalar(True), "logical_or")
        return total, any_terms


def addition(dtype: DType) -> str:
    return "logical_or" if dtype == BOOL else "add"


def _joined(operator: str, left: Scalar | None, right: Scalar | None) -> Scalar | None:
    if operator == "/" or left == right:
        return left
    if left is None or right is None:
        return (right if left is None else left) if operator == "*" else None
    return left & right if operator == "*" else left | right


def _factors(expression: Expression) -> set[Access]:
    """The accesses without which there is no value."""
    match expression:
        case Access():
            return {expression}
        case Negation(operand) | Sum(_, operand) | Binary("/", operand, _):
            return _factors(operand)
        case Binary("*", left, right):
            return _factors(left) | _factors(right)
    return set()
