"""OverlapTiles."""

from __future__ import annotations

import operator
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, nullcontext
from dataclasses import dataclass

from sdflow.analysis import facts_at
from sdflow.errors import Refusal
from sdflow.ir import Assign, Builder, Graph, Index, Load, Loop, Map, Memlet, Rewriter, Scalar, Tensor, maps_below, op
from sdflow.symbolic import ZERO, Expr, ExprLike, Range, at_most, ceil_div, maximum, minimum
from sdflow.transformations.core.base import Transformation
from sdflow.transformations.core.checks import makes_no_race, schedules_survive
from sdflow.transformations.core.editing import Place
from sdflow.transformations.core.statements import is_confined
from sdflow.transformations.fusion.stencils import Reach, Stencil, Sweep, as_stencil

Box = Sequence[Range]
Point = tuple[Expr, ...]


@dataclass(frozen=True)
class OverlapTiles(Transformation[Loop]):
    """Take each tile of a grid through several trips of a time loop while it is on chip.

    A tile works on its own copy, with a margin that it computes again and that shrinks with each sweep.
    Along a periodic dimension, the margin of a tile at one edge comes from the other.
    Passes go from the arrays to spare ones and back, so that no tile reads what a neighbour has overwritten.

    before: for t: (map i: b[i] = f(a[i - 1], a[i + 1])); (map i: a[i] = g(b[i - 1], b[i + 1]))
    after:  for round: (map tile: load a; for t: both sweeps; store a_next); (the same from a_next to a)

    sizes  of a tile without its margin, for the last dimensions; the first of them serves for any others
    trips  how many trips of the loop a pass does

    Returns the two maps over tiles.
    """

    sizes: tuple[int, ...] = (32,)
    trips: int = 2

    def sites(self, graph: Graph) -> Iterable[Loop]:
        return [loop for loop in graph.all(Loop) if loop.axis and maps_below(loop)]

    def check(self, graph: Graph, site: Loop) -> Refusal | None:
        if min(self.trips, *self.sizes or (0,)) < 1:
            return Refusal("the sizes and the number of trips must be at least 1.")
        stencil = as_stencil(site)
        if isinstance(stencil, Refusal):
            return stencil
        if len(self.sizes) > stencil.ndim:
            return Refusal(f"the grid has only {stencil.ndim} dimensions.")
        if site.enclosing(Map) is None:
            return None
        # Tiles also load elements that the loop does not use, which another iteration of the map may write.
        return makes_no_race(self, graph, site) or schedules_survive(self, graph, site)

    def rewrite(self, graph: Graph, site: Loop) -> tuple[Map, ...]:
        stencil, place, build = as_stencil(site), Place(site), Builder(graph.namer(), site.location)
        assert isinstance(stencil, Stencil) and site.axis is not None
        sizes = self.sizes[:1] * (stencil.ndim - len(self.sizes)) + self.sizes
        arrays = {name: stencil.fields[name] for name in stencil.carried}
        spares = {name: build.tensor(f"{name}_next", array.dtype, *array.shape) for name, array in arrays.items()}
        rounds = ceil_div(site.axis.length, 2 * self.trips)
        with build.loop(round=rounds) as this_round:
            # The first passes are the short ones, so that the last has a trip in which to fill every field.
            later = (rounds - 1 - this_round) * 2 * self.trips
            _Pass(stencil, sizes, self.trips, build, later + self.trips).write(arrays, spares)
            _Pass(stencil, sizes, self.trips, build, later).write(spares, arrays, may_be_last=True)
        (loop,) = build.statements
        assert isinstance(loop, Loop)
        place.fill([loop], build.tensors.values())
        return tuple(maps_below(loop))


@dataclass
class _Pass:
    """Writes one map over the tiles. `later` trips of the loop are left to other passes."""

    stencil: Stencil
    sizes: tuple[int, ...]
    trips: int
    build: Builder
    later: Expr

    def write(self, sources: Mapping[str, Tensor], targets: Mapping[str, Tensor], may_be_last: bool = False) -> None:
        stencil, build, window = self.stencil, self.build, self.stencil.window(self.trips)
        extents = (maximum(*extents) for extents in zip(*(f.shape for f in stencil.fields.values()), strict=True))
        with build.over([ceil_div(*pair) for pair in zip(extents, self.sizes, strict=True)], "tile") as tile:
            self.corner = [index * size for index, size in zip(tile, self.sizes, strict=True)]
            self.origin = [part.start for part in self._around(window)]
            shape = [size + margin for size, margin in zip(self.sizes, window.margins, strict=True)]
            self.copies = {name: build.tensor(f"{name}_tile", f.dtype, *shape) for name, f in stencil.fields.items()}
            for name, source in sources.items():
                self._load(name, source, _whole(source))
            for name in stencil.refilled:
                self._load_fixed_part(name)
            self._advance()
            for name, target in targets.items():
                self._store(name, target, _whole(target))
            if may_be_last and stencil.outlasting:
                with build.if_(op("equal", self.later, 0)):
                    for name in stencil.outlasting:
                        self._store(name, stencil.fields[name], stencil.refilled[name])

    def _around(self, reach: Reach, growths: ExprLike = 0) -> list[Range]:
        sides = zip(self.corner, self.sizes, *reach, *self.stencil.growth, strict=True)
        return [
            Range(corner + low + down * growths, corner + size + high + up * growths)
            for corner, size, low, high, down, up in sides
        ]

    def _in_copy(self, point: Iterable[Expr]) -> tuple[Expr, ...]:
        return tuple(index - origin for index, origin in zip(point, self.origin, strict=True))

    @contextmanager
    def _over(self, part: Box, near: Box, is_anywhere: bool = False) -> Iterator[tuple[Point, Point]]:
        """A map over the points of `near` that lie in a part of the grid, or in one of its periodic images.

        Gives each point, and its place on the grid itself. A map that `is_anywhere` alike does not use the latter.
        """
        part, shifts = list(part), [ZERO] * len(part)
        with ExitStack() as loops:
            for axis, period in self.stencil.periods.items():
                own, wanted = part[axis], near[axis]
                if is_anywhere and own == Range.of(period):
                    part[axis] = wanted
                    continue
                turns = Range.of(
                    ceil_div(wanted.start - own.stop + 1, period), ceil_div(wanted.stop - own.start, period)
                )
                shifts[axis] = loops.enter_context(self.build.loop(turn=turns)) * period
                part[axis] = Range(own.start + shifts[axis], own.stop + shifts[axis])
            with self.build.over(_overlap(part, near), "p") as point:
                yield point, tuple(index - shift for index, shift in zip(point, shifts, strict=True))

    def _load(self, name: str, source: Tensor, part: Box) -> None:
        with self._over(part, self._around(self.stencil.box(name, self.trips))) as (point, on_grid):
            self.build.assign(self.copies[name][self._in_copy(point)], source[on_grid])

    def _store(self, name: str, target: Tensor, part: Box) -> None:
        with self.build.over(_overlap(part, self._around(self.stencil.tile)), "p") as point:
            self.build.assign(target[point], self.copies[name][self._in_copy(point)])

    def _load_fixed_part(self, name: str) -> None:
        """What no sweep writes lies in slabs at the edges of the grid, which most tiles do not reach."""
        field, loop = self.stencil.fields[name], self.stencil.loop
        if is_confined(name, loop):
            return  # nothing has set it
        whole, used = _whole(field), self._around(self.stencil.box(name, self.trips))
        for axis, (inside, full) in enumerate(zip(self.stencil.refilled[name], whole, strict=True)):
            below = Range(full.start, minimum(inside.start, full.stop)), op("less", used[axis].start, inside.start)
            above = Range(maximum(inside.stop, full.start), full.stop), op("greater", used[axis].stop, inside.stop)
            for slab, is_reached in (below, above):
                if not facts_at(loop).proves(at_most(slab.length, 0)):
                    with nullcontext() if axis in self.stencil.periods else self.build.if_(is_reached):
                        self._load(name, field, [*whole[:axis], slab, *whole[axis + 1 :]])

    def _advance(self) -> None:
        axis = self.stencil.loop.axis
        assert axis is not None
        first = axis.length - self.later - self.trips
        with self.build.loop(step=Range.of(maximum(-first, 0), self.trips)) as step:
            for sweep, region in zip(self.stencil.sweeps, self.stencil.regions, strict=True):
                self._sweep(
                    sweep, self._around(region, self.trips - 1 - step), {axis.name: axis.range.at(first + step)}
                )

    def _sweep(self, sweep: Sweep, near: Box, time: Mapping[str, Expr]) -> None:
        with self._over(sweep.domain, near, sweep.is_alike_everywhere) as (point, on_grid):
            values = {axis.name: axis.range.start for axis in sweep.node.params}
            for name, index, domain in zip(sweep.params, on_grid, sweep.domain, strict=True):
                if name:
                    values[name] += index - domain.start
            names = {name: self.build.register(name, t.dtype).tensor for name, t in sweep.node.tensors.items()}
            outside = Rewriter({**values, **time}, names)

            def moved(node: Scalar) -> Scalar:
                if isinstance(node, Load) and node in sweep.offsets:
                    return self.copies[node.tensor][self._in_copy(map(operator.add, point, sweep.offsets[node]))]
                return outside.apply(node) if isinstance(node, Load | Index) else node

            for step in sweep.steps:
                target = moved(step.element)
                assert isinstance(target, Load)
                self.build.add(Assign(Memlet.of(target), step.value.map(moved), step.location))


def _whole(tensor: Tensor) -> Box:
    return [Range.of(extent) for extent in tensor.shape]


def _overlap(first: Box, second: Box) -> Box:
    return [Range(maximum(a.start, b.start), minimum(a.stop, b.stop)) for a, b in zip(first, second, strict=True)]
