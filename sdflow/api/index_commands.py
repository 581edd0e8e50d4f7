"""What each schedule command does to the maps of an index variable."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import combinations, pairwise, product
from typing import NoReturn

from sdflow.analysis import accesses, facts_at, overlap, precedes
from sdflow.errors import Refusal, Refused, Witness
from sdflow.frontend.index import Lowered
from sdflow.frontend.index.notation import Access, Binary, Expression, Negation, Sum, factors_of, walk
from sdflow.frontend.index.notation import accesses as accesses_in
from sdflow.ir import Graph, Loop, Map, Nest, Schedule, Storage
from sdflow.symbolic import Range, at_least, at_most, equal
from sdflow.transformations import (
    Assume,
    BoundMap,
    CollapseMaps,
    FlattenMap,
    FuseSegments,
    Precompute,
    ReorderMaps,
    SetSchedule,
    SetStorage,
    SplitMap,
    Unroll,
    UnrollLoop,
)
from sdflow.transformations.core.editing import index_namer
from sdflow.transformations.maps.nesting import NestedMaps, only_inner_map
from sdflow.transformations.sparse.fuse_segments import segment_inside

_SCHEDULES = {
    "NotParallel": Schedule.SEQUENTIAL,
    "CPUThread": Schedule.CPU_THREAD,
    "CPUVector": Schedule.VECTOR,
    "GPUBlock": Schedule.GPU_BLOCK,
    "GPUWarp": Schedule.GPU_WARP,
    "GPUThread": Schedule.GPU_THREAD,
}
_MOST_UNROLLED = 256


@dataclass(frozen=True)
class _Run:
    """One place where a variable runs. Each term of a sum has its own, and so has each pass of a sparse result.

    indices   those of the expression that the variable comes from
    operands  whose coordinates it goes through
    repeats   whether it meets one coordinate several times
    rank      orders the variables that share one loop
    """

    nest: Nest
    indices: tuple[str, ...]
    operands: tuple[str, ...]
    repeats: bool
    rank: int


def _refuse(reason: str, remedy: str = "", witness: Witness | None = None) -> NoReturn:
    raise Refused(Refusal(reason, remedy=remedy, witness=witness))


class Scheduler:
    """A method for each command. It applies wherever all the variables that it names run."""

    def __init__(self, graph: Graph, lowered: Lowered, on_gpu: bool) -> None:
        self._graph, self._lowered, self._on_gpu = graph, lowered, on_gpu
        self._runs: dict[str, list[_Run]] = {index: [] for index in lowered.assignment.indices}
        self._workspaces: list[str] = []
        for rank, visit in enumerate(lowered.visits):
            nest = graph.find(visit.nest.id)
            assert isinstance(nest, Nest)
            self._runs[visit.index].append(_Run(nest, (visit.index,), visit.operands, visit.repeats, rank))

    # ---- Commands ----

    def fuse(self, outer: str, inner: str, fused: str) -> None:
        for first, second in self._take([outer, inner], [fused]):
            node, below = self._map(outer, first), self._map(inner, second)
            self._must_nest([outer, inner], [first, second])
            name, site = index_namer(node).fresh(fused), NestedMaps(node, below)
            if below is not node and only_inner_map(node) is not below:
                self._refuse_gap(outer, inner)
            if below is not node and segment_inside(below):
                FuseSegments(name).apply(self._graph, site)
            elif below is not node:
                FlattenMap(name=name).apply(self._graph, CollapseMaps().apply(self._graph, site))
            operands = second.operands or first.operands
            self._runs[fused].append(_Run(node, first.indices + second.indices, operands, second.repeats, second.rank))
            self._follow(below, node)

    def pos(self, variable: str, position: str, tensor: str) -> None:
        """A loop over coordinates counts positions from the start, so there is nothing to do but check whose."""
        uses = [access for access in self._lowered.assignment.accesses if access.tensor == tensor]
        if not uses:
            _refuse(f"{tensor} is not an operand.", f"They are {', '.join(self._lowered.assignment.operands)}.")
        runs = [run for (run,) in self._take([variable], [position])]
        for run in runs:
            self._runs[position if self._counts_positions(run, uses) else variable].append(run)
        if not self._runs[position]:
            way = f"the entries of {' and '.join(runs[0].operands)}" if runs[0].operands else "every coordinate"
            _refuse(f"{variable} does not run through the positions of {tensor} alone: it takes {way}.")

    def split(self, variable: str, outer: str, inner: str, size: int) -> None:
        self._cut(variable, outer, inner, SplitMap(size=size))

    def divide(self, variable: str, outer: str, inner: str, pieces: int) -> None:
        self._cut(variable, outer, inner, SplitMap(pieces=pieces))

    def reorder(self, variables: Sequence[str]) -> None:
        for runs in self._together(variables):
            for (first, a), (second, b) in combinations(zip(variables, runs, strict=True), 2):
                if a.nest is b.nest and a.rank > b.rank:
                    _refuse(
                        f"{second} and {first} are one loop over a list of coordinates, which has them in that order."
                    )
            if _is_in_order([run.nest for run in runs]):
                continue
            maps = list(dict.fromkeys(map(self._map, variables, runs)))
            now = sorted(maps, key=_depth)
            names = {run.nest: variable for variable, run in zip(variables, runs, strict=True)}
            for above, below in pairwise(now):
                if only_inner_map(above) is not below:
                    self._refuse_gap(names[above], names[below])
            order = tuple(" ".join(axis.name for axis in node.params) for node in maps)
            for inner, node in combinations(maps, 2):
                if inner.params[0].range.symbols.intersection(binding.name for binding in node.bindings):
                    reason = f"{names[inner]} has to stay inside {names[node]}, which chooses its segment."
                    _refuse(reason, "Store the operand with its modes in the order that you want.")
            ReorderMaps(order).apply(self._graph, now[0])

    def precompute(
        self, part: Expression, variables: Sequence[str], fresh: Sequence[str], name: str = "workspace"
    ) -> None:
        assignment = self._lowered.assignment
        wanted = Counter(factors_of(part))
        if not any(wanted <= Counter(factors_of(node)) for node in walk(_without_sums(assignment.value))):
            _refuse(f"{part} is not a part of {assignment}.")
        if len(variables) != len(fresh):
            _refuse(f"There are {len(variables)} variables, but {len(fresh)} for the workspace.")
        places = self._together(variables)
        self._introduce([new for old, new in zip(variables, fresh, strict=True) if old != new])
        if variables == fresh and self._has_workspace(places[0][-1]):
            return
        tensors = {access.tensor for access in accesses_in(part)}
        arrays = {
            given.stored.arrays[-1].name: given.tensor for given in self._lowered.inputs if given.tensor in tensors
        }
        places = [runs for runs in places if {arrays.get(read) for read in runs[-1].nest.uses.reads} >= tensors]
        if not places or not tensors:
            _refuse(f"No loop over {variables[-1]} computes {part} from tensors.")
        for runs in places:
            maps = list(map(self._map, variables, runs))
            for (outer, above), (inner, below) in pairwise(zip(variables, maps, strict=True)):
                if only_inner_map(above) is not below:
                    self._refuse_gap(outer, inner)
            namer = index_namer(maps[0])
            names = tuple(
                node.params[-1].name if old == new else namer.fresh(new)
                for old, new, node in zip(variables, fresh, maps, strict=True)
            )
            read = tuple(array for array in arrays if array in maps[-1].uses.reads)
            workspace, fill, _ = Precompute(read, names, name).apply(self._graph, maps[0])
            self._workspaces.append(workspace)
            for new, run, node in zip(fresh, runs, fill.all(Map), strict=False):
                self._runs[new].append(replace(run, nest=node))

    def bound(self, variable: str, bounded: str, value: int, kind: str) -> None:
        """What cannot be proved is assumed, and so checked at each call. Before `pos`, it is of the coordinates."""
        for (run,) in self._take([variable], [bounded]):
            node = self._map(variable, run)
            is_coordinate = bool(run.operands) and run.indices == (variable,)
            values = Range.of(self._lowered.sizes[variable]) if is_coordinate else node.params[-1].range
            claim = {
                "MinExact": equal(values.start, value),
                "MinConstraint": at_least(values.start, value),
                "MaxExact": equal(values.stop, value),
                "MaxConstraint": at_most(values.stop, value),
            }[kind]
            if not facts_at(node).proves(claim):
                if claim.value.is_constant:
                    _refuse(f"{variable} runs over {values}.")
                if not claim.symbols <= self._graph.symbols.keys():
                    _refuse(f"The range of {variable} is read from data.", "Split it, which bounds the inner variable.")
                Assume(claim).apply(self._graph, self._graph)
            can_shorten = not is_coordinate and not values.length.is_constant and values.start == 0
            if kind.startswith("Max") and value and can_shorten:
                BoundMap(value, name=index_namer(node).fresh(bounded)).apply(self._graph, node)
            self._runs[bounded].append(run)

    def unroll(self, variable: str, factor: int) -> None:
        if factor > _MOST_UNROLLED:
            _refuse(f"At most {_MOST_UNROLLED} trips are unrolled.")
        for (run,) in self._together([variable]):
            if isinstance(run.nest, Loop) and run.nest.axis and factor > 1 and not self._holds_variables(run.nest):
                UnrollLoop(factor).apply(self._graph, run.nest)
                self._runs[variable].remove(run)
            elif factor > 1:
                node = self._map(variable, run)
                is_whole = node.schedule is None and 0 < (node.trips.constant or 0) <= factor
                Unroll(None if is_whole else factor).apply(self._graph, node)

    def parallelize(self, variable: str, unit: str, strategy: str) -> None:
        """Conflicts are derived and resolved whatever the strategy."""
        schedule = _SCHEDULES[unit]
        if (schedule.on_gpu and not self._on_gpu) or (schedule == Schedule.CPU_THREAD and self._on_gpu):
            _refuse(f"{unit} does not exist on the {'GPU' if self._on_gpu else 'CPU'}, where this program runs.")
        for (run,) in self._together([variable]):
            if schedule.in_order and isinstance(run.nest, Loop):
                continue
            node = self._map(variable, run)
            if strategy == "NoRaces" and not schedule.in_order:
                self._must_not_race(variable, run, node)
            SetSchedule(schedule).apply(self._graph, node)
            for name in self._workspaces if schedule.on_gpu else ():
                owner = node.owner_of(name)
                if name in node.uses.changes and isinstance(owner, Map) and node.tensor(name).size.is_constant:
                    SetStorage(Storage.GPU_SHARED).apply(self._graph, (owner, name))

    # ---- Variables ----

    def _together(self, variables: Sequence[str]) -> list[list[_Run]]:
        """For each nest that has all the variables, their runs."""
        for variable, count in Counter(variables).items():
            if not self._runs.get(variable):
                live = ", ".join(name for name, runs in self._runs.items() if runs) or "none"
                fate = "has no loop of its own here" if variable in self._runs else "is not an index variable"
                _refuse(f"{variable} {fate}.", f"The variables at this point are: {live}.")
            if count > 1:
                _refuse(f"{variable} is named twice.")
        found: list[list[_Run]] = [[]]
        for variable in variables:
            found = [[*runs, run] for runs in found for run in self._runs[variable] if _share_a_nest(run, runs)]
        if not found:
            _refuse(f"No nest of loops has all of {', '.join(variables)}.")
        return found

    def _take(self, variables: Sequence[str], new: Sequence[str]) -> list[list[_Run]]:
        """The same, for a command that puts new variables in their place."""
        found = self._together(variables)
        self._introduce(new)
        for variable in variables:
            self._runs[variable] = [run for run in self._runs[variable] if not any(run in runs for runs in found)]
        return found

    def _introduce(self, names: Iterable[str]) -> None:
        for name in names:
            if name in self._runs:
                _refuse(f"There is a variable {name} already.", "Choose another name.")
            self._runs[name] = []

    def _follow(self, old: Nest, new: Nest) -> None:
        """The other indices of a coordinate list go where its entries go."""
        for runs in self._runs.values():
            runs[:] = [replace(run, nest=new) if run.nest is old else run for run in runs]

    def _cut(self, variable: str, outer: str, inner: str, step: SplitMap) -> None:
        for (run,) in self._take([variable], [outer, inner]):
            node = self._map(variable, run)
            names = tuple(map(index_namer(node).fresh, (outer, inner)))
            below = replace(step, names=names).apply(self._graph, node).inner
            self._follow(node, below)
            self._runs[outer].append(run)
            self._runs[inner].append(replace(run, nest=below))

    def _holds_variables(self, nest: Nest) -> bool:
        return any(nest in run.nest.ancestors() for runs in self._runs.values() for run in runs)

    # ---- Checks ----

    def _map(self, variable: str, run: _Run) -> Map:
        if isinstance(run.nest, Map):
            return run.nest
        if isinstance(run.nest, Loop) and run.nest.axis is None:
            _refuse(f"{variable} merges the coordinates of {' and '.join(run.operands)}, one after another.")
        result = self._lowered.assignment.result.tensor
        _refuse(f"{variable} runs in order, to keep the entries of {result} sorted.", f"Make {result} dense.")

    def _counts_positions(self, run: _Run, uses: Sequence[Access]) -> bool:
        """Those of the tensor's coordinates, or of its dense levels."""
        copies = [given.stored for given in self._lowered.inputs if given.tensor == uses[0].tensor]
        modes = [access.indices for access in uses if set(run.indices) <= set(access.indices)]
        if not modes or len(run.operands) > 1:
            return False
        if run.operands:
            return any(copy.arrays[-1].name == f"{run.operands[0]}_vals" for copy in copies)
        levels = (
            (copy.format, copy.format.order.index(indices.index(index)))
            for copy, indices, index in product(copies, modes, run.indices)
        )
        return not any(format_.has_coordinates(level) for format_, level in levels)

    def _must_nest(self, variables: Sequence[str], runs: Sequence[_Run]) -> None:
        if not _is_in_order([run.nest for run in runs]):
            _refuse(f"{variables[0]} runs inside {variables[1]}.", "Name the outer variable first, or reorder them.")

    def _refuse_gap(self, outer: str, inner: str) -> NoReturn:
        _refuse(f"The loop over {inner} is not all that the loop over {outer} does.", "Name directly nested variables.")

    def _must_not_race(self, variable: str, run: _Run, node: Map) -> None:
        """Analysis does not know that a segment has no coordinate twice, but the format says so."""
        if set(run.indices) <= set(self._lowered.assignment.result.indices) and not run.repeats:
            return
        updates = [touch for touch in accesses(node) if touch.mode == "update"]
        for touch in updates:
            if found := overlap(touch, touch, precedes([axis.index for axis in node.params])):
                remedy = "Choose another strategy, such as Atomics."
                _refuse(f"The iterations of {variable} race on {found.tensor}.", remedy, found.witness)

    def _has_workspace(self, run: _Run) -> bool:
        """Whether this is the last index of a sparse result, inside a sum: the lowering has gathered it already."""
        kept = self._lowered.assignment.result.indices
        sums = (visit.nest.id for visit in self._lowered.visits if visit.index not in kept)
        is_inside = not {scope.id for scope in run.nest.ancestors()}.isdisjoint(sums)
        return (
            isinstance(run.nest, Loop)
            and not self._lowered.result.format.is_dense
            and is_inside
            and run.indices[0] in kept
        )


def _depth(nest: Nest) -> int:
    return len(list(nest.ancestors()))


def _is_in_order(nests: Sequence[Nest]) -> bool:
    return all(outer is inner or outer in inner.ancestors() for outer, inner in pairwise(nests))


def _share_a_nest(run: _Run, others: Sequence[_Run]) -> bool:
    return all(_is_in_order([run.nest, other.nest]) or _is_in_order([other.nest, run.nest]) for other in others)


def _without_sums(expression: Expression) -> Expression:
    match expression:
        case Sum(_, operand):
            return _without_sums(operand)
        case Negation(operand):
            return Negation(_without_sums(operand))
        case Binary(operator, left, right):
            return Binary(operator, _without_sums(left), _without_sums(right))
    return expression
