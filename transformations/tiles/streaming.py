"""StreamAxis."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, nullcontext
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from sdflow.analysis.cost.sizes import estimate
from sdflow.analysis.tiles.formulas import Formula
from sdflow.errors import Refusal
from sdflow.ir import (
    Axis,
    Builder,
    Graph,
    Load,
    Loop,
    Map,
    Namer,
    Scalar,
    StateGraph,
    Statement,
    Tensor,
    const,
    scalar,
    uses_of,
)
from sdflow.ir.dtypes import FLOAT32, FLOAT64
from sdflow.symbolic import Expr, Range, ceil_div, expr, minimum
from sdflow.transformations.core.base import Transformation
from sdflow.transformations.core.editing import Place
from sdflow.transformations.core.statements import Effects
from sdflow.transformations.tiles.groups import refused
from sdflow.transformations.tiles.tiling import cut, refusal_of, shifted, side_for, tile_scopes


class Weight(NamedTuple):
    """For a total that is kept relative to the running maximum `top`: its factor, given an earlier maximum."""

    top: str
    since: Callable[[Scalar], Scalar]


@dataclass
class Sweep:
    """A scope's statements, sorted into the formulas along one axis and what has to come before and after them."""

    scope: Map | Loop
    axis: Axis
    namer: Namer
    before: list[Statement] = field(default_factory=list)
    inside: list[Formula] = field(default_factory=list)
    after: list[Statement] = field(default_factory=list)
    tiles: dict[str, Tensor] = field(default_factory=dict)
    weights: dict[str, Weight] = field(default_factory=dict)

    @property
    def totals(self) -> dict[str, Formula]:
        """The reductions along the axis, by the names of their results."""
        return {formula.name: formula for formula in self.inside if self.axis in formula.reduced}

    def tile(self, hint: str, axes: tuple[Axis, ...], value: Scalar, like: Formula) -> Formula:
        """A formula that sets a new tile, which has the rows of `like`'s."""
        model = self.scope.tensor(like.name)
        shape = (model.shape[0], *(side_for(axis.length) for axis in axes[1:]))
        tensor = Tensor(self.namer.fresh(hint), value.dtype, shape, storage=model.storage)
        self.tiles[tensor.name] = tensor
        return Formula(axes, tensor[tuple(axis.index for axis in axes)], value, None, like.location)


@dataclass(frozen=True)
class StreamAxis(Transformation[Map | Loop]):
    """Put the formulas of a tile that run along an axis into one loop, which goes through that axis in steps.

    Tiles that only the loop uses shrink to one step.

    before: (s): (map i, j: s[i, j] = f(i, j)); (map i, j: m[i] (maximum)= s[i, j])
    after:  for t: (s): (map i, j: s[i, j] = f(i, 64*t + j)); (map i, j: m[i] (maximum)= s[i, j])

    axis   its name; by default the longest that is reduced
    size   of a step
    parts  above 1, the loop is shared among this many iterations of the map, and further maps combine their totals
    wide   a row's float32 sum passes from step to step in float64, so that its error does not grow with the steps

    Returns the loop.
    """

    axis: str = ""
    size: int = 64
    parts: int = 1
    wide: bool = field(default=False, kw_only=True)

    def sites(self, graph: Graph) -> Iterator[Map | Loop]:
        return tile_scopes(graph)

    def check(self, graph: Graph, site: Map | Loop) -> Refusal | None:
        if min(self.size, self.parts) < 1:
            return Refusal("the size and the parts must be at least 1.")
        return refusal_of(self, graph, site)

    def rewrite(self, graph: Graph, site: Map | Loop) -> Loop:
        sweep = _sorted(site, self._chosen(site), graph.namer())
        self.resolve(sweep)
        totals, count = sweep.totals, ceil_div(sweep.axis.length, self.size)
        step = Axis(sweep.namer.fresh(f"{sweep.axis.name}_tile"), Range.of(count))
        tiles = self._own_tiles(sweep)
        axis, start = cut(sweep.axis, step.index, self.size), self.size * step.index
        formulas = [shifted(formula, axis, start, tiles.__contains__) for formula in sweep.inside]
        if self.wide and self.parts == 1:
            formulas = [new for formula in formulas for new in _widened(sweep, formula, tiles)]
        loop = Loop(step, tensors=tiles, body=StateGraph.of([f.statement() for f in formulas]), location=site.location)
        site.undeclare(*tiles.keys() & site.tensors.keys())
        site.declare(*(tile for name, tile in sweep.tiles.items() if name not in tiles))
        if self.parts == 1:
            site.body.set_statements([*sweep.before, loop, *sweep.after])
        else:
            _share(sweep, loop, self.parts, totals)
        return loop

    def resolve(self, sweep: Sweep) -> None:
        """Deal with formulas that read a total which is not finished."""
        for formula in sweep.inside:
            if early := formula.reads & sweep.totals.keys():
                reason = f"{formula.name} needs {min(early)}, which is only known at the end of {sweep.axis.name}."
                raise refused(reason, "Try FuseDependentReductions.")

    def _chosen(self, site: Map | Loop) -> Axis:
        formulas = list(filter(None, map(Formula.of, site.body.statements())))
        reduced = {axis for formula in formulas for axis in formula.reduced}
        axes = [axis for formula in formulas for axis in formula.axes[1:] if self.axis in ("", axis.name)]
        if not axes:
            raise refused(f"no formula there has the axis {self.axis or 'of columns'}.", "Name one that has.")
        chosen = max(axes, key=lambda axis: (axis in reduced, estimate([axis.length], site)))
        if any(axis.name == chosen.name and axis != chosen for axis in axes):
            raise refused(f"{chosen.name} has several ranges.", "Rename one of them.")
        return chosen

    def _own_tiles(self, sweep: Sweep) -> dict[str, Tensor]:
        """Those that only the loop uses, and that no trip takes over from the one before."""
        outside = frozenset().union(*(uses_of(step).tensors for step in (*sweep.before, *sweep.after)))
        tiles = {}
        for formula in sweep.inside:
            tile = sweep.tiles.get(formula.name) or sweep.scope.tensors.get(formula.name)
            if tile and tile.name not in outside and tile.name not in sweep.totals:
                sides = zip(formula.target.indices, tile.shape, strict=True)
                shape = tuple(expr(self.size) if index == sweep.axis.index else side for index, side in sides)
                tiles[tile.name] = replace(tile, shape=shape)
        return tiles


def _widened(sweep: Sweep, formula: Formula, own: dict[str, Tensor]) -> list[Formula]:
    """What takes the place of a formula in the loop. `own` gets the tile of one step's sum."""
    is_sum = formula.name in sweep.totals and formula.wcr and formula.wcr.operator == "add"
    if not is_sum or formula.name in sweep.weights or formula.target.dtype != FLOAT32 or len(formula.kept) != 1:
        return [formula]
    part, whole = (sweep.tile("sum", formula.kept, const(0, dtype), formula) for dtype in (FLOAT32, FLOAT64))
    own[part.name] = sweep.tiles[part.name]
    finish = replace(whole, target=formula.target, value=formula.target + whole.target.astype(FLOAT32))
    sweep.before.append(whole.statement())
    sweep.after.insert(0, finish.statement())
    return [
        part,
        replace(formula, target=part.target),
        replace(whole, value=whole.target + part.target.astype(FLOAT64)),
    ]


def _sorted(scope: Map | Loop, axis: Axis, namer: Namer) -> Sweep:
    sweep, inside, after = Sweep(scope, axis, namer), Effects(), Effects()
    for step in scope.body.statements():
        formula = Formula.of(step)
        if formula and axis in formula.axes:
            if shared := after.shared_with(step):
                raise refused(
                    f"{formula.name} has to wait for {min(shared)}, and that for the end of {axis.name}.",
                    "Fuse fewer statements.",
                )
            sweep.inside.append(formula)
            inside.add(step)
        elif inside.shared_with(step) or after.shared_with(step):
            sweep.after.append(step)
            after.add(step)
        else:
            sweep.before.append(step)
    _check_steps_are_apart(sweep)
    return sweep


def _check_steps_are_apart(sweep: Sweep) -> None:
    """What the formulas write is used at one element only, which is a step's own unless it is a total."""
    targets = {formula.name: formula.target for formula in sweep.inside}
    for formula in sweep.inside:
        for load in (formula.target, *formula.value.loads):
            if targets.get(load.tensor, load) != load:
                raise refused(f"{load.tensor} is used at two different elements.", "Start from what FuseTiles gives.")
        is_alone = sum(other.name == formula.name for other in sweep.inside) == 1
        if sweep.axis in formula.reduced and not (formula.wcr and formula.wcr.reorderable and is_alone):
            raise refused(f"the order of the updates of {formula.name} matters.", "Start from what FuseTiles gives.")
        is_plain = sweep.axis.index in formula.target.indices or formula.name not in sweep.scope.tensors
        if sweep.axis in formula.kept and not is_plain:
            raise refused(
                f"{formula.name} is not indexed by plain {sweep.axis.name}.", "Start from what FuseTiles gives."
            )


def _share(sweep: Sweep, loop: Loop, parts: int, totals: dict[str, Formula]) -> None:
    """Each part stores its totals. Further maps combine them, and then do what came after the loop."""
    node, starts = sweep.scope, [Formula.of(step) for step in sweep.before]
    if (
        not isinstance(node, Map)
        or node.derived
        or node.bindings
        or any(a.range.start != 0 or a.range.step != 1 for a in node.params)
    ):
        raise refused("only a loop directly in a plain map can be shared.", "Use one part.")
    if not all(
        start and start.name in totals and start.value == getattr(totals[start.name].wcr, "identity", 0)
        for start in starts
    ):
        raise refused("each part would repeat what comes before the loop.", "Use one part.")
    assert loop.axis is not None
    part, count = Axis(sweep.namer.fresh("part"), Range.of(parts)), loop.axis.length
    each = ceil_div(count, parts)
    loop.axis = replace(loop.axis, range=Range(each * part.index, minimum(each * (part.index + 1), count)))
    place: tuple[Expr, ...] = (*(axis.index for axis in node.params), part.index)
    partials, saved = [], {}
    for name, update in totals.items():
        shape = (*(axis.length for axis in node.params), part.length, *node.tensors[name].shape)
        partials.append(replace(node.tensors[name], name=sweep.namer.fresh(f"{name}_parts"), shape=shape))
        saved[name] = partials[-1][place + update.target.indices]
    stores, sums = [], []
    for name, update in totals.items():
        weight = sweep.weights.get(name)
        value = saved[name] * weight.since(saved[weight.top]) if weight else saved[name]
        stores.append(Formula(update.kept, saved[name], update.target, None, update.location).statement())
        sums.append(replace(update, axes=(*update.kept, part), value=value))
    ending = [*starts, *sums, *map(Formula.of, sweep.after)]
    if None in ending:
        raise refused("what comes after the loop is not just formulas.", "Use one part.")
    formulas = list(filter(None, ending))
    seconds = [
        _by_elements(node, formulas[: at + 1], sweep.namer)
        for at, f in enumerate(formulas)
        if f.name not in node.tensors
    ]
    node.undeclare(*node.tensors.keys() - totals.keys())
    node.params += (part,)
    node.body.set_statements([*sweep.before, loop, *stores])
    Place(node).fill([node, *seconds], partials)


def _by_elements(node: Map, formulas: Sequence[Formula], namer: Namer) -> Map:
    """A map that computes each element of the last formula's result by itself, with scalars in the place of tiles."""
    result, needed, steps = formulas[-1], set(formulas[-1].reads), [formulas[-1]]
    for formula in reversed(formulas[:-1]):
        if formula.name in needed:
            needed |= formula.reads
            steps.insert(0, formula)
    if not all(set(step.kept) <= set(result.axes) and step.name in node.tensors for step in steps[:-1]) or result.wcr:
        raise refused(f"an element of {result.name} needs more than its own totals.", "Use one part.")
    build = Builder(namer, node.location)
    sides = tuple(a if a.length.is_constant else replace(a, range=Range.of(_most(a.length, node))) for a in result.axes)
    with build.inside(combining := Map(params=node.params + sides, schedule=node.schedule)), ExitStack() as tests:
        scalars = {
            step.name: build.register(step.name, step.target.dtype) for step in {s.name: s for s in steps[:-1]}.values()
        }
        for axis in (axis for axis in result.axes if not axis.length.is_constant):
            tests.enter_context(build.if_(scalar(axis.index) < axis.length))
        for step in steps:
            own = step.map(lambda part: part.map(lambda n: scalars.get(n.tensor, n) if isinstance(n, Load) else n))
            with build.inside(Map(params=step.reduced)) if step.reduced else nullcontext():
                build.assign(own.target, own.value, own.wcr)
    return combining


def _most(length: Expr, node: Map) -> Expr:
    """The side of the tile that a length is cut from."""
    side = side_for(length)
    if not side.symbols.isdisjoint(node.indices):
        raise refused(f"the length {length} has no bound.", "Use one part.")
    return side
