"""Random nests of maps under random schedules and storage, with updates at any depth. Most are free of races."""

import math
import random
from contextlib import contextmanager
from dataclasses import dataclass, replace

import numpy as np

from sdflow.ir import Aligned, Axis, Break, Continue, Fuse, GraphBuilder, Index, Map, Schedule, Split, op, pack, scalar
from sdflow.ir.combiner import argmax
from sdflow.symbolic import ZERO, Range, ceil_div, expr, sym, total

LEVELS = ["gpu_cluster", "gpu_block", "gpu_warp", "gpu_thread", "vector"]
EXTENTS = [1, 2, 2, 3, 4, 4, 5, 7, 8, 8, 16, 32, 33, 40, 64, 70]
SIZES = {"n": 5, "m": 37, "none": 0}
INPUT = 1021
BUDGET = 4000


@dataclass(frozen=True)
class Place:
    """indices  (index, extent) of the scopes around;  readable  (tensor, extents) that are filled"""

    indices: tuple = ()
    readable: tuple = ()
    level: int = 0
    trips: int = 1
    depth: int = 0


def count(extent):
    return expr(extent).evaluate(SIZES)


class Generator:
    def __init__(self, seed):
        self.random, self.build = random.Random(seed), GraphBuilder(f"random{seed}")
        for name, value in SIZES.items():
            self.build.symbol(name, value)
        self.x = self.build.argument("x", np.int32, INPUT, storage="gpu_global")
        self.outputs = []

    def graph(self, kernels=1):
        for _ in range(kernels):
            with self.map(
                Place(), self.random.choice(["gpu_cluster", "gpu_block", "gpu_block", "gpu_warp", "gpu_thread"])
            ) as place:
                self.body(place)
        self.build.frames[0].tensors.update({tensor.name: tensor for tensor in self.outputs})
        self.build.arguments += [tensor.name for tensor in self.outputs]
        return self.build.finish(assumptions=tuple(Aligned(name, 16) for name in self.build.arguments))

    def chance(self, probability):
        return self.random.random() < probability

    def output(self, dtype, extents):
        name = self.build.namer.fresh("out")
        self.outputs.append(replace(self.x, name=name, dtype=np.dtype(dtype), shape=tuple(map(expr, extents))))
        return self.outputs[-1]

    # ---- Values ----

    def index(self, place, limit):
        """Some index below `limit`."""
        fitting = [index for index, extent in place.indices if extent == limit]
        if fitting and self.chance(0.7):
            return fitting[-1]
        return total(index * self.random.choice([0, 1, 1, 3, 8]) for index, _ in place.indices) % limit

    def flat(self, place):
        flat = ZERO
        for index, extent in place.indices:
            flat = flat * extent + index
        return flat

    def value(self, place):
        small = [(index, extent) for index, extent in place.indices[-2:] if expr(extent).is_constant]
        flat = self.flat(Place(tuple(small)))
        direct = math.prod(count(extent) for _, extent in small) < INPUT and self.chance(0.5)
        value = self.x[flat if direct else self.index(place, INPUT)]
        if self.chance(0.15):
            value = self.x[self.build.bind("at", value - 25, limit=INPUT)]
        for tensor, extents in place.readable[-2:]:
            if self.chance(0.8):
                element = tensor[tuple(self.index(place, extent) for extent in extents)]
                value = value + (element.field(1) if tensor.dtype.names else element).astype(np.int32) % 11
        return value

    def extent(self, place):
        allowed = [e for e in [*EXTENTS, *map(sym, SIZES)] if count(e) * place.trips <= BUDGET]
        return self.random.choice(allowed or [1])

    # ---- Scopes ----

    def range(self, place, extent):
        start = self.random.choice([ZERO] * 6 + [expr(3), *(index for index, _ in place.indices[-1:])])
        return Range.of(start, start - extent, -1) if self.chance(0.1) else Range.of(start, start + extent)

    def schedule(self, place):
        finer = LEVELS[place.level : place.level + 3] + LEVELS[max(place.level, 3) :]
        return self.random.choice([*finer, "sequential", "unrolled"])

    @contextmanager
    def map(self, place, schedule=None, extents=None):
        schedule, fresh = schedule or self.schedule(place), self.build.namer.fresh
        if extents is None:
            extents = [self.extent(place)]
            if self.chance(0.2):
                extents.append(self.extent(replace(place, trips=place.trips * max(count(extents[0]), 1))))
        if schedule in ("unrolled", "vector") and not all(e in range(1, 9) for e in extents):
            schedule = "sequential"
        axes = tuple(Axis(fresh("i"), self.range(place, extent)) for extent in extents)
        positions = [(axis.index - axis.range.start) * axis.range.step for axis in axes]
        inside = replace(
            place,
            indices=place.indices + tuple(zip(positions, extents, strict=True)),
            level=LEVELS.index(schedule) if schedule in LEVELS else place.level,
            trips=place.trips * max(math.prod(map(count, extents)), 1),
            depth=place.depth + 1,
        )
        if len(axes) > 1 and self.chance(0.3):
            flat = Axis(fresh("f"), Range.of(math.prod(extents)))
            axes, derived = (flat,), (Fuse(axes, flat.name),)
        else:
            derived = ()
        if len(axes) == 1 and self.chance(0.3):
            factor = self.random.choice([2, 4, 4, 8])
            shift = (self.flat(place) * axes[0].length) % factor if self.chance(0.4) else ZERO
            outer, inner = (
                Axis(
                    fresh("o"),
                    Range.of(ceil_div(axes[0].length + factor - 1 if shift != 0 else axes[0].length, factor)),
                ),
                Axis(fresh("v"), Range.of(factor)),
            )
            second = self.random.choice(["vector", self.schedule(inside)])
            inside = replace(inside, level=LEVELS.index(second) if second in LEVELS else inside.level)
            derived = (Split(axes[0], outer.name, inner.name, expr(factor), shift), *derived)
            with (
                self.build.inside(Map(params=(outer,), schedule=Schedule(schedule))),
                self.build.inside(Map(params=(inner,), derived=derived, schedule=Schedule(second))),
            ):
                yield inside
        else:
            with self.build.inside(Map(params=axes, derived=derived, schedule=Schedule(schedule))):
                yield inside

    def body(self, place):
        kinds = [self.write, self.update]
        if place.depth < 4:
            kinds += [
                self.nest,
                self.nest,
                self.temporary,
                self.accumulator,
                self.accumulator,
                self.loop,
                self.branch,
                self.exchange,
            ]
        for _ in range(self.random.randint(1, 2)):
            place = self.random.choice(kinds)(place) or place
        if place.readable:
            self.write(place)

    # ---- Statements ----

    def write(self, place):
        tensor = self.output(np.int32, [extent for _, extent in place.indices])
        element = tensor[tuple(index for index, _ in place.indices)]
        self.build.assign(element, self.value(place) + (element if self.chance(0.3) else 0))

    def combine(self, place, element, combiner):
        value = self.value(place)
        if element.dtype.names:
            value = pack(value, Index(total(index for index, _ in place.indices)))
        self.build.assign(element, value, combiner)

    def combiner(self):
        choices = [("add", np.int32), ("add", np.float32), ("maximum", np.float64), ("add", np.int16)]
        return self.random.choice([*choices, (argmax(np.dtype(np.int32)), argmax(np.dtype(np.int32)).dtype)])

    def update(self, place):
        combiner, dtype = self.combiner()
        kept = [pair for pair in place.indices if self.chance(0.4)]
        if self.chance(0.15):
            kept.append((self.build.bind("bin", self.value(place) % 9 - 3, limit=6), 6))
        elif self.chance(0.15):
            kept.append((self.index(place, 3), 3))
        element = self.output(dtype, [extent for _, extent in kept])[tuple(index for index, _ in kept)]
        for _ in range(1 + self.chance(0.2)):
            self.combine(place, element, combiner)

    def exchange(self, place):
        """Statements of one team pass values through its part of an output."""
        extent = self.extent(place)
        extent = extent if count(extent) else 2
        tensor = self.output(np.int32, [*(extent for _, extent in place.indices), extent])
        mine = [index for index, _ in place.indices]
        for _ in range(3):
            if self.chance(0.3):
                self.build.assign(tensor[(*mine, 0)], tensor[(*mine, extent - 1)] + 1)
                continue
            with self.map(place, extents=[extent]) as inside:
                at = inside.indices[-1][0]
                if self.chance(0.4):
                    self.build.assign(tensor[(*mine, self.random.choice([at, at // 2, 0]))], self.value(inside), "add")
                else:
                    self.build.assign(tensor[(*mine, extent - 1 - at)], tensor[(*mine, extent - 1 - at)] * 3 + at)

    def nest(self, place):
        with self.map(place) as inside:
            self.body(inside)

    def branch(self, place):
        with self.build.if_(op("equal", self.value(place) % 3, 0)):
            self.body(replace(place, depth=place.depth + 1))

    def local(self, place, dtype, extents):
        by_one = place.level >= 3 or not extents
        storage = self.random.choice(["gpu_shared", "gpu_shared", "gpu_global", *["register"] * (1 + 2 * by_one)])
        return self.build.tensor("local", dtype, *extents, storage=storage)

    def temporary(self, place):
        extent = self.extent(place)
        if count(extent) and expr(extent).is_constant and self.chance(0.3):
            tensor = self.build.tensor("owned", np.int32, extent, storage="register", owners=(0,))
            with self.map(place, "gpu_thread", [extent]) as inside:
                self.build.assign(tensor[inside.indices[-1][0]], self.value(inside))
            with self.map(place, "gpu_thread", [extent]) as inside:
                self.body(replace(inside, readable=((tensor, [extent]),)))
            return None
        extent = extent if count(extent) else 3
        tensor = self.local(place, np.int32, [extent])
        with self.map(place, extents=[extent]) as inside:
            self.build.assign(tensor[inside.indices[-1][0]], self.value(inside))
        return replace(place, readable=(*place.readable, (tensor, [extent])))

    def accumulator(self, place):
        combiner, dtype = self.combiner()
        extents = [self.random.choice([2, 4, 7, 32])] if self.chance(0.5) and place.trips < BUDGET / 32 else []
        tensor = self.local(place, dtype, extents)
        start = combiner.identity if tensor.dtype.names else scalar(1, tensor.dtype)
        if extents:
            with self.map(place, "sequential" if tensor.storage == "register" else None, extents) as inside:
                self.build.assign(tensor[inside.indices[-1][0]], start)
        else:
            self.build.assign(tensor[()], start)
        self.accumulate(place, tensor, extents, combiner, self.random.randint(1, 3))
        return replace(place, readable=(*place.readable, (tensor, extents)))

    def accumulate(self, place, tensor, extents, combiner, depth):
        if depth:
            matching = extents and self.chance(0.4) and place.trips * extents[0] <= BUDGET
            with self.map(place, extents=extents if matching else None) as inside:
                self.accumulate(inside, tensor, extents, combiner, depth - 1)
        if not depth or self.chance(0.15):
            self.combine(place, tensor[tuple(self.index(place, extent) for extent in extents)], combiner)

    def loop(self, place):
        """Each trip turns a temporary round by one place, through another."""
        extent = self.random.choice([e for e in (1, 3, 8, 33, 64) if e == 1 or e * 3 * place.trips <= BUDGET])
        first, second = (self.local(place, np.int32, [extent]) for _ in range(2))
        with self.map(place, extents=[extent]) as inside:
            self.build.assign(first[inside.indices[-1][0]], self.value(inside))
        with self.build.loop(step=3) as step:
            trip = replace(place, indices=(*place.indices, (step, 3)), trips=place.trips * 3, depth=place.depth + 2)
            for source, target in ((first, second), (second, first)):
                with self.map(trip, extents=[extent]) as inside:
                    at = inside.indices[-1][0]
                    self.build.assign(target[at], source[(at + 1) % extent] + 1)
                if self.chance(0.2):
                    with self.build.if_(op("equal", source[0] % 4, 0)):
                        self.build.add(self.random.choice([Break, Continue])())
            if self.chance(0.5):
                self.body(replace(trip, readable=((first, [extent]),)))
        return replace(place, readable=(*place.readable, (first, [extent])))


def arguments(graph):
    """Fresh arrays: small random inputs, and outputs at zero."""
    tensors = [graph.tensors[name] for name in graph.arguments]
    arrays = {tensor.name: np.zeros([count(extent) for extent in tensor.shape], tensor.dtype) for tensor in tensors}
    arrays["x"][:] = np.random.default_rng(0).integers(0, 50, INPUT)
    return arrays
