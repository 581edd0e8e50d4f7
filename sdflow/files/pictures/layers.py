"""Lay out one scope from sizes alone: cells in rows, with labels in the rows between and links that avoid both."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from functools import lru_cache
from itertools import pairwise
from typing import NamedTuple

from sdflow.files.pictures.ordering import Hop, Item, centres, spaced
from sdflow.files.pictures.pinning import Cell, Point, corners_by_hand

_ROW_GAP, _STEEPEST_GAP = 13, 70
_ANCHOR_GAP = 14
_LOOP_REACH = 30
_MOST_WAYPOINTS = 20_000
_SHORT_SPAN = 8
"""Where links would need more waypoints than `_MOST_WAYPOINTS`, those over more rows than this get none."""


class Tie(NamedTuple):
    """A link. A shift fixes an end at that distance from its cell's centre."""

    source: int
    target: int
    label: Point = (0, 0)
    label_first: bool = True
    source_shift: float | None = None
    target_shift: float | None = None


class Route(NamedTuple):
    """A start and three points for each cubic piece, and the centre of the label."""

    curve: tuple[Point, ...]
    label: Point


class Arrangement(NamedTuple):
    width: float
    height: float
    corners: tuple[Point, ...]
    routes: tuple[Route, ...]


@lru_cache(maxsize=8192)
def arrange(cells: tuple[Cell, ...], ties: tuple[Tie, ...]) -> Arrangement:
    """Scopes of the same structure and sizes share one result, so an edit lays out only the scopes around it."""
    return _Scope(cells, ties).arrangement() if cells else Arrangement(0, 0, (), ())


def _finishing_order(count: int, ties: Sequence[Tie]) -> list[int]:
    """Each cell after all that it leads to, but for the links that close cycles."""
    following: list[list[int]] = [[] for _ in range(count)]
    for tie in ties:
        following[tie.source].append(tie.target)
    order, seen = [], [False] * count
    pending = [(-1, iter(range(count)))]
    while pending:
        cell = next((cell for cell in pending[-1][1] if not seen[cell]), None)
        if cell is None:
            order.append(pending.pop()[0])
        else:
            seen[cell] = True
            pending.append((cell, iter(following[cell])))
    return order[:-1]


def _ranks(cells: Sequence[Cell], ties: Sequence[Tie], order: Sequence[int]) -> list[int]:
    """Longest paths from the top, and then each cell as near to its consumers as shortens the links."""
    above: list[list[int]] = [[] for _ in cells]
    below: list[list[int]] = [[] for _ in cells]
    for tie in ties:
        above[tie.target].append(tie.source)
        below[tie.source].append(tie.target)
    first = int(any(cell.pin < 0 for cell in cells))
    rank = [0 if cell.pin < 0 else first for cell in cells]
    for cell in reversed(order):
        rank[cell] = max([rank[cell], *(rank[other] + 1 for other in above[cell])])
    last = 1 + max((r for r, cell in zip(rank, cells, strict=True) if cell.pin <= 0), default=0)
    for cell in order:
        if cells[cell].pin > 0:
            rank[cell] = last
        elif not cells[cell].pin and below[cell] and len(below[cell]) > len(above[cell]):
            rank[cell] = min(rank[other] for other in below[cell]) - 1
    return rank


def _turned(tie: Tie) -> Tie:
    return Tie(tie.target, tie.source, tie.label, not tie.label_first, tie.target_shift, tie.source_shift)


class _Scope:
    """Items are the cells, followed by the waypoints of links. Cells stand in the even rows."""

    def __init__(self, cells: Sequence[Cell], ties: Sequence[Tie]) -> None:
        self.cells, self.given = cells, ties
        order = _finishing_order(len(cells), ties)
        finished = {cell: position for position, cell in enumerate(order)}
        self.ties = {
            number: tie if finished[tie.source] > finished[tie.target] else _turned(tie)
            for number, tie in enumerate(ties)
            if tie.source != tie.target
        }
        ranks = _ranks(cells, list(self.ties.values()), order)
        self.items = [Item(2 * rank, cell.width) for rank, cell in zip(ranks, cells, strict=True)]
        self.heights = [cell.height for cell in cells]
        self.reaches: dict[int, float] = {}
        for number, tie in enumerate(ties):
            if tie.source == tie.target:
                row, width = self.items[tie.source]
                self.reaches[number] = (width - cells[tie.source].width) / 2 + _LOOP_REACH
                self.items[tie.source] = Item(row, width + 2 * (_LOOP_REACH + tie.label[0]))
        self.hops: list[Hop] = []
        spans = sum(2 * (ranks[tie.target] - ranks[tie.source]) for tie in self.ties.values())
        self.waypoints = {n: self._add_waypoints(tie, spans > _MOST_WAYPOINTS) for n, tie in self.ties.items()}
        self.x = centres(self.items, self.hops)
        self.bands = self._bands()
        self.corners = [self._corner(number) for number in range(len(cells))]
        self.by_hand = any(cell.place for cell in cells)
        if self.by_hand:
            links = [(tie.source, tie.target, tie.label[1]) for tie in self.ties.values()]
            self.corners = corners_by_hand(cells, self.corners, links)

    def _add_waypoints(self, tie: Tie, sparing: bool) -> range:
        rows = range(self.items[tie.source].row + 1, self.items[tie.target].row)
        whole = not sparing or len(rows) <= _SHORT_SPAN
        labelled = rows[0] if tie.label_first else rows[-1]
        start = len(self.items)
        for row in rows if whole else (labelled,):
            width, height = tie.label if row == labelled else (0, 0)
            self.items.append(Item(row, max(width, 2)))
            self.heights.append(height)
        waypoints = range(start, len(self.items))
        if whole or tie.label_first:
            self.hops.append(Hop(tie.source, waypoints[0], tie.source_shift or 0, 0, 2))
        self.hops += [Hop(upper, lower, weight=8) for upper, lower in pairwise(waypoints)]
        if whole or not tie.label_first:
            self.hops.append(Hop(waypoints[-1], tie.target, 0, tie.target_shift or 0, 2))
        return waypoints

    def _bands(self) -> list[Point]:
        """The top and bottom of each row. Links that run far sideways get more room to bend in."""
        heights = [0.0] * (1 + max(item.row for item in self.items))
        gaps = [float(_ROW_GAP)] * len(heights)
        for item, height in zip(self.items, self.heights, strict=True):
            heights[item.row] = max(heights[item.row], height)
        for hop in self.hops:
            sideways = abs(self.x[hop.upper] + hop.upper_shift - self.x[hop.lower] - hop.lower_shift)
            row = self.items[hop.upper].row
            gaps[row] = max(gaps[row], min(_ROW_GAP + sideways // 7, _STEEPEST_GAP))
        bands, top = [], 0.0
        for height, gap in zip(heights, gaps, strict=True):
            bands.append((top, top + height))
            top += height + gap
        return bands

    def _corner(self, number: int) -> Point:
        cell, (top, bottom) = self.cells[number], self.bands[self.items[number].row]
        return self.x[number] - cell.width / 2 + cell.moved[0], (top + bottom - cell.height) / 2 + cell.moved[1]

    def _anchors(self, leaving: bool) -> dict[int, float]:
        """Where each link meets the bottom of its upper cell, or the top of its lower one."""
        anchors: dict[int, float] = {}
        free: dict[int, list[tuple[float, int]]] = defaultdict(list)
        for number, tie in self.ties.items():
            cell, shift = (tie.source, tie.source_shift) if leaving else (tie.target, tie.target_shift)
            if shift is None:
                other = tie.target if leaving else tie.source
                by_hand = self.corners[other][0] + self.cells[other].width / 2
                waypoint = self.x[self.waypoints[number][0 if leaving else -1]]
                free[cell].append((by_hand if self.by_hand else waypoint, number))
            else:
                anchors[number] = self.corners[cell][0] + self.cells[cell].width / 2 + shift
        for cell, ends in free.items():
            ends.sort()
            width = self.cells[cell].width
            centre, reach = self.corners[cell][0] + width / 2, max(width / 2 - 18, 0)
            gap = min(_ANCHOR_GAP, 2 * reach / len(ends))
            slack = reach - gap * (len(ends) - 1) / 2
            wanted = [min(max(x, centre - slack), centre + slack) for x, _ in ends]
            anchors.update(zip((number for _, number in ends), spaced(wanted, [gap] * len(ends)), strict=True))
        return anchors

    def _route(self, number: int, start_x: float, end_x: float) -> Route:
        tie, waypoints = self.ties[number], self.waypoints[number]
        upper, lower = self.cells[tie.source], self.cells[tie.target]
        start, end = (start_x, self.corners[tie.source][1] + upper.height), (end_x, self.corners[tie.target][1])
        if self.by_hand or any(upper.moved) or any(lower.moved):
            stops, label = [start, end], ((start[0] + end[0]) / 2, (start[1] + end[1]) / 2)
        else:
            stops = [start, (start_x, self.bands[self.items[tie.source].row][1])]
            stops += [(self.x[item], y) for item in waypoints for y in self.bands[self.items[item].row]]
            stops += [(end_x, self.bands[self.items[tie.target].row][0]), end]
            labelled = waypoints[0 if tie.label_first else -1]
            label = self.x[labelled], sum(self.bands[self.items[labelled].row]) / 2
        curve = _through(stops)
        return Route(curve if tie is self.given[number] else curve[::-1], label)

    def _loop(self, tie: Tie, reach: float) -> Route:
        cell, (left, top) = self.cells[tie.source], self.corners[tie.source]
        x, y = left + cell.width, top + cell.height / 2
        curve = (x, y - 6), (x + 1.3 * reach, y - 30), (x + 1.3 * reach, y + 30), (x, y + 6)
        return Route(curve, (x + reach + tie.label[0] / 2, y))

    def arrangement(self) -> Arrangement:
        starts, ends = self._anchors(leaving=True), self._anchors(leaving=False)
        routes = [
            self._route(number, starts[number], ends[number])
            if number in self.ties
            else self._loop(tie, self.reaches[number])
            for number, tie in enumerate(self.given)
        ]
        points = [point for route in routes for point in route.curve[::3]] + self.corners
        points += [(x + cell.width, y + cell.height) for (x, y), cell in zip(self.corners, self.cells, strict=True)]
        for route, tie in zip(routes, self.given, strict=True):
            points += [(route.label[0] + s * tie.label[0], route.label[1] + s * tie.label[1]) for s in (-0.5, 0.5)]
        xs, ys = zip(*points, strict=True)
        left, top = min(xs), min(ys)

        def shifted(points: Sequence[Point]) -> tuple[Point, ...]:
            return tuple([(x - left, y - top) for x, y in points])

        placed = tuple(Route(shifted(route.curve), shifted([route.label])[0]) for route in routes)
        return Arrangement(max(xs) - left, max(ys) - top, shifted(self.corners), placed)


def _through(stops: Sequence[Point]) -> tuple[Point, ...]:
    """Cubic pieces that pass each stop going down. A straight run is one piece."""
    kept = [stops[0]]
    for stop in stops[1:]:
        if len(kept) > 1 and abs(kept[-2][0] - kept[-1][0]) + abs(kept[-1][0] - stop[0]) < 1.5:
            kept[-1] = stop
        elif stop != kept[-1]:
            kept.append(stop)
    curve = [kept[0]]
    for (x0, y0), (x1, y1) in pairwise(kept):
        bend = (y1 - y0) * 0.6 if y1 > y0 else 40
        curve += [(x0, y0 + bend), (x1, y1 - bend), (x1, y1)]
    return tuple(curve)
