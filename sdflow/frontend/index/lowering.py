"""From an assignment in index notation to a graph."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise, product
from typing import NamedTuple

import networkx as nx

from sdflow.errors import SdflowError, Unsupported
from sdflow.frontend.index.accumulation import Stage, Term, accumulate, with_temporaries
from sdflow.frontend.index.assembly import assemble
from sdflow.frontend.index.cursors import spelling
from sdflow.frontend.index.formats import Format
from sdflow.frontend.index.iteration import Findings, Point, Visit
from sdflow.frontend.index.notation import (
    Access,
    Assignment,
    Binary,
    Expression,
    Negation,
    Number,
    accesses,
    as_sum,
    rewritten,
    terms,
    walk,
    with_distinct_sums,
)
from sdflow.frontend.index.ordering import Before, arrange, by_level
from sdflow.frontend.index.storage import Stored, TensorType, declare, dense_strides
from sdflow.ir import Builder, DType, Graph, GraphBuilder, Namer, Operand, Result, Tensor, const
from sdflow.ir.dtypes import BOOL, FLOAT64, kind_of, widened
from sdflow.ir.scalar import promoted
from sdflow.symbolic import Expr


class Input(NamedTuple):
    """How the graph takes the operand `tensor`. If `canonical`, its coordinates must be sorted and without repeats."""

    tensor: str
    stored: Stored
    canonical: bool


@dataclass(frozen=True)
class Lowered:
    """The graph takes the arrays of `inputs`, and returns those of `result`. All shapes are plain symbols.

    notes   say which operands have to be converted
    visits  the maps and loops that run through the indices
    sizes   by index
    """

    assignment: Assignment
    graph: Graph
    inputs: tuple[Input, ...]
    result: Stored
    notes: tuple[str, ...]
    visits: tuple[Visit, ...]
    sizes: Mapping[str, Expr]


def lower(
    assignment: Assignment,
    types: Mapping[str, TensorType],
    result: TensorType | None = None,
    steps: Sequence[Assignment] = (),
) -> Lowered:
    """The result is dense by default, and has the dtype that NumPy would give it. `steps` come from `split`."""
    target, (*earlier, last) = assignment.result, steps or [assignment]
    _check_types(assignment, types, result)
    dtype = result_dtype(assignment, {name: kind.dtype for name, kind in types.items()})
    kind = result or TensorType(Format.dense(len(target.indices)), dtype)
    temporaries = {step.result.tensor: Format.dense(len(step.result.indices)) for step in earlier}
    formats = _Formats({name: types[name].format for name in assignment.operands} | temporaries)
    leader = _pattern_of_result(last, formats.given, kind.format)
    is_assembled = not kind.format.is_dense and leader is None
    stages = [_stage(step, formats) for step in earlier]
    stages.append(Stage(target, [_sorted_nest(last, formats, kind.format)]) if is_assembled else _stage(last, formats))

    build = GraphBuilder(f"compute_{target.tensor}", assignment.location)
    sizes = _sizes(build, assignment, types, kind)
    operands: dict[str, Stored] = {}
    read = [
        a for stage in stages for term in stage.terms for a in accesses(term.expression) if a.tensor not in temporaries
    ]
    for access in sorted(read, key=lambda access: list(assignment.operands).index(formats.sources[access.tensor])):
        if access.tensor not in operands:
            given = types[formats.sources[access.tensor]]
            if given.format != formats.all[access.tensor]:
                given = replace(given, format=formats.all[access.tensor], longest={})
            shape = [sizes[spelling(index)] for index in access.indices]
            operands[access.tensor] = declare(build, access.tensor, given, shape)
    name = f"{target.tensor}_new" if target.tensor in operands else target.tensor
    point = Point(build, _working_dtype(assignment, dtype, kind.dtype), operands, sizes, Findings(), leader=leader)
    if is_assembled:
        ((expression, order),) = stages[-1].terms
        point = replace(with_temporaries(point, stages[:-1]), order=order)
        stored = assemble(point, expression, by_level(target, kind.format), name, kind)
    else:
        shape = [sizes[index] for index in target.indices]
        stored = _like(point, leader, name, kind, shape) if leader else _dense(build, name, kind, shape)
        accumulate(point, stages, stored)

    results = tuple(Result(array.name) for array in stored.arrays)
    graph = build.finish(results[0] if kind.format.is_dense else results)
    inputs = (Input(formats.sources[n], arrays, n in point.findings.canonical) for n, arrays in operands.items())
    return Lowered(assignment, graph, tuple(inputs), stored, tuple(formats.notes), tuple(point.findings.visits), sizes)


def emit(build: Builder, assignment: Assignment, operands: Mapping[str, Stored], out: Tensor | Operand) -> set[str]:
    """Write the statements that compute a dense result into `out`. The caller sees to it that the shapes agree.

    Returns the operands whose coordinates must be sorted and without repeats.
    """
    formats = _Formats({name: operands[name].format for name in assignment.operands})
    stage = _stage(assignment, formats)
    if formats.notes:
        raise Unsupported(f"{assignment} reads its operands in orders that disagree.", build.location, "Convert one.")
    shapes = [(assignment.result, out.shape), *((a, operands[a.tensor].shape) for a in assignment.accesses)]
    shapes.sort(key=lambda pair: pair[0].tensor in operands and not operands[pair[0].tensor].format.is_dense)
    sizes = {index: size for access, shape in shapes for index, size in zip(access.indices, shape, strict=True)}
    dtype = result_dtype(assignment, {name: stored.values.dtype for name, stored in operands.items()})
    point = Point(build, _working_dtype(assignment, dtype, out.dtype), operands, sizes, Findings())
    accumulate(point, [stage], Stored(Format.dense(out.ndim), out.shape, out))
    return point.findings.canonical


# ---- Types and sizes ----


def _check_types(assignment: Assignment, types: Mapping[str, TensorType], result: TensorType | None) -> None:
    target = assignment.result
    for name, modes, kind in (
        *((name, modes, types.get(name)) for name, modes in assignment.operands.items()),
        *([(target.tensor, len(target.indices), result)] if result else []),
    ):
        if kind is None:
            raise SdflowError(f"{name} is missing.", assignment.location, f"Pass {', '.join(assignment.operands)}.")
        if kind.format.ndim != modes:
            cause = f"{name} has {modes} indices, but its format {str(kind.format)!r} has {kind.format.ndim} levels."
            raise SdflowError(cause, assignment.location, "Give one letter for each index.")


def result_dtype(assignment: Assignment, dtypes: Mapping[str, DType]) -> DType:
    """NumPy's promotion of all the operands and numbers."""
    nodes = list(walk(assignment.value))
    numbers = [node.value for node in nodes if isinstance(node, Number)]
    dtype = promoted([*(const(0, dtypes[name]) for name in assignment.operands), *numbers])
    divides = any(isinstance(node, Binary) and node.operator == "/" for node in nodes)
    return FLOAT64 if divides and kind_of(dtype) in "biu" else dtype


def _working_dtype(assignment: Assignment, natural: DType, wanted: DType) -> DType:
    dtype = widened(promoted([const(0, widened(natural)), const(0, widened(wanted))]))
    if kind_of(dtype) == "c" != kind_of(wanted):
        cause = f"{assignment.result.tensor} is {wanted}, and cannot hold complex values."
        raise SdflowError(cause, assignment.location, "Give it a complex dtype.")
    for node in walk(assignment.value):
        if dtype == BOOL and (isinstance(node, Negation) or (isinstance(node, Binary) and node.operator == "-")):
            raise SdflowError("Booleans cannot be subtracted.", assignment.location, "Convert them to numbers.")
        if isinstance(node, Number):
            try:
                const(node.value, dtype)
            except OverflowError:
                raise SdflowError(f"{node} does not fit {dtype}.", assignment.location, "Use a wider dtype.") from None
    return dtype


def _sizes(
    build: GraphBuilder, assignment: Assignment, types: Mapping[str, TensorType], result: TensorType
) -> dict[str, Expr]:
    """A symbol for each index. Those that meet in a mode of one tensor share it."""
    tied: nx.Graph[object] = nx.Graph()
    tied.add_nodes_from(assignment.indices)
    hints = dict(zip(assignment.result.indices, result.shape or (), strict=False))
    for access in assignment.accesses:
        tied.add_edges_from((index, (access.tensor, mode)) for mode, index in enumerate(access.indices))
        hints |= zip(access.indices, types[access.tensor].shape or (), strict=False)
    sizes: dict[str, Expr] = {}
    for index in assignment.indices:
        if index not in sizes:
            group = [other for other in assignment.indices if nx.has_path(tied, index, other)]
            hint = next((hints[other] for other in group if other in hints), None)
            sizes |= dict.fromkeys(group, build.symbol(f"{index}_size", hint))
    return sizes


# ---- Nests ----


class _Formats:
    """The operands' formats, together with those of the converted copies that the loops turn out to need."""

    def __init__(self, given: Mapping[str, Format]) -> None:
        self.given, self.all = given, dict(given)
        self.sources = {name: name for name in given}
        self.notes: list[str] = []

    def nest(self, expression: Expression, result: Access, forced: Sequence[Before] = ()) -> Term:
        order, converted = arrange(expression, result, self.given, forced)
        names = {access: self._copy(access.tensor, format_) for access, format_ in converted.items()}
        return Term(rewritten(expression, lambda a: replace(a, tensor=names.get(a, a.tensor))), order)

    def _copy(self, tensor: str, format_: Format) -> str:
        for name, source in self.sources.items():
            if (source, self.all[name]) == (tensor, format_):
                return name
        name = Namer(self.all).fresh(f"{tensor}_converted")
        self.all[name], self.sources[name] = format_, tensor
        self.notes.append(
            f"{tensor} is stored as {self.given[tensor]}, but the loops need it as {format_}, so it is converted."
        )
        return name


def _stage(assignment: Assignment, formats: _Formats) -> Stage:
    target = assignment.result
    distinct = (with_distinct_sums(term, set(target.indices)) for term in terms(assignment.value))
    return Stage(target, [formats.nest(term, target) for term in distinct])


def _sorted_nest(assignment: Assignment, formats: _Formats, format_: Format) -> Term:
    """Loops in the order of the result's levels. Only the last may be inside a sum, which then needs a workspace."""
    target = assignment.result
    expression = with_distinct_sums(assignment.value, set(target.indices))
    *outer, last = by_level(target, format_)
    forced = list(pairwise((*outer, last)))
    for term in map(as_sum, terms(expression)):
        forced += product(outer, term.indices)
        sparse = [access for access in accesses(term) if not formats.given[access.tensor].is_dense]
        # In a product such as A(i,k) * B(k,j), trying every j for each i would take quadratic time.
        if outer and sparse and not any(set(target.indices) <= set(access.indices) for access in sparse):
            forced += product(term.indices, [last])
    return formats.nest(expression, target, forced)


def _pattern_of_result(assignment: Assignment, formats: Mapping[str, Format], format_: Format) -> Access | None:
    """The one sparse factor, if the result has entries just where its first levels do."""
    nodes = list(walk(as_sum(assignment.value).operand))
    sparse = [node for node in nodes if isinstance(node, Access) and not formats[node.tensor].is_dense]
    if format_.is_dense or len(sparse) != 1 or not _is_factor(sparse[0], as_sum(assignment.value).operand):
        return None
    access, own, depth = sparse[0], formats[sparse[0].tensor], format_.sparse_depth
    indices = by_level(access, own)[:depth]
    alike = (own.levels[:depth], indices) == (format_.levels[:depth], by_level(assignment.result, format_)[:depth])
    fits = not arrange(assignment.value, assignment.result, formats).converted
    return access if alike and fits and not own.is_singleton(depth) else None


def _is_factor(access: Access, expression: Expression) -> bool:
    match expression:
        case Negation(operand) | Binary("/", operand, _):
            return _is_factor(access, operand)
        case Binary("*", left, right):
            return _is_factor(access, left) or _is_factor(access, right)
    return expression == access


# ---- Results whose structure is known beforehand ----


def _dense(build: Builder, name: str, kind: TensorType, shape: Sequence[Expr]) -> Stored:
    values = build.tensor(name, kind.dtype, *shape, strides=dense_strides(kind.format, shape))
    return Stored(kind.format, tuple(shape), values)


def _like(point: Point, leader: Access, name: str, kind: TensorType, shape: Sequence[Expr]) -> Stored:
    """A result with a copy of the leader's first levels."""
    build, format_, source = point.build, kind.format, point.operands[leader.tensor]
    point.findings.canonical.add(leader.tensor)

    def copies(arrays: Mapping[int, Tensor], suffix: str, dtype: DType) -> dict[int, Tensor]:
        made = {}
        for level in filter(arrays.__contains__, range(format_.sparse_depth)):
            made[level] = build.tensor(f"{name}{level + 1}_{suffix}", dtype, *arrays[level].shape)
            with build.map(z=arrays[level].shape[0]) as z:
                build.assign(made[level][z], build.bind("copied", arrays[level][z]))
        return made

    offsets = copies(source.offsets, "pos", kind.offset_dtype)
    coordinates = copies(source.coordinates, "crd", kind.coordinate_dtype)
    dense = (shape[mode] for mode in format_.order[format_.sparse_depth :])
    values = build.tensor(f"{name}_vals", kind.dtype, *coordinates[format_.sparse_depth - 1].shape, *dense)
    return Stored(format_, tuple(shape), values, offsets, coordinates)
