"""What a vector map amounts to: how many lanes run at once, how many are active, and what differs between them."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from sdflow.analysis import facts_at, schedule_of
from sdflow.analysis.widths import fits_in_lane, lane_bytes
from sdflow.codegen.printing import distinct_nodes
from sdflow.ir import (
    Assign,
    Axis,
    Binding,
    Branch,
    Call,
    Derivation,
    Element,
    Index,
    Load,
    Loop,
    Map,
    Nest,
    Op,
    Raise,
    Scalar,
    Schedule,
    Search,
    StateGraph,
    Statement,
    cached_on_graph,
)
from sdflow.lowering.indices import derivations_in, limit_on, resolved, resolved_guards
from sdflow.symbolic import ZERO, Condition, Expr, sym

_MOST_GROUPS = 16
COMPLEX_OPERATIONS = frozenset(
    ("add", "subtract", "multiply", "negative", "conjugate", "real", "imag", "absolute", "exp", "where")
)


@dataclass(frozen=True)
class Lanes:
    """The last parameter of `map` runs `width` iterations at a time, in `groups` registers of `lane_bytes` a lane.

    groups     None if the extent is unknown or long, so that a loop takes one register after another
    limits     the guards that cut off the last lanes, each with the number of iterations that it lets through
    skips      likewise those that cut off the first lanes, each with the number of iterations that it skips
    variables  the tensors that the map owns: each element is a vector
    bound      the bound symbols that differ between lanes: each is an array
    """

    map: Map
    width: int = 1
    groups: int | None = None
    lane_bytes: int = 1
    limits: tuple[tuple[Condition, Expr], ...] = ()
    skips: tuple[tuple[Condition, Expr], ...] = ()
    variables: frozenset[str] = frozenset()
    bound: frozenset[str] = frozenset()

    @property
    def axis(self) -> Axis:
        return self.map.params[-1]

    def derivations(self, scope: Element) -> Sequence[Derivation]:
        """Those that are defined in a scope and that may depend on the lane."""
        if scope is not self.map and self.map not in scope.ancestors():
            return ()
        return derivations_in(scope)[len(derivations_in(self.map)) - len(self.map.derived) :]

    def slope(self, value: Expr, scope: Element) -> Expr | None:
        """How much an expression grows from one lane to the next, if that is the same for all."""
        value = resolved(value, self.derivations(scope))
        slope = None if value.symbols & self.bound else value.coefficient(self.axis.name)
        return slope if slope is None else slope * self.axis.range.step

    def is_varying_leaf(self, node: Scalar, scope: Element) -> bool:
        if isinstance(node, Load):
            return node.tensor in self.variables or any(self.slope(index, scope) != 0 for index in node.indices)
        return isinstance(node, Index) and self.slope(node.value, scope) != 0

    def varying_nodes(self, tree: Scalar, scope: Element) -> list[Scalar]:
        nodes, varies = distinct_nodes(tree), list[bool]()
        for node, operands in nodes:
            varies.append(any(varies[operand] for operand in operands) or self.is_varying_leaf(node, scope))
        return [node for (node, _), varying in zip(nodes, varies, strict=True) if varying]


@cached_on_graph
def lanes_of(map_: Map) -> Lanes | None:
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
    lanes = _with_bound(Lanes(map_, variables=frozenset(tensor.name for tensor in tensors)))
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


def _with_bound(lanes: Lanes) -> Lanes:
    bindings = [(binding, scope) for binding, scope in statements_in(lanes.map) if isinstance(binding, Binding)]
    while True:
        bound = frozenset(
            binding.name
            for binding, scope in bindings
            if lanes.varying_nodes(binding.value, scope) or lanes.slope(binding.limit or ZERO, scope) != 0
        )
        if bound == lanes.bound:
            return lanes
        lanes = replace(lanes, bound=bound)


def _with_guards(lanes: Lanes) -> Lanes | None:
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


def _keeps_step(lanes: Lanes, statement: Statement, scope: Nest) -> bool:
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
        return all(map(_has_vector_form, varying)) if _is_check(statement) else not varying
    return not isinstance(statement, Call)


def _is_check(block: Loop | Branch) -> bool:
    """Whether a block only raises an error. It does so if any lane would."""
    if not isinstance(block, Branch) or block.otherwise.statements():
        return False
    return [type(statement) for statement in block.then.statements()] == [Raise]


def _own_subscripts(lanes: Lanes, statement: Statement) -> list[Expr]:
    loads = [*statement.value.loads] if isinstance(statement, Assign | Binding) else []
    loads += [statement.element] if isinstance(statement, Assign) else []
    return [index for load in loads if load.tensor in lanes.variables for index in load.indices]


def _has_vector_form(node: Scalar) -> bool:
    return not isinstance(node, Op) or node.args[-1].dtype.kind != "c" or node.name in COMPLEX_OPERATIONS


def _sized(lanes: Lanes, register_bytes: int) -> Lanes | None:
    """The widest type that the lanes compute with decides how many of them a register holds."""
    widest = lane_bytes(lanes.map)
    facts = facts_at(lanes.map)
    extent = facts.simplify(lanes.axis.length).constant
    if extent is not None and extent < 2:
        return None
    width = max(register_bytes // widest, 2)
    width = min(width, 1 << (extent - 1).bit_length()) if extent else width
    groups = -(-extent // width) if extent and extent <= _MOST_GROUPS * width else None
    return replace(lanes, width=width, groups=groups, lane_bytes=widest)
