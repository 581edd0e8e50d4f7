"""Left to right: where the items of each row stand, so that few links cross and most run straight."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

from sdflow.errors import MissingDependency

GAP = 16
_LARGEST_FOR_GRAPHVIZ = 800
"""Graphviz takes more than linear time, so a scope with more items is swept by barycentres."""
_WIDEST_TABLE = 60_000
_POINTS_PER_INCH = 72


class Item(NamedTuple):
    row: int
    width: float


class Hop(NamedTuple):
    """A piece of a link between neighbouring rows. The shifts lead from the items' centres to its ends."""

    upper: int
    lower: int
    upper_shift: float = 0
    lower_shift: float = 0
    weight: int = 1


def centres(items: Sequence[Item], hops: Sequence[Hop]) -> list[float]:
    if not hops:
        return _swept(items, hops)
    if len(items) > _LARGEST_FOR_GRAPHVIZ or max(item.width for item in items) > _WIDEST_TABLE:
        return _swept(items, hops)
    return _from_graphviz(items, hops)


def spaced(wanted: Sequence[float], distances: Sequence[float]) -> list[float]:
    """The positions nearest to those wanted that keep their order, each `distances[k]` or more after the one before."""
    pools: list[tuple[float, int]] = []
    offsets, offset = [], 0.0
    for position, distance in zip(wanted, distances, strict=True):
        offset += distance
        offsets.append(offset)
        total, count = position - offset, 1
        while pools and pools[-1][0] * count > total * pools[-1][1]:
            earlier = pools.pop()
            total, count = total + earlier[0], count + earlier[1]
        pools.append((total, count))
    bases = [total / count for total, count in pools for _ in range(count)]
    return [base + offset for base, offset in zip(bases, offsets, strict=True)]


def graphviz_library() -> Any:
    """pygraphviz, whose wheel has Graphviz but not the system's libraries that it links."""
    try:
        import pygraphviz
    except ImportError as error:
        remedy = "On Debian: apt install libglib2.0-0 libexpat1 libxext6 libxrender1."
        raise MissingDependency(f"Pictures need pygraphviz, which does not load: {error}", remedy=remedy) from None
    return pygraphviz


def _from_graphviz(items: Sequence[Item], hops: Sequence[Hop]) -> list[float]:
    """Only numbers reach Graphviz here, no text of the graph."""
    shifts: list[set[int]] = [set() for _ in items]
    for hop in hops:
        shifts[hop.upper].add(_pin(hop.upper_shift))
        shifts[hop.lower].add(_pin(hop.lower_shift))
    lines = [f'splines=none; nodesep={GAP / _POINTS_PER_INCH:.3f}; nslimit=20; node [shape=box, label="", height=0.1]']
    lines += [f"{number} [{_outline(item.width, sorted(shifts[number]))}]" for number, item in enumerate(items)]

    def end(number: int, shift: float) -> str:
        return f'{number}:"{_pin(shift)}"' if any(shifts[number]) else str(number)

    lines += [f"{end(h.upper, h.upper_shift)} -> {end(h.lower, h.lower_shift)} [weight={h.weight}]" for h in hops]
    # Pieces that are not joined to each other must still agree on their rows.
    lines += [f"r{row} -> r{row + 1} [weight=0]" for row in range(max(item.row for item in items))]
    lowers = {hop.lower for hop in hops}
    lines += [f"{{rank=same; r{item.row}; {number}}}" for number, item in enumerate(items) if number not in lowers]
    plain = graphviz_library().AGraph(string="digraph {" + ";\n".join(lines) + "}").draw(format="plain", prog="dot")
    nodes = (line.split(maxsplit=3) for line in plain.decode().splitlines() if line.startswith("node "))
    found = {name: float(x) * _POINTS_PER_INCH for _, name, x, _ in nodes}
    return [found[str(number)] for number in range(len(items))]


def _pin(shift: float) -> int:
    return 4 * round(shift / 4)


def _outline(width: float, pins: Sequence[int]) -> str:
    """A box, or a table with a narrow cell at each place where links end."""
    if not any(pins):
        return f"fixedsize=true, width={width / _POINTS_PER_INCH:.3f}"
    cells, reached = [], -width / 2
    for pin in pins:
        cells.append(f'<TD WIDTH="{max(round(pin - 1 - reached), 2)}"></TD><TD WIDTH="2" PORT="{pin}"></TD>')
        reached = pin + 1
    cells.append(f'<TD WIDTH="{max(round(width / 2 - reached), 2)}"></TD>')
    return f'shape=plain, label=<<TABLE BORDER="0" CELLSPACING="0" CELLPADDING="0"><TR>{"".join(cells)}</TR></TABLE>>'


def _swept(items: Sequence[Item], hops: Sequence[Hop]) -> list[float]:
    rows: list[list[int]] = [[] for _ in range(1 + max((item.row for item in items), default=0))]
    for number, item in enumerate(items):
        rows[item.row].append(number)
    above: list[list[tuple[int, float]]] = [[] for _ in items]
    below: list[list[tuple[int, float]]] = [[] for _ in items]
    for hop in hops:
        above[hop.lower].append((hop.upper, hop.upper_shift - hop.lower_shift))
        below[hop.upper].append((hop.lower, hop.lower_shift - hop.upper_shift))
    x = [0.0] * len(items)
    for neighbours, order in ((above, rows), (below, rows[::-1]), (above, rows)):
        for row in order:
            for number in row:
                if near := neighbours[number]:
                    x[number] = sum([x[other] + shift for other, shift in near]) / len(near)
            if len(row) > 1:
                _separate(row, items, x)
    return x


def _separate(row: list[int], items: Sequence[Item], x: list[float]) -> None:
    row.sort(key=x.__getitem__)
    widths = [items[number].width for number in row]
    distances = [(a + b) / 2 + GAP for a, b in zip([0.0, *widths], widths, strict=False)]
    for number, position in zip(row, spaced([x[number] for number in row], distances), strict=True):
        x[number] = position
