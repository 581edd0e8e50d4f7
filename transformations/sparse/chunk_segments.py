"""ChunkSegments."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, replace

from sdflow.analysis.segments import has_sound_offsets, is_segment, segment_of
from sdflow.errors import Refusal
from sdflow.ir import Assign, Axis, Binding, Builder, Graph, Load, Map, Tensor, op, scalar, title
from sdflow.symbolic import ZERO, Expr, Range, ceil_div, maximum, minimum, sym
from sdflow.transformations.core.base import Transformation
from sdflow.transformations.core.checks import is_positive, schedules_survive
from sdflow.transformations.core.editing import Place
from sdflow.transformations.maps.nesting import NestedMaps, nests_perfectly, perfectly_nested_maps


@dataclass(frozen=True)
class ChunkSegments(Transformation[NestedMaps]):
    """Cut a sum over segments into chunks of equal work, each of which computes its terms and then adds them up.

    before: map i: map p in offsets[i]:offsets[i + 1]: y[i] (add)= a[p]
    after:  map i: note the chunks that start in segment i
            map chunk: (terms[size]) map p in chunk: terms[p - low] = a[p];
                       map i in chunk: map p in segment i and chunk: y[i] (add)= terms[p - low]

    size  how many positions and segments a chunk has together, so that empty segments are shared out too

    The terms must not depend on the segment. Returns the map over the chunks.
    """

    size: int = 2048

    def sites(self, graph: Graph) -> Iterable[NestedMaps]:
        return [site for site in perfectly_nested_maps(graph) if is_segment(site.inner)]

    def check(self, graph: Graph, site: NestedMaps) -> Refusal | None:
        rows, entries = site
        return (
            nests_perfectly(rows, entries)
            or is_positive("size", self.size, rows)
            or _takes_all_segments(rows, entries)
            or _sums_plain_terms(rows, entries)
            or schedules_survive(self, graph, site)
        )

    def rewrite(self, graph: Graph, site: NestedMaps) -> Map:
        rows, entries = site
        (number,), (position,), (update,) = rows.params, entries.params, entries.body.statements()
        segment, place, build = segment_of(position, entries), Place(rows), Builder(graph.namer(), rows.location)
        assert segment and segment.offsets.facts.within and isinstance(update, Assign)
        segments, stored = number.length, segment.offsets.facts.within.stop - 1
        firsts, lows = self._note_starts(build, segment.offsets, stored)
        with build.map(chunk=firsts.shape[0] - 1) as chunk:
            # The clamps change nothing. They make the ranges safe whatever the offsets hold.
            first = _clamped(build, "first", firsts[chunk], ZERO, segments)
            last = _clamped(build, "last", firsts[chunk + 1], ZERO, minimum(first + self.size, segments))
            low = _clamped(build, "low", lows[chunk], ZERO, stored)
            high = _clamped(build, "high", lows[chunk + 1], low, minimum(low + self.size, stored))
            terms = build.tensor("terms", update.value.dtype, self.size)
            with build.inside(Map((Axis(position.name, Range(low, high)),), bindings=entries.bindings)):
                build.assign(terms[position.index - low], update.value)
            build.add(rows)
        start, stop, term = map(build.namer.fresh, ("first_term", "term_stop", "term"))
        for name, end in ((start, position.range.start), (stop, position.range.stop)):
            rows.bindings += (Binding(name, scalar(maximum(minimum(end - low, high - low, self.size), 0))),)
        rows.params = (Axis(number.name, Range(first, minimum(last + 1, segments))),)
        entries.params, entries.bindings = (Axis(term, Range(sym(start), sym(stop))),), ()
        entries.body.set_statements([replace(update, value=terms[sym(term)])])
        place.fill(build.statements, build.tensors.values())
        chunks = build.statements[-1]
        assert isinstance(chunks, Map)
        return chunks

    def _note_starts(self, build: Builder, offsets: Tensor, stored: Expr) -> tuple[Tensor, Tensor]:
        """Each chunk's first segment and position. Position p of segment i is number p + i of the work."""
        segments = offsets.shape[0] - 1
        ends = ceil_div(stored + segments, self.size) + 1
        firsts, lows = build.tensor("firsts", "int64", ends), build.tensor("lows", offsets.dtype, ends)
        with build.map(segment=segments) as number:
            stop, start = build.bind("stop", offsets[number + 1]), build.bind("start", offsets[number])
            own = Range(ceil_div(start + number, self.size), ceil_div(stop + number + 1, self.size))

            def note(chunks: Range) -> None:
                with build.map("sequential", chunk=chunks) as chunk:
                    build.assign(firsts[chunk], number)
                    build.assign(lows[chunk], minimum(maximum(chunk * self.size - number, start), stop))

            note(own)
            with build.if_(op("equal", number, 0)):
                note(Range(ZERO, own.start))
            with build.if_(op("equal", number, segments - 1)):
                note(Range(own.stop, ends))
        return firsts, lows


def _clamped(build: Builder, name: str, element: Load, least: Expr, most: Expr) -> Expr:
    return build.bind(name, minimum(maximum(build.bind(f"noted_{name}", element), least), most))


def _takes_all_segments(rows: Map, entries: Map) -> Refusal | None:
    segment = segment_of(entries.params[0], entries) if is_segment(entries) and not entries.derived else None
    if segment is None:
        return Refusal(f"{title(entries)} does not run through one whole segment.")
    if [(axis.index, axis.range) for axis in rows.params] != [(segment.number, Range.of(segment.offsets.shape[0] - 1))]:
        return Refusal(f"{title(rows)} does not count all the segments of {segment.offsets.name}.")
    return has_sound_offsets(segment)


def _sums_plain_terms(rows: Map, entries: Map) -> Refusal | None:
    statements = entries.body.statements() if entries.body.structured else ()
    update = statements[0] if len(statements) == 1 else None
    if not isinstance(update, Assign) or not update.target.wcr or rows.tensors or entries.tensors:
        return Refusal(f"{title(entries)} does more than make one update.")
    if not update.element.symbols.isdisjoint(entries.indices):
        return Refusal(f"the element {update.element} changes along the segment.", remedy="Apply FuseSegments.")
    needs = update.value.symbols.union(*(binding.symbols for binding in entries.bindings))
    if needed := sorted(needs.intersection(rows.indices)):
        return Refusal(f"the terms depend on {needed[0]}.", remedy="Apply FuseSegments.")
    if update.target.name in rows.uses.reads:
        return Refusal(f"{title(rows)} reads {update.target.name}, which it changes.")
    return None
