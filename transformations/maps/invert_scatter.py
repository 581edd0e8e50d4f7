"""InvertScatter."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from sdflow.analysis import facts_at
from sdflow.errors import Refusal
from sdflow.ir import Assign, Axis, Binding, Builder, Graph, Load, Loop, Map, Nest, Scalar, op, scalar
from sdflow.ir.dtypes import INT32, INT64
from sdflow.symbolic import ZERO, Expr, less, product
from sdflow.transformations.control.liveness import is_live_after
from sdflow.transformations.core.base import Transformation
from sdflow.transformations.core.editing import Place, not_negative


class Scatter(NamedTuple):
    """A perfect nest round one assignment.

    chosen   the checked indices that subscript the target
    kept     the axes that subscript it too
    ordered  the other axes. Of their trips that write one element, the last counts
    """

    bindings: Sequence[Binding]
    assign: Assign
    chosen: Sequence[Binding]
    kept: Sequence[Axis]
    ordered: Sequence[Axis]


@dataclass(frozen=True)
class InvertScatter(Transformation[Loop | Map]):
    """Run an assignment through indices in parallel: find the last trip that writes each element, and do only that.

    before: for k: let at = i[k]; x[at] = v[k]
    after:  map k: last[i[k]] (maximum)= k; map at: if last[at] >= 0: x[at] = v[last[at]]

    It takes a pass over the axes that the indices choose from.
    """

    def sites(self, graph: Graph) -> Iterator[Loop | Map]:
        for nest in graph.walk():
            if isinstance(nest, Loop | Map) and not nest.enclosing(Map) and isinstance(scatter_in(nest), Scatter):
                yield nest

    def check(self, graph: Graph, site: Loop | Map) -> Refusal | None:
        if site.enclosing(Map):
            return Refusal("the nest is inside a map.")
        return found if isinstance(found := scatter_in(site), Refusal) else None

    def rewrite(self, graph: Graph, site: Loop | Map) -> None:
        scatter, build = scatter_in(site), Builder(graph.namer(), site.location)
        assert isinstance(scatter, Scatter)
        looked_up = frozenset().union(*(binding.symbols for binding in scatter.bindings))
        rows = [axis for axis in scatter.kept if axis.name in looked_up]
        counts = {axis.name: not_negative(axis.length, site) for axis in (*scatter.kept, *scatter.ordered)}
        shape = [*(counts[axis.name] for axis in rows), *(binding.limit or ZERO for binding in scatter.chosen)]
        trips = [counts[axis.name] for axis in scatter.ordered]
        is_few = facts_at(site).proves(less(product(trips), 2**31))
        last = build.tensor("last", INT32 if is_few else INT64, *shape)
        with build.over(shape) as position:
            build.assign(last[position], -1)
        with build.over([*shape[: len(rows)], *trips]) as position:
            values = _bound(build, scatter.bindings, _at([*rows, *scatter.ordered], position))
            trip = ZERO
            for index, count in zip(position[len(rows) :], trips, strict=True):
                trip = trip * count + index
            key = *position[: len(rows)], *(values[binding.name] for binding in scatter.chosen)
            build.assign(last[key], scalar(trip).astype(last.dtype), "maximum")
        columns = [axis for axis in scatter.kept if axis not in rows]
        with build.over([*shape, *(counts[axis.name] for axis in columns)]) as position:
            key = position[: len(shape)]
            values = _at([*rows, *columns], (*key[: len(rows)], *position[len(shape) :]))
            values |= zip((binding.name for binding in scatter.chosen), key[len(rows) :], strict=True)
            _write_last(build, scatter, last[key], trips, values)
        Place(site).fill(build.statements, build.tensors.values())


def _write_last(build: Builder, scatter: Scatter, last: Load, trips: Sequence[Expr], values: dict[str, Expr]) -> None:
    """What was checked while the trips were numbered is bound again, and cannot fail."""
    with build.if_(op("greater_equal", last, 0)):
        rest: Scalar = last.astype(INT64)
        for axis, count in reversed([*zip(scatter.ordered, trips, strict=True)]):
            if axis is scatter.ordered[0]:
                values[axis.name] = axis.range.at(build.bind(axis.name, rest, count))
            else:
                values[axis.name] = axis.range.at(build.bind(axis.name, op("remainder", rest, scalar(count)), count))
                rest = op("floor_divide", rest, scalar(count))
        needed = set(scatter.assign.value.symbols)
        for binding in reversed(scatter.bindings):
            needed |= binding.symbols if binding.name in needed - values.keys() else set()
        values = _bound(build, [b for b in scatter.bindings if b.name in needed - values.keys()], values)
        element = scatter.assign.element
        target = replace(element, indices=tuple(index.substitute(values) for index in element.indices))
        build.assign(target, scatter.assign.value.substitute(values))


def _at(axes: Sequence[Axis], position: Sequence[Expr]) -> dict[str, Expr]:
    return {axis.name: axis.range.at(index) for axis, index in zip(axes, position, strict=True)}


def _bound(build: Builder, bindings: Sequence[Binding], known: Mapping[str, Expr]) -> dict[str, Expr]:
    values = dict(known)
    for binding in bindings:
        values[binding.name] = build.bind(binding.name, binding.value.substitute(values), binding.limit)
    return values


def scatter_in(site: Loop | Map) -> Scatter | Refusal:
    nest = _perfect_nest(site)
    if nest is None:
        return Refusal("this is no perfect nest of counted, unscheduled loops round one assignment.")
    axes, bindings, assign = nest
    own = {axis.name for axis in axes} | {binding.name for binding in bindings}
    limits = [axis.range.symbols for axis in axes] + [b.limit.symbols for b in bindings if b.limit is not None]
    if len(own) < len(axes) + len(bindings) or any(own & symbols for symbols in limits):
        return Refusal("a range, or the limit of an index, changes within the nest.")
    if assign.target.wcr or assign.target.name in site.uses.reads:
        return Refusal(f"the nest reads or updates {assign.target.name}.")
    subscripts = set()
    for index in assign.target.indices:
        names = own & index.symbols
        if len(names) > 1 or any(not (step := index.coefficient(name)) or not step.constant for name in names):
            return Refusal(f"the subscript {index} may be the same for different values.")
        subscripts |= names
    chosen = [binding for binding in bindings if binding.name in subscripts]
    ordered = [axis for axis in axes if axis.name not in subscripts]
    if not chosen or not ordered or any(binding.limit is None for binding in chosen):
        return Refusal("the elements are not chosen by checked indices.")
    unbound = {binding.name for binding in bindings}
    for binding in bindings:
        if unbound & binding.symbols or (binding.name in site.uses.assigned and is_live_after(binding.name, site)):
            return Refusal(f"{binding.name} passes from one trip to another, or is used after the nest.")
        unbound.remove(binding.name)
    return Scatter(bindings, assign, chosen, [axis for axis in axes if axis.name in subscripts], ordered)


def _perfect_nest(site: Nest) -> tuple[list[Axis], list[Binding], Assign] | None:
    axes: list[Axis] = []
    bindings: list[Binding] = []
    inner: object = site
    while isinstance(inner, Loop | Map):
        if inner.tensors or not inner.body.structured or not inner.body.statements():
            return None
        if isinstance(inner, Map) and not inner.derived and inner.schedule is None:
            axes, bindings = [*axes, *inner.params], [*bindings, *inner.bindings]
        elif isinstance(inner, Loop) and inner.axis:
            axes.append(inner.axis)
        else:
            return None
        *leading, inner = inner.body.statements()
        if not all(isinstance(statement, Binding) for statement in leading):
            return None
        bindings += [statement for statement in leading if isinstance(statement, Binding)]
    return (axes, bindings, inner) if isinstance(inner, Assign) else None
