"""The layout of a scope in which the user has put some cells in their places."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple, TypeAlias

Point: TypeAlias = tuple[float, float]

_CLEARANCE = 12
_LINK_ROOM = 26


class Cell(NamedTuple):
    """`pin` holds a cell in the first (-1) or last (1) row. For `moved` and `place`, see `Placement`."""

    width: float
    height: float
    pin: int = 0
    moved: Point = (0, 0)
    place: Point | None = None


def corners_by_hand(
    cells: Sequence[Cell], automatic: Sequence[Point], links: Sequence[tuple[int, int, float]]
) -> list[Point]:
    """`links` has the upper cell, the lower one, and the height of the label between them.

    A cell without a place keeps its distance from a neighbour that has one. A cell gives way only to uncover another.
    """
    corners = {at: (c.place[0] - c.width / 2, c.place[1]) for at, c in enumerate(cells) if c.place}
    placed = set(corners)
    for at in range(len(cells)):
        if at not in placed:
            linked = (end for link in links if at in link[:2] for end in link[:2] if end in placed)
            guide = next(linked, min(placed))
            x, y = (automatic[at][axis] + corners[guide][axis] - automatic[guide][axis] for axis in (0, 1))
            corners[at] = x, y
    room = {frozenset(link[:2]): link[2] + _LINK_ROOM for link in links}
    inner = sorted((at for at in corners if not cells[at].pin), key=lambda at: corners[at][1])
    for count, at in enumerate(inner):
        (x, y), cell = corners[at], cells[at]
        for other in sorted(inner[:count], key=lambda other: corners[other][1]):
            (left, top), gap = corners[other], room.get(frozenset((at, other)), _CLEARANCE)
            is_above = left - cell.width - _CLEARANCE < x < left + cells[other].width + _CLEARANCE
            if is_above and top - cell.height - _CLEARANCE < y < top + cells[other].height + gap:
                y = top + cells[other].height + gap
        corners[at] = x, y
    reach = max(room.values(), default=_LINK_ROOM)
    first = min(corners[at][1] for at in inner) - reach
    last = max(corners[at][1] + cells[at].height for at in inner) + reach
    return [(corners[at][0], {-1: first, 0: corners[at][1], 1: last}[cell.pin]) for at, cell in enumerate(cells)]
