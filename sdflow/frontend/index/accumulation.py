"""Adding up the terms of a result whose structure is known beforehand, and of the temporaries that they read."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from sdflow.frontend.index.assembly import fill_with_zeros
from sdflow.frontend.index.formats import Format
from sdflow.frontend.index.iteration import Point, addition
from sdflow.frontend.index.notation import Access, Expression, accesses, as_sum
from sdflow.frontend.index.ordering import by_level
from sdflow.frontend.index.storage import Stored
from sdflow.ir import op, scalar
from sdflow.ir.dtypes import BOOL, kind_of
from sdflow.symbolic import Expr


class Term(NamedTuple):
    """A part of the right side that gets loops of its own, in this order."""

    expression: Expression
    order: tuple[str, ...]


class Stage(NamedTuple):
    """The terms of a temporary, or of the result."""

    target: Access
    terms: Sequence[Term]


def accumulate(point: Point, stages: Sequence[Stage], result: Stored) -> None:
    """The last stage is the result's.

    A temporary has zeros where nothing was stored, and these make NaN of an infinity. So a result with a NaN is
    computed again, with a mask beside each such temporary.
    """
    build, out, (*earlier, last) = point.build, result.values, stages
    totals = (
        result if out.dtype == point.dtype else replace(result, values=build.tensor("totals", point.dtype, *out.shape))
    )
    _add_up(with_temporaries(point, earlier), last, totals)
    if kind_of(point.dtype) in "fc" and any(_has_gaps(point, stage) for stage in earlier):
        has_nan = build.tensor("has_nan", BOOL)[()]
        build.assign(has_nan, False)
        with build.over(out.shape, "z") as position:
            build.assign(has_nan, op("isnan", totals.values[position]), "logical_or")
        with build.if_(has_nan):
            _add_up(with_temporaries(point, earlier, masked=True), last, totals)
    if totals is not result:
        with build.over(out.shape, "z") as position:
            build.assign(out[position], totals.values[position])


def with_temporaries(point: Point, stages: Sequence[Stage], *, masked: bool = False) -> Point:
    """Computes them, and makes them operands."""
    build = point.build
    for stage in stages:
        name, shape = stage.target.tensor, tuple(point.sizes[index] for index in stage.target.indices)
        stored = Stored(Format.dense(len(shape)), shape, build.tensor(name, point.dtype, *shape))
        if masked and _has_gaps(point, stage):
            point = replace(point, masks={**point.masks, name: build.tensor(f"{name}_present", BOOL, *shape)})
        _add_up(replace(point, leader=None), stage, stored)
        point = replace(point, operands={**point.operands, name: stored})
    return point


def _has_gaps(point: Point, stage: Stage) -> bool:
    read = {access.tensor for term in stage.terms for access in accesses(term.expression)}
    sparse = {name for name, stored in point.operands.items() if not stored.format.is_dense}
    return not read.isdisjoint({*sparse, *point.masks})


def _add_up(point: Point, stage: Stage, result: Stored) -> None:
    """Start from zero and add each term, in perfect nests wherever the formats allow."""
    build, target, mask = point.build, stage.target, point.masks.get(stage.target.tensor)
    fill_with_zeros(build, result.values)
    if mask:
        fill_with_zeros(build, mask)
    for expression, order in stage.terms:
        term = as_sum(expression)
        with replace(point, order=order).over(term.operand, (*target.indices, *term.indices)) as inside:
            place = _subscripts(inside, target, result)
            build.assign(result.values[place], inside.value(term.operand), addition(point.dtype))
            if mask:
                build.assign(mask[place], scalar(True), "logical_or")


def _subscripts(point: Point, target: Access, result: Stored) -> tuple[Expr, ...]:
    if point.leader is None:
        return tuple(point.coordinates[index] for index in target.indices)
    depth = result.format.sparse_depth
    dense = by_level(target, result.format)[depth:]
    return point.positions[point.leader, depth - 1], *(point.coordinates[index] for index in dense)
