"""A graph with everything in its place, laid out scope by scope from the inside out."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from sdflow.files.pictures.captions import Caption, subset_of
from sdflow.files.pictures.diagram import Body, Box, Form, Link, Propagate, diagram
from sdflow.files.pictures.layers import Arrangement, Route, Tie, arrange
from sdflow.files.pictures.pinning import Cell, Point
from sdflow.files.pictures.style import LINE_HEIGHT, SMALL_SIZE, text_width
from sdflow.ir import Graph

MARGIN = 20
PADDING = 14
EXIT_BAR = 9
SMALL_LINE = 13
FOLD_MARK = 16
PORT = 8
FRAMES = ("map", "control", "state")

_EMPTY_BODY = (120, 30)
_SIDE_ROOM = {"tensor": 30, "tasklet": 22, "library": 30, "jump": 28}


class Shape(NamedTuple):
    """A box in its place. `head` is the height of its caption, and `inside` the id of the body that it shows."""

    id: int
    parent: int
    form: Form
    caption: Caption
    x: float
    y: float
    width: float
    height: float
    head: float
    inside: int
    tensor: str


class Wire(NamedTuple):
    """A link in its place: `route` counts from (`x`, `y`). One that goes on through a map's bar has no arrow.

    `ground` is the tone of the frame behind it.
    """

    id: int
    parent: int
    link: Link
    route: Route
    x: float
    y: float
    source: int
    target: int
    arrow: bool
    ground: str


@dataclass
class Scene:
    """`parts` are in the order of painting, each after the shape whose id is its `parent`, which is 0 at the top."""

    width: float = 0
    height: float = 0
    parts: list[Shape | Wire] = field(default_factory=list)


@dataclass(frozen=True)
class Placement:
    """Where the user has put elements, by id.

    pinned  the middle of each one's top edge. Only the distances between siblings count
    moved   how far from where the layout puts them, as files of format 1 have it
    """

    pinned: Mapping[int, Point] = field(default_factory=dict)
    moved: Mapping[int, Point] = field(default_factory=dict)


def lay_out(
    graph: Graph,
    collapsed: Collection[int] = (),
    placement: Placement | None = None,
    propagate: Propagate = subset_of,
    remarks: Mapping[int, str] | None = None,
) -> Scene:
    root = _arranged(diagram(graph, collapsed, propagate, remarks), placement or Placement())
    scene = Scene(root.arrangement.width + 2 * MARGIN, root.arrangement.height + 2 * MARGIN)
    _place(root, None, MARGIN, MARGIN, scene.parts)
    return scene


def socket_places(shape: Shape) -> dict[str, float]:
    """The middle of each free input port, along a node's top edge."""
    names = shape.caption.sockets
    x, places = shape.x + (shape.width - sum(map(_socket_width, names))) / 2, {}
    for name in names:
        places[name], x = x + _socket_width(name) / 2, x + _socket_width(name)
    return places


def _socket_width(name: str) -> float:
    return text_width(name, SMALL_SIZE) + 12


def label_size(lines: tuple[str, ...]) -> Point:
    if not lines:
        return 0, 0
    return max(text_width(line, SMALL_SIZE) for line in lines) + 10, len(lines) * SMALL_LINE + 3


def badge_width(badge: str) -> float:
    return text_width(badge, SMALL_SIZE) + 12 if badge else 0


class _Sized(NamedTuple):
    """`origin` leads from the box's corner to its body's, and `ports` from its centre to those on its bars."""

    box: Box
    width: float
    height: float
    head: float = 0
    inner: _Arranged | None = None
    origin: Point = (0, 0)
    ports: Mapping[tuple[str, str], float] = {}


class _Arranged(NamedTuple):
    body: Body
    boxes: list[_Sized]
    arrangement: Arrangement


def _arranged(body: Body, placement: Placement) -> _Arranged:
    boxes = [_sized(box, placement) for box in body.boxes]
    cells = tuple(_cell(sized, placement) for sized in boxes)
    ties = tuple(_tie(link, boxes[link.source], boxes[link.target]) for link in body.links)
    return _Arranged(body, boxes, arrange(cells, ties))


def _cell(sized: _Sized, placement: Placement) -> Cell:
    pin = {"entry": -1, "exit": 1}.get(sized.box.form, 0)
    if pin:
        return Cell(sized.width, sized.height, pin)
    return Cell(*sized[1:3], 0, placement.moved.get(sized.box.id, (0, 0)), placement.pinned.get(sized.box.id))


def _tie(link: Link, source: _Sized, target: _Sized) -> Tie:
    shifts = source.ports.get(("exit", link.tensor)), target.ports.get(("entry", link.tensor))
    return Tie(link.source, link.target, label_size(link.label), source.box.form not in ("tensor", "entry"), *shifts)


def _sized(box: Box, placement: Placement) -> _Sized:
    if box.form in ("entry", "exit"):
        return _Sized(box, PORT, 0)
    _, title, details, badge, _, sockets = box.caption
    badge_room = badge_width(badge) + PADDING * bool(badge)
    widths = [text_width(line) + badge_room for line in title] + [text_width(line, SMALL_SIZE) for line in details]
    width, head = max(widths, default=0), max(len(title), 1) * LINE_HEIGHT + len(details) * SMALL_LINE + 10
    if sockets:
        width, head = max(width, sum(map(_socket_width, sockets))), head + SMALL_LINE
    if box.form not in FRAMES:
        return _Sized(box, max(width + _SIDE_ROOM[box.form], 44), head, head)
    width, foot = width + FOLD_MARK + PADDING + 6, EXIT_BAR * (box.form == "map")
    if box.body is None:
        return _Sized(box, width, head + foot, head)
    inner = _arranged(box.body, placement)
    forms = {child.form for child in box.body.boxes}
    top, bottom = PADDING * ("entry" not in forms), PADDING * ("exit" not in forms)
    room = inner.arrangement[:2] if forms else _EMPTY_BODY
    width = max(width, room[0] + 2 * PADDING)
    origin = (width - room[0]) / 2, head + top
    ports: dict[tuple[str, str], float] = {
        (child.form, child.tensor): x + (PORT - room[0]) / 2
        for child, (x, _) in zip(box.body.boxes, inner.arrangement.corners, strict=True)
        if child.form in ("entry", "exit")
    }
    return _Sized(box, width, origin[1] + room[1] + bottom + foot, head, inner, origin, ports)


def _place(scope: _Arranged, frame: _Sized | None, left: float, top: float, parts: list[Shape | Wire]) -> None:
    parent, head, ground = (frame.box.id, frame.head, frame.box.caption.tone) if frame else (0, 0, "")
    for link, route in zip(scope.body.links, scope.arrangement.routes, strict=True):
        source, target = scope.boxes[link.source], scope.boxes[link.target]
        arrow = target.box.form != "exit" and ("entry", link.tensor) not in target.ports
        parts.append(Wire(link.id, parent, link, route, left, top, source.box.id, target.box.id, arrow, ground))
    for sized, (x, y) in zip(scope.boxes, scope.arrangement.corners, strict=True):
        box, x, y, height = sized.box, left + x, top + y, sized.height
        if box.form == "entry":
            y, height = y - head, head
        elif box.form == "exit":
            height = EXIT_BAR
        inside = box.body.id if box.body else 0
        parts.append(
            Shape(box.id, parent, box.form, box.caption, x, y, sized.width, height, sized.head, inside, box.tensor)
        )
        if sized.inner:
            _place(sized.inner, sized, x + sized.origin[0], y + sized.origin[1], parts)
