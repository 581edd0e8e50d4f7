"""Chooses how each update in a kernel is resolved, from the maps whose iterations really collide."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence

from sdflow.analysis.gpu.parts import Part, TensorUse
from sdflow.analysis.gpu.reductions import (
    BlockFinish,
    BlockReduction,
    Coordinate,
    Reduction,
    ThreadFinish,
    ThreadReduction,
)
from sdflow.analysis.gpu.storage import Ownership
from sdflow.analysis.gpu.teams import STRIDING_BLOCKS, Teams
from sdflow.analysis.updates import collides
from sdflow.errors import Refusal
from sdflow.ir import Assign, Combiner, Fuse, Map, Schedule, Search, Split, Storage, Tensor, title
from sdflow.symbolic import ZERO, Expr, expr, product

_MOST_SLOTS = 64
_MOST_REPLICATED = 256
_MOST_TABLE_BYTES = 40 << 10
_MOST_COPY_BYTES = 16 << 10
_MOST_PARTIALS = 1 << 18
_WRITTEN_OUT = (Schedule.UNROLLED, Schedule.VECTOR)


class Reductions:
    """`rooted` lists those rooted at each part, outermost first. `atomic` has the updates that stay atomic."""

    def __init__(self, teams: Teams, ownership: Ownership) -> None:
        self._teams, self._ownership = teams, ownership
        self.rooted: dict[Part, list[Reduction]] = {}
        self.atomic: set[Part] = set()
        self.problems: list[Refusal] = []
        for part in filter(teams.spreads_blocks, teams.kernel.walk()):
            for name in sorted(part.uses.updates):
                self._across_blocks(part, part.tensor(name))
        for use in teams.kernel.accesses:
            if use.mode == "update" and not isinstance(self.innermost(use.part, use.tensor), ThreadReduction):
                self._across_threads(use)

    def around(self, part: Part, tensor: str) -> list[Reduction]:
        """The reductions of a tensor whose roots hold the part, innermost first."""
        rooted = (reduction for outer in part.ancestors for reduction in reversed(self.rooted.get(outer, ())))
        return [reduction for reduction in rooted if reduction.tensor.name == tensor]

    def innermost(self, part: Part, tensor: str) -> Reduction | None:
        return next(iter(self.around(part, tensor)), None)

    def _add(self, reduction: Reduction) -> None:
        self.rooted.setdefault(reduction.root, []).append(reduction)

    def _collides(self, updates: Sequence[TensorUse], maps: Sequence[Part]) -> bool:
        parallel = [part.map for part in maps if self._teams.is_parallel(part)]
        return any(collides(_assign(use), outer) for outer in parallel for use in updates)

    # ---- Blocks ----

    def _across_blocks(self, root: Part, tensor: Tensor) -> None:
        if self.innermost(root, tensor.name) and root not in self._teams.over_cluster:
            return
        uses = root.accesses_to(tensor.name)
        if tensor.storage == Storage.GPU_GLOBAL:
            if not self.innermost(root, tensor.name):
                self._global_across_blocks(root, tensor, uses)
        elif any(root not in (holder, *holder.ancestors) for holder in map(self._ownership.holder, uses) if holder):
            self._on_chip_across_blocks(root, tensor, uses)

    def _on_chip_across_blocks(self, root: Part, tensor: Tensor, uses: list[TensorUse]) -> None:
        combiner, size = _only_combiner(uses), tensor.size.constant
        most = _MOST_REPLICATED if tensor.storage == Storage.REGISTER else math.inf
        if combiner is None or size is None or size > most or tensor.owners or tensor.strides is not None:
            self.problems.append(_cannot_combine(root, tensor, "blocks"))
        else:
            finish: BlockFinish = "cluster" if root in self._teams.over_cluster else "last_block"
            self._add(BlockReduction(root, tensor, combiner, tensor, None, finish))

    def _global_across_blocks(self, root: Part, tensor: Tensor, uses: list[TensorUse]) -> None:
        combiner = _only_combiner(uses)
        if combiner is None or not self._collides(uses, [root]) or any(_in_runs(use, root) for use in uses):
            return
        box = _box(root, tensor, uses)
        if box is None or (size := math.prod(box[1])) * tensor.dtype.itemsize > _MOST_COPY_BYTES:
            return
        storage = Storage.REGISTER if size == 1 else Storage.GPU_SHARED
        copy = Tensor(tensor.name, tensor.dtype, tuple(map(expr, box[1])), storage=storage)
        others = self._collides(uses, root.up_to(root.owner(tensor.name))[:-1])
        scattered = any(_depends_on_data(use, root) for use in uses)
        if root in self._teams.over_cluster:
            self._add(BlockReduction(root, tensor, combiner, copy, box[0], "cluster", others))
        elif not (others or scattered or has_atomic(combiner, exact=True)) and self._can_gather(root, size):
            self._add(BlockReduction(root, tensor, combiner, copy, box[0], "last_block"))
        elif size == 1 or root in self._teams.over_threads or any(_work(use, root) > 2 * size for use in uses):
            self._add(BlockReduction(root, tensor, combiner, copy, box[0], "atomic", atomic=True))

    def _can_gather(self, root: Part, size: int) -> bool:
        """Whether one block can soon combine the copies of all."""
        teams = self._teams
        if teams.cluster > 1 or size == 1:
            return teams.cluster == 1
        blocks = root.facts_outside.bounds(teams.over_grid[root] * teams.blocks_of(root))[1]
        if root in teams.over_threads:
            blocks = min(blocks or STRIDING_BLOCKS, STRIDING_BLOCKS)
        return blocks is not None and blocks * size <= _MOST_PARTIALS

    # ---- Threads ----

    def _across_threads(self, use: TensorUse) -> None:
        copied = self.innermost(use.part, use.tensor)
        assert not isinstance(copied, ThreadReduction)
        tensor = copied.copy if copied else use.part.tensor(use.tensor)
        path = use.part.up_to(self._outside(copied.root) if copied else self._ownership.holder(use))
        if tensor.storage == Storage.REGISTER:
            self._in_registers(use, tensor, path, is_copy=copied is not None)
            return
        reductions = (self._in_memory(use, root, path) for root in self._roots(use, path))
        if reduction := next(filter(None, reductions), None):
            self._add(reduction)
        elif self._collides([use], self._sharing(path, tensor)):
            self.atomic.add(use.part)
            self._by_runs(use, path)

    def _outside(self, root: Part) -> Part | None:
        """A map that spans the grid divides each block too, so it lies inside its own block reduction."""
        return root.parent if root in self._teams.over_threads else root

    def _sharing(self, path: Sequence[Part], tensor: Tensor) -> list[Part]:
        """The maps whose iterations update the same memory."""
        in_block = tensor.storage == Storage.GPU_SHARED
        return [part for part in path if part in self._teams.over_threads or not in_block]

    def _roots(self, use: TensorUse, path: Sequence[Part]) -> Iterator[Part]:
        """The statements around an update that could be the root of a reduction, outermost first."""
        teams = self._teams
        for part in path:
            in_block = not any(teams.spreads_blocks(p) and p not in teams.over_threads for p in part.walk())
            is_nest = part.iterates or part in teams.over_threads
            if is_nest and in_block and part.is_closed and _only_combiner(uses := part.accesses_to(use.tensor)):
                taken = (self.innermost(other.part, use.tensor) for other in uses)
                if not any(isinstance(reduction, ThreadReduction) for reduction in taken):
                    yield part

    def _in_registers(self, use: TensorUse, tensor: Tensor, path: list[Part], *, is_copy: bool) -> None:
        first = next((part for part in path if part in self._teams.over_threads), None)
        owner = use.part.owner(use.tensor)
        if first is None or (owner is None and not is_copy):
            return
        size = (tensor.size if is_copy or owner is None else self._ownership.slices[owner, tensor.name].size) or ZERO
        root = next(self._roots(use, path[: path.index(first) + 1]), None)
        if root is None or use.combiner is None or not 0 < (size.constant or 0) <= _MOST_REPLICATED:
            self.problems.append(_cannot_combine(first, tensor, "threads"))
        else:
            self._add(ThreadReduction(root, use.part.tensor(use.tensor), use.combiner, "replicas", size.offset))

    def _in_memory(self, use: TensorUse, root: Part, path: list[Part]) -> ThreadReduction | None:
        """A reduction for an update whose element stays the same through some of the iterations of `root`."""
        uses, teams = root.accesses_to(use.tensor), self._teams
        indices = _indices(use, root)
        named = frozenset().union(*(index.symbols for index in indices)) & root.names
        if root.params and all(axis.name in named for axis in root.params):
            return None
        maps = self._deciding_maps(use, root, named)
        if any(_indices(other, root) != indices or self._deciding_maps(other, root, named) != maps for other in uses):
            return None
        indexing = self._indexing(maps, named)
        if indexing is None or use.combiner is None:
            return None
        slots = tuple(c for c in indexing if c.part not in teams.over_threads)
        kept = tuple(c for c in indexing if c.part in teams.over_threads)
        threads = tuple(part for part in maps if part in teams.over_threads)
        reduced = tuple(c for part in threads for c in self._reduced(part, named) if c.count > 1)
        copied = self.innermost(root.children[0], use.tensor)
        stored = copied.copy if isinstance(copied, BlockReduction) else root.tensor(use.tensor)
        outside = path[: path.index(root) + (root in teams.over_grid and stored.storage == Storage.GPU_GLOBAL)]
        atomic = self._collides(uses, self._sharing(outside, stored)) or not _determined(use, root, named)
        finish: ThreadFinish = "own" if not reduced else "table" if kept else "team"
        size = math.prod(coordinate.count for coordinate in slots)
        tensor = root.tensor(use.tensor)
        reduction = ThreadReduction(
            root, tensor, use.combiner, finish, size, indices, threads, slots, kept, reduced, atomic
        )
        table = reduction.rows * reduction.columns * teams.count(teams.team_of(root)) * tensor.dtype.itemsize
        fits = size <= _MOST_SLOTS and (finish != "table" or table <= _MOST_TABLE_BYTES)
        return reduction if fits else None

    def _deciding_maps(self, use: TensorUse, root: Part, named: frozenset[str]) -> list[Part]:
        """The maps that decide which accumulator of which thread takes an update."""
        path = use.part.up_to(root.parent)
        return [p for p in path if p in self._teams.over_threads or any(axis.name in named for axis in p.params)]

    def _indexing(self, maps: list[Part], named: frozenset[str]) -> list[Coordinate] | None:
        """The parameters in `named`, if each is a thread's fixed coordinate or can index registers."""
        found: list[Coordinate] = []
        for part in maps:
            division = self._teams.over_threads.get(part)
            fixed = (
                not division.strides and part is not self._teams.kernel if division else part.schedule in _WRITTEN_OUT
            )
            for axis, length in zip(part.params, part.lengths, strict=True):
                if axis.name in named:
                    if not fixed or axis.range.symbols or (division and not part.trips.is_constant):
                        return None
                    found.append(Coordinate(part, axis, max(length.offset, 1)))
        return found if len(found) == len(named) else None

    def _reduced(self, part: Part, named: frozenset[str]) -> list[Coordinate]:
        if not any(axis.name in named for axis in part.params):
            return [Coordinate(part, None, self._teams.over_threads[part].units)]
        pairs = zip(part.params, part.lengths, strict=True)
        return [Coordinate(part, axis, length.offset) for axis, length in pairs if axis.name not in named]

    def _by_runs(self, use: TensorUse, path: list[Part]) -> None:
        """Saves most atomics where neighbouring iterations tend to update the same element."""
        root = next((part for part in reversed(path) if part in self._teams.over_threads), None)
        if root is not None and use.combiner is not None and root in self._roots(use, [root]):
            uses = root.accesses_to(use.tensor)
            if len(uses) == 1 and (_in_runs(use, root) or _ignores_fastest(use, root)):
                self._add(ThreadReduction(root, use.part.tensor(use.tensor), use.combiner, "runs", atomic=True))


def has_atomic(combiner: Combiner, *, exact: bool = False) -> bool:
    """Whether one instruction does the update; with `exact`, also whether the order cannot change the result."""
    dtype = combiner.dtype
    if dtype.kind in "iu" and dtype.itemsize >= 4:
        return combiner.operator in ("add", "minimum", "maximum", "bitwise_and", "bitwise_or", "bitwise_xor")
    return not exact and dtype.name in ("float32", "float64") and combiner.operator == "add"


def _assign(use: TensorUse) -> Assign:
    assert isinstance(use.part.statement, Assign)
    return use.part.statement


def _only_combiner(uses: Sequence[TensorUse]) -> Combiner | None:
    combiner = uses[0].combiner
    return combiner if combiner and combiner.reorderable and all(u.combiner == combiner for u in uses) else None


def _indices(use: TensorUse, root: Part) -> tuple[Expr, ...]:
    return tuple(use.part.expanded(index, root.parent) for index in use.indices or ())


def _symbols(use: TensorUse, root: Part) -> frozenset[str]:
    return frozenset().union(*(index.symbols for index in _indices(use, root)))


def _maps(use: TensorUse, root: Part) -> list[Map]:
    return [part.statement for part in use.part.up_to(root.parent) if isinstance(part.statement, Map)]


def _depends_on_data(use: TensorUse, root: Part) -> bool:
    parameters = {axis.name for inner in _maps(use, root) for axis in inner.params}
    return bool((_symbols(use, root) & root.names) - parameters)


def _in_runs(use: TensorUse, root: Part) -> bool:
    """Whether the element follows from a search, or is read from a tensor whose values are expected to repeat."""
    maps = _maps(use, root)
    steady = {d.axis.name for inner in maps for d in inner.derived if isinstance(d, Search)}
    for binding in (binding for inner in maps for binding in inner.bindings):
        sources = (use.part.tensor(load.tensor) for load in binding.value.loads)
        if binding.symbols & steady or any(tensor.facts.sorted or tensor.longest for tensor in sources):
            steady.add(binding.name)
    return not steady.isdisjoint(_symbols(use, root))


def _ignores_fastest(use: TensorUse, root: Part) -> bool:
    """Whether the element is the same along the last original index of a map."""
    fused = [derived.axes[-1] for derived in root.map.derived if isinstance(derived, Fuse)]
    fastest = fused[-1:] or root.params[-1:]
    direct = frozenset().union(*(index.symbols for index in use.indices or ()))
    named = direct if fused else _symbols(use, root)
    return bool(fastest) and fastest[0].name not in named and not _depends_on_data(use, root)


def _work(use: TensorUse, root: Part) -> float:
    """How often one iteration of `root` makes an update."""
    path = use.part.up_to(root)
    trips = product(part.trips for part in path).constant
    return math.inf if trips is None or any(part.iterates and not part.params for part in path) else trips


def _box(root: Part, tensor: Tensor, uses: Sequence[TensorUse]) -> tuple[tuple[Expr, ...], tuple[int, ...]] | None:
    """The origin and the constant shape of a box that holds all that `root` updates."""
    sides = [_side(root, tensor, uses, axis) for axis in range(tensor.ndim)]
    known = [side for side in sides if side is not None]
    return (tuple(s[0] for s in known), tuple(s[1] for s in known)) if len(known) == len(sides) else None


def _side(root: Part, tensor: Tensor, uses: Sequence[TensorUse], axis: int) -> tuple[Expr, int] | None:
    whole = root.facts_outside.bounds(tensor.shape[axis])[1]
    choices = [] if whole is None else [(ZERO, max(whole, 1))]
    bases: set[Expr] = set()
    ends: list[int | None] = []
    for use in uses:
        index = _indices(use, root)[axis]
        moving = Expr({atoms: factor for atoms, factor in index.terms if Expr({atoms: 1}).symbols & root.names})
        bases.add(index - moving)
        ends += use.part.facts.bounds(moving)
    known = [end for end in ends if end is not None]
    if len(bases) == 1 and len(known) == len(ends):
        choices.append((bases.pop() + min(known), max(known) - min(known) + 1))
    return min(choices, key=lambda choice: choice[1], default=None)


def _determined(use: TensorUse, root: Part, named: frozenset[str]) -> bool:
    """Whether the element tells the values of the parameters in `named`, so that no two of them share it."""
    maps = _maps(use, root)
    lengths = {axis.name: axis.length.constant for inner in maps for axis in inner.axes if axis.range.step == 1}
    known: set[str] = set()
    for index in (*(use.indices or ()), *_indices(use, root)):
        inner = sorted(index.symbols & root.names)
        slopes = [(slope.constant if (slope := index.coefficient(name)) else None) for name in inner]
        if all(slopes) and _is_mixed_radix([(abs(s or 0), lengths.get(n)) for s, n in zip(slopes, inner, strict=True)]):
            known.update(inner)
    for derived in reversed([derived for inner in maps for derived in inner.derived]):
        shifts = isinstance(derived, Split) and derived.shift.symbols & root.names
        if not isinstance(derived, Search) and not shifts and all(axis.name in known for axis in derived.axes):
            known.update(derived.sources)
    return named <= known


def _is_mixed_radix(digits: list[tuple[int, int | None]]) -> bool:
    """Whether sums of (weight, number of values) differ whenever a value does."""
    reach: float = 0
    for weight, count in sorted(digits, key=lambda digit: digit[0]):
        if weight <= reach:
            return False
        reach += math.inf if count is None else weight * (count - 1)
    return True


def _cannot_combine(part: Part, tensor: Tensor, units: str) -> Refusal:
    wider = "gpu_shared" if units == "threads" else "gpu_global"
    return part.refusal(
        f"The {units} of `{title(part.statement)}` each have a copy of {tensor.name}, and these cannot be combined.",
        f"The map may only update it, with one combiner that has an identity, and it must be small and of constant "
        f"size, without owners or strides across blocks. Otherwise store it as {wider}.",
    )
