"""BlockArgReduction."""

from __future__ import annotations

import math
from collections.abc import Iterable
from dataclasses import dataclass

from sdflow.errors import Refusal
from sdflow.ir import Assign, Builder, Cast, Graph, Index, Map, combiner, pack, scalar, title
from sdflow.ir.dtypes import INT32, fields_of
from sdflow.symbolic import Expr, Range, minimum, total
from sdflow.transformations.core.base import Transformation
from sdflow.transformations.core.checks import schedules_survive
from sdflow.transformations.core.editing import Place

_KINDS = {"argmax": ("maximum", combiner.argmax), "argmin": ("minimum", combiner.argmin)}


@dataclass(frozen=True)
class BlockArgReduction(Transformation[Map]):
    """Find the block that holds an argmax or argmin by plain maxima or minima, and the position only in that block.

    before: map k: best (argmax)= (x[k], k)
    after:  map b: (map j: m (maximum)= x[size*b + j]); block (argmax)= (m, b)
            map j: best (argmax)= (x[size*block.f1 + j], size*block.f1 + j)

    size  about how many values a block has. The last block overlaps the one before

    The map's ranges must be constant. Returns the map over the blocks.
    """

    size: int = 1024

    def sites(self, graph: Graph) -> Iterable[Map]:
        return [node for node in graph.all(Map) if search_in(node)]

    def check(self, graph: Graph, site: Map) -> Refusal | None:
        update = search_in(site)
        if update is None:
            return Refusal(f"{title(site)} is not just one argmax or argmin of real numbers.")
        if not all(axis.range == Range.of(axis.length.offset) for axis in site.params):
            return Refusal(f"the ranges of {title(site)} do not count from 0 to constants.", remedy="Apply Specialize.")
        if not 1 <= self.size <= site.trips.offset < self.size << 28 or any(a.length.offset < 1 for a in site.params):
            return Refusal(f"{site.trips} values cannot be cut into blocks of {self.size}.")
        if not _is_in_order(update, site):
            return Refusal(f"the positions in `{update}` do not rise from each iteration to the next.")
        return schedules_survive(self, graph, site)

    def rewrite(self, graph: Graph, site: Map) -> Map:
        update, build = search_in(site), Builder(graph.namer(), site.location)
        assert update is not None and update.target.wcr is not None
        value, (extreme, make) = update.value.field(0), _KINDS[str(update.target.wcr.builtin)]
        lengths = [axis.length.offset for axis in site.params]
        cut = next(at for at in range(len(lengths)) if math.prod(lengths[at + 1 :]) <= self.size)
        rows = min(self.size // math.prod(lengths[cut + 1 :]), lengths[cut])
        counts, inside = [*lengths[:cut], -(-lengths[cut] // rows)], [rows, *lengths[cut + 1 :]]

        def at(block: tuple[Expr, ...], place: tuple[Expr, ...]) -> dict[str, Expr]:
            first = minimum(block[-1] * rows, lengths[cut] - rows) if lengths[cut] % rows else block[-1] * rows
            return dict(zip(site.indices, (*block[:-1], first + place[0], *place[1:]), strict=True))

        over_blocks = make(value.dtype, INT32)
        winner = build.register("winner", over_blocks.dtype, over_blocks.identity)
        with build.over(counts, "b") as block:
            plain = combiner.plain(extreme, value.dtype)
            best = build.register(extreme, value.dtype, plain.identity)
            with build.over(inside, "j") as place:
                build.assign(best, value.substitute(at(block, place)), plain)
            number = total(index * math.prod(counts[axis + 1 :]) for axis, index in enumerate(block))
            build.assign(winner, pack(best, scalar(number, INT32)), over_blocks)
        with build.over(()):
            number = build.bind("block", winner.field(1)) % math.prod(
                counts
            )  # It is in range, but no proof knows that.
            block = tuple(number // math.prod(counts[axis + 1 :]) % count for axis, count in enumerate(counts))
            with build.over(inside, "j") as place:
                build.assign(update.element, update.value.substitute(at(block, place)), update.target.wcr)
        Place(site).fill(build.statements, build.tensors.values())
        return next(statement for statement in build.statements if isinstance(statement, Map))


def search_in(node: Map) -> Assign | None:
    """The one statement of a plain map, if that is an argmax or argmin into a fixed element."""
    statements = node.body.statements() if node.body.structured else ()
    if len(statements) != 1 or not node.params or node.derived or node.bindings or node.schedule:
        return None
    (update,) = statements
    if not isinstance(update, Assign) or not update.target.wcr or update.target.wcr.builtin not in _KINDS:
        return None
    is_fixed = (
        update.element.symbols.isdisjoint(node.indices) and update.target.name in node.uses.updates - node.uses.reads
    )
    return update if is_fixed and fields_of(update.value.dtype)[0].kind != "c" else None


def _is_in_order(update: Assign, node: Map) -> bool:
    position, passed = update.value.field(1), 0
    index = position.operand if isinstance(position, Cast) else position
    if not isinstance(index, Index):
        return False
    for axis in reversed(node.params):
        slope = index.value.coefficient(axis.name)
        if slope is None or not slope.is_constant or (axis.length != 1 and slope.offset <= passed):
            return False
        passed += slope.offset * (axis.length.offset - 1)
    return index is position or (
        index.value.symbols <= {*node.indices} and 0 <= index.value.offset < 2**31 - passed and position.dtype == INT32
    )
