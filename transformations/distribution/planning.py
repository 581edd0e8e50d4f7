"""Choose which rank does which iterations of a statement, and find what that has to be sent."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from sdflow.analysis import MemoryAccess, box_around, facts_at, overlap
from sdflow.errors import Refusal
from sdflow.ir import Axis, Blocked, Call, Loop, Map, Partition, Reduce, Search, Tasklet, title
from sdflow.ir.library import Scan
from sdflow.symbolic import ZERO, Expr, Range, Subset, at_least, at_most, ceil_div, expr, maximum, minimum
from sdflow.symbolic.facts import Facts
from sdflow.transformations.distribution.layout import NEAR, Decomposition, Size, overhang
from sdflow.transformations.distribution.work import Work


@dataclass(frozen=True)
class Cut:
    """Iteration `i` of `axis` runs on the rank that holds position `stride * i + offset` of a partition.

    `before` and `after` say how far those positions may lie outside it.
    """

    axis: Axis
    partition: Partition
    stride: int
    offset: Expr
    before: int = 0
    after: int = 0

    @property
    def position(self) -> Expr:
        return self.axis.index * self.stride + self.offset

    def between(self, low: Expr, high: Expr, facts: Facts) -> Axis:
        """The iterations whose positions are in `low:high`."""
        values = self.axis.range
        step, first = self.stride * values.step.offset, values.start * self.stride + self.offset
        if step > 0:
            begin, end = ceil_div(low - first, step), ceil_div(high - first, step)
        else:
            begin, end = (first - high) // -step + 1, (first - low) // -step + 1
        begin, end = facts.simplify(maximum(begin, 0)), facts.simplify(minimum(end, values.length))
        return Axis(self.axis.name, Range(values.at(begin), values.at(end), values.step))


@dataclass(frozen=True)
class Box:
    """A box of a tensor that stands in for it in some accesses. If it is `common`, it is the same on all ranks."""

    accessed: Sequence[MemoryAccess]
    box: Subset
    common: bool

    @property
    def tensor(self) -> str:
        return self.accessed[0].tensor

    @property
    def corner(self) -> tuple[Expr, ...]:
        return self.box.at([0] * len(self.box.shape))


@dataclass
class Plan:
    """Without a cut, every rank does all of the work.

    local    accesses to rows that the rank holds
    near     reads of rows within a constant distance of those, with the least and the greatest
    fetched  other reads of blocked tensors
    totals   updates, or a library node's output, that all ranks contribute to
    claims   tensors that are not blocked yet, but would have to be
    """

    work: Work
    cut: Cut | None
    local: list[MemoryAccess] = field(default_factory=list)
    near: dict[MemoryAccess, tuple[int, int]] = field(default_factory=dict)
    fetched: list[Box] = field(default_factory=list)
    totals: list[Box] = field(default_factory=list)
    claims: dict[str, Blocked] = field(default_factory=dict)

    def part(self, low: Expr, high: Expr) -> Axis:
        """The iterations at the positions `low:high`."""
        assert self.cut is not None
        run, facts = self.cut.partition, facts_at(self.work.node)
        inside = at_least(run.low, 0), at_least(run.high, run.low), at_most(run.high, maximum(run.extent, 0))
        return self.cut.between(low, high, facts.assuming(*inside))

    @property
    def reach(self) -> tuple[int, int]:
        """How many positions below and above its own an iteration reads."""
        distances = [0, *(distance for ends in self.near.values() for distance in ends)]
        return -min(distances), max(distances)


def best_plan(work: Work, layout: Decomposition) -> Plan | Refusal:
    """The plan that sends the least."""
    if isinstance(work.step, Map):
        searches = (d for node in work.step.all(Map) for d in node.derived if isinstance(d, Search))
        if searched := [search.offsets for search in searches if search.offsets in layout.blocked]:
            return _refusal(work, f"it searches {searched[0]}, which no rank has all of.", _pass_whole(searched[0]))
    outcomes = [_Planner(work, layout, cut).run() for cut in dict.fromkeys(_aligned_cuts(work, layout))]
    if not any(isinstance(outcome, Plan) for outcome in outcomes):
        outcomes += [_Planner(work, layout, cut).run() for cut in _even_cuts(work, layout)]
    if plans := [outcome for outcome in outcomes if isinstance(outcome, Plan)]:
        return min(plans, key=lambda plan: (_traffic(plan, layout), max(plan.reach)))
    together = _Planner(work, layout, None).run()
    return together if isinstance(together, Plan) or not outcomes else outcomes[0]


def _traffic(plan: Plan, layout: Decomposition) -> list[Size]:
    """Largest first. A window of a rank's own may be as large as its block."""
    shapes = (w.box.shape if w.common else layout.tensor(w.tensor).shape for w in (*plan.fetched, *plan.totals))
    return sorted(map(layout.size, shapes), reverse=True)


def _aligned_cuts(work: Work, layout: Decomposition) -> Iterator[Cut]:
    """Those under which some access stays on its rank, writes first."""
    for access in sorted(work.accessed, key=lambda access: access.mode == "read"):
        blocked = layout.blocked.get(access.tensor)
        for axis in work.axes if blocked else ():
            assert blocked is not None
            position, partition = _position(access, blocked), layout.partitions[blocked.partition]
            if line := _line_nearby(access, position, axis) or work.line(position, axis):
                position = axis.index * line[0] + line[1]
                if ends := overhang(work.facts, position, position, partition):
                    yield Cut(axis, partition, *line, *ends)


def _line_nearby(access: MemoryAccess, position: Expr, axis: Axis) -> tuple[int, Expr] | None:
    """The middle of a short window that moves along an axis, as a convolution reads."""
    slope = (position.coefficient(axis.name) or ZERO).constant
    if not slope or access.mode != "read" or (rest := position - axis.index * slope).is_constant:
        return None
    ends = _near_ends(access, rest)
    return ends and (slope, expr(sum(ends) // 2))


def _near_ends(access: MemoryAccess, distance: Expr) -> tuple[int, int] | None:
    low, high = (distance.offset,) * 2 if distance.is_constant else access.facts.bounds(distance)
    return None if low is None or high is None or not -NEAR <= low <= high <= NEAR else (low, high)


def _even_cuts(work: Work, layout: Decomposition) -> Iterator[Cut]:
    """Those of axes that lead through a blocked tensor in some other way, as a reshape's do."""
    rows = [t.subset.indices[layout.blocked[t.tensor].axis] for t in work.accessed if t.tensor in layout.blocked]
    for axis in work.axes:
        is_plain = axis.range.step == 1 and layout.is_known_at_call(axis.length) and not axis.length.is_constant
        if is_plain and any(axis.name in row.symbols for row in rows):
            yield Cut(axis, layout.partition(axis.length, "part"), 1, -axis.range.start)


def _position(access: MemoryAccess, blocked: Blocked) -> Expr:
    return access.subset.indices[blocked.axis] + blocked.offset


class _Planner:
    def __init__(self, work: Work, layout: Decomposition, cut: Cut | None) -> None:
        self.work, self.layout, self.cut, self.plan = work, layout, cut, Plan(work, cut)
        self.folds = cut is not None and cut.axis.name in work.folded
        self.scans = self.folds and isinstance(work.node, Scan)

    def run(self) -> Plan | Refusal:
        if self.scans and self.cut and self.cut.stride < 0:
            return _refusal(self.work, "it scans against the order of the ranks.", "Distribute along another axis.")
        remote: dict[object, list[MemoryAccess]] = defaultdict(list)
        shared: dict[str, list[MemoryAccess]] = defaultdict(list)
        for access in self.work.accessed:
            distance = self._distance(access)
            if distance == 0:
                self.plan.local.append(access)
            elif access.mode != "read":
                if (self.cut or access.tensor in self.layout.blocked) and not self._claim(access):
                    shared[access.tensor].append(access)
            elif distance is not None and (ends := self._near(access, distance)):
                self.plan.near[access] = ends
            elif access.tensor in self.layout.blocked:
                remote[access.tensor, *(index - index.offset for index in access.subset.indices)].append(access)
        refusals = (*map(self._total, shared.values()), *map(self._fetch, remote.values()))
        return next(filter(None, refusals), self.plan)

    def _distance(self, access: MemoryAccess) -> Expr | None:
        """How many positions from the iteration's own an access lies."""
        blocked = self.layout.blocked.get(access.tensor)
        if self.cut is None or blocked is None or blocked.partition != self.cut.partition.start:
            return None
        return _position(access, blocked) - self.cut.position

    def _near(self, access: MemoryAccess, distance: Expr) -> tuple[int, int] | None:
        """A halo is a copy, so a read that may see the iteration's own write cannot go there."""
        may_be_stale = not distance.is_constant and access.tensor in self.work.step.uses.changes
        return None if self.folds or may_be_stale else _near_ends(access, distance)

    def _claim(self, access: MemoryAccess) -> bool:
        """Block a tensor of which each iteration writes a row of its own."""
        if self.cut is None or access.tensor in self.layout.blocked:
            return False
        for axis, index in enumerate(access.subset.indices):
            if line := self.work.line(index, self.cut.axis):
                offset = self.cut.offset - line[1] if line[0] == self.cut.stride else None
                if blocked := self.layout.placed(access.tensor, axis, self.cut.partition, offset):
                    self.plan.claims.setdefault(access.tensor, blocked)
                    return True
        return False

    def _total(self, accessed: Sequence[MemoryAccess]) -> Refusal | None:
        work, first = self.work, accessed[0]
        name, combiner = first.tensor, first.wcr
        alone = all(access in accessed and access.wcr == combiner for access in work.accessed if access.tensor == name)
        if self.cut is None or not ((self.folds and not self.scans) or (combiner and combiner.reorderable and alone)):
            remedy = "Write each row at an index of its own, or use an update such as += into a small array."
            return _refusal(work, f"the rank that computes {_shown(first)} is not the one that holds it.", remedy)
        box = self._inside(box_around(accessed, work.node, name), name)
        if name in self.layout.blocked and not self._is_small(box):
            return _refusal(work, f"every rank would update all of {name}.", _pass_whole(name))
        self.plan.totals.append(Box(accessed, box, common=True))
        return None

    def _fetch(self, accessed: Sequence[MemoryAccess]) -> Refusal | None:
        name, cut, work = accessed[0].tensor, self.cut, self.work
        own = [self.plan.part(*self.layout.frame(cut.partition.start, cut.before, cut.after))] if cut else []
        box = box_around(accessed, work.node, name, own)
        common = cut is None or cut.partition.start not in box.symbols
        if common and not self._is_small(box):
            return _refusal(work, self._why_whole(accessed[0]), _pass_whole(name))
        if any(access.tensor == name and access.mode != "read" and not self._apart(access) for access in work.accessed):
            reason = f"it writes {name}, and may read the same elements through {_shown(accessed[0])}."
            return _refusal(work, reason, "Read from a copy.")
        shape = tuple(maximum(extent, 0) for extent in box.shape)
        self.plan.fetched.append(Box(accessed, Subset(box.indices, tuple(map(self._simplified, shape))), common))
        return None

    def _apart(self, write: MemoryAccess) -> bool:
        """Whether no read that is served by a copy could see the write. Only an iteration's own reads can."""
        if not isinstance(self.work.step, Map) or (
            len(self.work.step.all(Tasklet)) == 1 and not self.work.step.all(Loop)
        ):
            return True
        reads = (t for t in self.work.accessed if t.tensor == write.tensor and t.mode == "read")
        return not any(
            overlap(read, write) for read in reads if read not in self.plan.local and read not in self.plan.near
        )

    def _why_whole(self, access: MemoryAccess) -> str:
        node, axis = self.work.node, self.layout.blocked[access.tensor].axis
        if isinstance(node, Reduce) and not node.combiner.reorderable:
            return f"{node.combiner} is not known to be associative and commutative, so it has to run in order."
        through = "" if isinstance(self.work.step, Call) else f", to read {access}"
        return f"every rank would need all of {access.tensor}, which is distributed along axis {axis}{through}."

    def _is_small(self, box: Subset) -> bool:
        blocked = (access.tensor for access in self.work.accessed if access.tensor in self.layout.blocked)
        return self.layout.is_small(box.shape, (*blocked, *self.plan.claims))

    def _inside(self, box: Subset, name: str) -> Subset:
        """A footprint takes no account of conditions, so it may reach outside its tensor."""
        corner = box.at([0] * len(box.shape))
        sides = zip(corner, box.shape, self.layout.tensor(name).shape, strict=True)
        ends = [(self._simplified(maximum(at, 0)), minimum(at + length, extent)) for at, length, extent in sides]
        return Subset.of(*(Range(low, self._simplified(maximum(self._simplified(high), low))) for low, high in ends))

    def _simplified(self, value: Expr) -> Expr:
        return facts_at(self.work.node).simplify(value)


def _shown(access: MemoryAccess) -> str:
    return access.tensor if access.subset.shape else str(access)


def _pass_whole(name: str) -> str:
    return f"Distribute along another axis, or gather {name} and pass it as a plain array, which every rank holds."


def _refusal(work: Work, reason: str, remedy: str) -> Refusal:
    cause = f"`{title(work.step)}` cannot be shared among the ranks: {reason}"
    return Refusal(cause, work.node.nearest_location, remedy=remedy, element_ids=(work.node.id,))
