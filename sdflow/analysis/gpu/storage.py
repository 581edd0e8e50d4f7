"""Where the tensors that a kernel declares are kept, and which threads have which elements."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace

from sdflow.analysis.gpu.parts import Part, TensorUse
from sdflow.analysis.gpu.teams import Teams
from sdflow.analysis.integers import axes_of
from sdflow.errors import Refusal
from sdflow.ir import Binding, Map, Nest, Storage, Tensor, title
from sdflow.symbolic import ONE, ZERO, Expr, Func, expr, maximum, product, total

_MOST_LOCAL_BYTES = 16 << 10


@dataclass(frozen=True)
class TensorSlice:
    """What one team or thread holds of a tensor: `tensor` has the dimensions `kept`, and at most `size` elements.

    `size` is in symbols that the host knows, and None if there is no such bound.
    """

    tensor: Tensor
    kept: tuple[int, ...]
    size: Expr | None

    @property
    def in_registers(self) -> bool:
        """Otherwise a register tensor goes to global memory, a copy for each thread."""
        if self.tensor.storage != Storage.REGISTER or self.size is None or not self.size.is_constant:
            return False
        return self.size.offset * self.tensor.dtype.itemsize <= _MOST_LOCAL_BYTES


class Ownership:
    """Every thread of a team has its own copy of a register tensor, and every block of a shared one.

    An owner dimension narrows that team: indexed by the parameter of an inner map, it gives each iteration of that map
    its own slice. The innermost such map around an access, or else the tensor's owner, is the access's holder.
    """

    def __init__(self, teams: Teams) -> None:
        self._teams = teams
        self.slices: dict[tuple[Part, str], TensorSlice] = {}
        self.problems: list[Refusal] = []
        self._holders: dict[TensorUse, Part] = {}
        for part in teams.kernel.walk():
            for tensor in part.tensors:
                self._place(part, tensor)

    def holder(self, use: TensorUse) -> Part | None:
        return self._holders.get(use) or use.part.owner(use.tensor)

    def divides_copies(self, part: Part, tensor: Tensor) -> bool:
        """Whether the iterations of a map have different copies of a tensor that is declared outside it."""
        by_threads = tensor.storage == Storage.REGISTER and part in self._teams.over_threads
        return by_threads or (tensor.storage != Storage.GPU_GLOBAL and self._teams.spreads_blocks(part))

    def _place(self, owner: Part, tensor: Tensor) -> None:
        uses = owner.accesses_to(tensor.name)
        dropped = self._owner_dimensions(owner, tensor, uses) if tensor.owners and uses else ()
        kept = tuple(axis for axis in range(tensor.ndim) if axis not in dropped)
        if dropped:
            tensor = replace(tensor, shape=tuple(tensor.shape[axis] for axis in kept), strides=None, owners=())
        self.slices[owner, tensor.name] = TensorSlice(tensor, kept, _span(tensor, owner, self._teams.kernel))

    def _owner_dimensions(self, owner: Part, tensor: Tensor, uses: list[TensorUse]) -> tuple[int, ...]:
        """The dimensions that a slice lacks. All accesses must agree on the unit that each element belongs to."""
        first: dict[int, int] | None = None
        for use in uses:
            weights = self._weights(use, owner, tensor)
            if weights is None or weights != (first := weights if first is None else first):
                self.problems.append(_not_owned(use, tensor))
                return ()
        is_register = tensor.storage == Storage.REGISTER
        return tuple(axis for axis in tensor.owners if is_register or axis in (first or ()))

    def _weights(self, use: TensorUse, owner: Part, tensor: Tensor) -> dict[int, int] | None:
        """How many threads apart neighbours are along each owner dimension; None unless the indices name the unit."""
        if use.indices is None:
            return None
        indices = {
            axis: use.part.expanded(use.indices[axis], owner) for axis in tensor.owners if tensor.shape[axis] != 1
        }
        maps = [part for part in use.part.up_to(owner) if self.divides_copies(part, tensor)]
        named = frozenset().union(*(index.symbols for index in indices.values()))
        while maps and maps[-1].trips != 1 and not any(axis.name in named for axis in maps[-1].params):
            maps.pop()
        distances = dict(self._distances(maps))
        weights: dict[int, int] = {}
        for axis, index in indices.items():
            mine = [distances.pop(name) for name in sorted(index.symbols) if name in distances]
            if not mine and tensor.storage != Storage.REGISTER:
                continue
            if not mine or any(distance is None for _, distance in mine):
                return None
            weights[axis] = min(distance for _, distance in mine if distance is not None)
            if index * weights[axis] != total(position * (distance or 0) for position, distance in mine):
                return None
        self._holders[use] = holder = maps[-1] if maps else owner
        team = self._teams.size(self._teams.team_inside(holder)) if tensor.storage == Storage.REGISTER else 0
        return None if distances else {**weights, -1: team}

    def _distances(self, maps: list[Part]) -> Iterator[tuple[str, tuple[Expr, int | None]]]:
        """Each parameter's position in its range, and the threads between its values if they have a fixed place."""
        teams = self._teams
        for part in maps:
            division = teams.over_threads.get(part) or teams.over_cluster.get(part)
            unit = teams.threads if part in teams.over_cluster else division.size if division else 0
            for at, axis in enumerate(part.params):
                if part.lengths[at] != 1:
                    distance = (unit * product(part.lengths[at + 1 :])).constant
                    yield axis.name, (axis.position, distance if division and not division.strides else None)


def _not_owned(use: TensorUse, tensor: Tensor) -> Refusal:
    element = f"{tensor.name}[{', '.join(map(str, use.indices or ()))}]"
    return use.part.refusal(
        f"{element} may belong to another thread or block than the one that runs `{title(use.part.statement)}`.",
        f"Index the owner dimensions {tensor.owners} by the parameters of the GPU maps around each access, with "
        "constant extents that fit a block and are the same everywhere; or store it as gpu_shared.",
    )


def _span(tensor: Tensor, owner: Part, kernel: Part) -> Expr | None:
    """A bound on the elements from the first to the last."""
    extents = [_host_bound(extent, owner, kernel) for extent in tensor.shape]
    strides = [_host_bound(stride, owner, kernel) for stride in tensor.strides or ()]
    known = [bound for bound in extents + strides if bound is not None]
    if len(known) < len(extents) + len(strides):
        return None
    if tensor.strides is None:
        return product(known)
    return total((extent - 1) * stride for extent, stride in zip(known, known[tensor.ndim :], strict=False)) + ONE


def _host_bound(value: Expr, part: Part, kernel: Part) -> Expr | None:
    """A positive value that is at least `value` and does not change within a launch. Small constants are preferred."""
    most = value.offset if value.is_constant else part.facts.bounds(value)[1]
    if most is not None and (most <= _MOST_LOCAL_BYTES or value.is_constant):
        return expr(max(most, 1))
    for name, (low, high) in _limits(part):
        if name in value.symbols and (bound := _highest(value, name, low, high)) is not None:
            value = bound
    if value.symbols & kernel.names:
        return None if most is None else expr(most)
    return maximum(value, 1)


def _limits(part: Part) -> Iterator[tuple[str, tuple[Expr, Expr]]]:
    """The least and the greatest value of each index around a part, innermost first."""
    for outer in reversed(part.up_to(None)):
        scope = outer.statement
        if not isinstance(scope, Nest):
            continue
        bindings: tuple[Binding, ...] = scope.bindings if isinstance(scope, Map) else ()
        yield from ((b.name, (ZERO, b.limit - 1)) for b in reversed(bindings) if b.limit is not None)
        for axis in reversed(axes_of(scope)):
            values = axis.range
            yield axis.name, (values.stop + 1, values.start) if values.descends else (values.start, values.stop - 1)


def _highest(value: Expr, name: str, low: Expr, high: Expr) -> Expr | None:
    """A bound on a value while `name` runs from `low` to `high`."""
    if name not in value.symbols:
        return value
    slope = value.coefficient(name)
    if slope is not None:
        ends = value.substitute({name: low}), value.substitute({name: high})
        return ends[slope.offset > 0] if slope.is_constant else maximum(*ends)
    atom = value.atom
    if isinstance(atom, Func) and atom.kind in ("min", "max"):
        bounds = [_highest(argument, name, low, high) for argument in atom.args]
        known = [bound for bound in bounds if bound is not None]
        if atom.kind == "min":
            return next(iter(known), None)
        return maximum(*known) if len(known) == len(bounds) else None
    return None
