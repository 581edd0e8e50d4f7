"""What a vector map amounts to: how many lanes run at once, how many are active, and what differs between them."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from enum import Enum, auto

from sdflow.analysis import facts_at, schedule_of
from sdflow.analysis.widths import fits_in_lane, lane_bytes
from sdflow.ir import (
    Assign,
    Binding,
    Branch,
    Call,
    Element,
    Index,
    Load,
    Loop,
    Map,
    Nest,
    Op,
    Scalar,
    Schedule,
    Search,
    StateGraph,
    Statement,
    cached_on_graph,
)
from sdflow.lowering.indices import limit_on, resolved_guards
from sdflow.lowering.lanes import Lanes
from sdflow.symbolic import ZERO, Condition, Expr, maximum, minimum, sym
from sdflow.symbolic.facts import Facts

_MOST_GROUPS = 16
_MOST_UNROLLED_FOR_SPEED = 4
_COMPLEX_OPERATIONS = frozenset(
    ("add", "subtract", "multiply", "negative", "conjugate", "real", "imag", "absolute", "exp", "where")
)


@dataclass(frozen=True)
class SimdLanes(Lanes):
    """The lanes run `width` at a time, in `groups` registers of `lane_bytes` a lane.

    extent     their number, if it is known
    groups     None if the extent is unknown or long, so that a loop takes one register after another
    limits     the guards that cut off the last lanes, each with the number of iterations that it lets through
    skips      likewise those that cut off the first lanes, each with the number of iterations that it skips
    variables  the tensors that the map owns: each element is a vector
    """

    width: int = 1
    extent: int | None = None
    groups: int | None = None
    lane_bytes: int = 1
    limits: tuple[tuple[Condition, Expr], ...] = ()
    skips: tuple[tuple[Condition, Expr], ...] = ()
    variables: frozenset[str] = frozenset()

    def is_varying_leaf(self, node: Scalar, scope: Element) -> bool:
        if isinstance(node, Load):
            return node.tensor in self.variables or any(self.slope(index, scope) != 0 for index in node.indices)
        return isinstance(node, Index) and self.slope(node.value, scope) != 0

    def varying_nodes(self, tree: Scalar, scope: Element) -> list[Scalar]:
        varying: dict[Scalar, None] = {}
        for node in tree.bottom_up():
            if any(operand in varying for operand in node.operands) or self.is_varying_leaf(node, scope):
                varying[node] = None
        return list(varying)


class Holding(Enum):
    """What the registers have accumulators for. Those stay in registers only if the loop over them is unrolled."""

    NOTHING = auto()
    ONE_TARGET = auto()
    OWN_TARGETS = auto()


@dataclass(frozen=True)
class Registers:
    """A vector map runs `count` lanes from the one at position `first`: in whole registers, and then a masked one."""

    lanes: SimdLanes
    first: Expr
    count: Expr
    holding: Holding

    def are_unrolled(self, whole: int) -> bool:
        return self.holding != Holding.NOTHING or whole <= _MOST_UNROLLED_FOR_SPEED

    def __str__(self) -> str:
        has_tail = self.count.constant is None or self.count.offset % self.lanes.width
        return f"{self.count} lanes in registers of {self.lanes.width}" + ", the last one masked" * bool(has_tail)


class PlainLoop:
    """A vector map whose lanes could part ways, or a map over threads inside another."""

    def __str__(self) -> str:
        return "runs as a plain loop"


def registers_of(lanes: SimdLanes, limits: Sequence[Expr], facts: Facts, holding: Holding) -> Registers:
    first = facts.simplify(maximum(0, *(skip for _, skip in lanes.skips)))
    return Registers(lanes, first, facts.simplify(minimum(lanes.axis.length, *limits)) - first, holding)


@cached_on_graph
def lanes_of(map_: Map) -> SimdLanes | None:
    """None unless the map is a vector map whose lanes can keep in step. Any other is written as a plain loop."""
    if not map_.params or schedule_of(map_) != Schedule.VECTOR or map_.graph is None:
        return None
    if any(isinstance(outer, Map) and lanes_of(outer) for outer in map_.ancestors()):
        return None
    tensors = [tensor for nest in map_.all(Nest) for tensor in nest.tensors.values()]
    if not all(fits_in_lane(tensor, map_) for tensor in tensors) or not all(
        body.structured for body in map_.all(StateGraph)
    ):
        return None
    lanes = _with_irregular(SimdLanes(map_, variables=frozenset(tensor.name for tensor in tensors)))
    guarded = _with_guards(lanes)
    if guarded is None or not all(_keeps_step(lanes, statement, scope) for statement, scope in statements_in(map_)):
        return None
    return _sized(guarded, map_.graph.device.vector_bytes)


def statements_in(scope: Nest, body: StateGraph | None = None) -> Iterator[tuple[Statement, Nest]]:
    """Every statement below a scope of structured bodies, with the nearest scope around it."""
    if body is None and isinstance(scope, Map):
        yield from ((binding, scope) for binding in scope.bindings)
    for statement in (body or scope.body).statements():
        yield statement, scope
        if isinstance(statement, Nest):
            yield from statements_in(statement)
        elif isinstance(statement, Branch):
            yield from statements_in(scope, statement.then)
            yield from statements_in(scope, statement.otherwise)


def _with_irregular(lanes: SimdLanes) -> SimdLanes:
    bindings = [(binding, scope) for binding, scope in statements_in(lanes.map) if isinstance(binding, Binding)]
    while True:
        bound = frozenset(
            binding.name
            for binding, scope in bindings
            if lanes.varying_nodes(binding.value, scope) or lanes.slope(binding.limit or ZERO, scope) != 0
        )
        if bound == lanes.irregular:
            return lanes
        lanes = replace(lanes, irregular=bound)


def _with_guards(lanes: SimdLanes) -> SimdLanes | None:
    """None if a guard or a search does anything to the lanes but cut off the first or the last ones."""
    map_, axis = lanes.map, lanes.axis
    searches = [derivation for derivation in map_.derived if isinstance(derivation, Search)]
    if any(lanes.slope(sym(name), map_) != 0 for search in searches for name in search.symbols):
        return None
    defined = {name for name in map_.indices if name not in (param.name for param in map_.params)}
    for guard, in_params in resolved_guards(map_.derived):
        if axis.name in in_params.symbols:
            by_position = in_params.substitute({axis.name: axis.range.at(axis.index)})
            limit, skip = limit_on(axis.name, by_position), limit_on(axis.name, by_position.negated())
            if limit is not None and not limit.symbols & defined:
                lanes = replace(lanes, limits=(*lanes.limits, (guard, limit)))
            elif skip is not None and not skip.symbols & defined:
                lanes = replace(lanes, skips=(*lanes.skips, (guard, skip)))
            else:
                return None
    return lanes


def _keeps_step(lanes: SimdLanes, statement: Statement, scope: Nest) -> bool:
    """Whether all lanes take the same path through a statement, and vector code exists for it."""
    if not all(lanes.slope(index, scope) == 0 for index in _own_subscripts(lanes, statement)):
        return False
    if isinstance(statement, Assign):
        values = lanes.varying_nodes(statement.value, scope)
        values += statement.target.wcr.combine.walk() if statement.target.wcr else ()
        own_place = statement.target.wcr or lanes.is_varying_leaf(statement.element, scope)
        return bool(own_place) and all(map(_has_vector_form, values))
    if isinstance(statement, Map):
        header = [axis.range.symbols for axis in statement.params] + [each.symbols for each in statement.derived]
        return all(lanes.slope(sym(name), statement) == 0 for names in header for name in names)
    if isinstance(statement, Loop) and statement.axis:
        return all(lanes.slope(sym(name), scope) == 0 for name in statement.axis.range.symbols)
    if isinstance(statement, Loop | Branch) and statement.condition is not None:
        varying = lanes.varying_nodes(statement.condition, scope)
        return (
            all(map(_has_vector_form, varying)) if isinstance(statement, Branch) and statement.is_check else not varying
        )
    return not isinstance(statement, Call)


def _own_subscripts(lanes: SimdLanes, statement: Statement) -> list[Expr]:
    loads = [*statement.value.loads] if isinstance(statement, Assign | Binding) else []
    loads += [statement.element] if isinstance(statement, Assign) else []
    return [index for load in loads if load.tensor in lanes.variables for index in load.indices]


def _has_vector_form(node: Scalar) -> bool:
    return not isinstance(node, Op) or node.args[-1].dtype.kind != "c" or node.name in _COMPLEX_OPERATIONS


def _sized(lanes: SimdLanes, register_bytes: int) -> SimdLanes | None:
    """The widest type that the lanes compute with decides how many of them a register holds."""
    widest = lane_bytes(lanes.map)
    facts = facts_at(lanes.map)
    extent = facts.simplify(lanes.axis.length).constant
    if extent is not None and extent < 2:
        return None
    width = max(register_bytes // widest, 2)
    width = min(width, 1 << (extent - 1).bit_length()) if extent else width
    groups = -(-extent // width) if extent and extent <= _MOST_GROUPS * width else None
    return replace(lanes, width=width, extent=extent, groups=groups, lane_bytes=widest)
