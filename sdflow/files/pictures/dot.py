"""A graph as DOT, with scopes as clusters, for other tools to lay out."""

from __future__ import annotations

import graphviz

from sdflow.files.pictures.diagram import Body, Box, Link, diagram
from sdflow.files.pictures.painting import WIRES
from sdflow.files.pictures.style import FONTS, SMALL_SIZE, TEXT_SIZE, Theme
from sdflow.ir import Graph

_SHAPES = {"tensor": "ellipse", "library": "octagon", "entry": "point", "exit": "point"}


def to_dot(graph: Graph, theme: Theme) -> str:
    font = {"fontname": FONTS[0], "fontcolor": theme.text, "fontsize": str(TEXT_SIZE)}
    dot = graphviz.Digraph(
        graph_attr=font | {"compound": "true", "bgcolor": theme.background, "labeljust": "l"},
        node_attr=font | {"style": "filled"},
        edge_attr=font | {"fontsize": str(SMALL_SIZE)},
    )
    _add_body(dot, diagram(graph), theme)
    source: str = dot.source
    return source


def _label(lines: tuple[str, ...]) -> str:
    """Text that Graphviz reads neither as HTML nor as escapes or entities."""
    label: str = graphviz.nohtml(r"\n".join(graphviz.escape(line).replace("&", "&amp;") for line in lines))
    return label


def _name(box: Box) -> str:
    return f"{box.form}_{box.id}"


def _add_body(dot: graphviz.Digraph, body: Body, theme: Theme) -> None:
    for box in body.boxes:
        tone, title, details, badge, *_ = box.caption
        label, colour = _label((*title, *details, *([f"[{badge}]"] if badge else []))), theme.tones[tone]
        if box.body is None:
            dot.node(
                _name(box), label, shape=_SHAPES.get(box.form, "box"), color=colour, fillcolor=theme.tint(tone, 0.15)
            )
            continue
        with dot.subgraph(name=f"cluster_{box.id}") as cluster:
            cluster.attr(label=label, style="rounded,filled", color=colour, fillcolor=theme.tint(tone, 0.07))
            cluster.node(_name(box), shape="point", style="invis")
            _add_body(cluster, box.body, theme)
    for link in body.links:
        _add_link(dot, link, body, theme)


def _add_link(dot: graphviz.Digraph, link: Link, body: Body, theme: Theme) -> None:
    tone, width, dashed = WIRES[link.style]
    look = {"color": theme.tones[tone], "penwidth": str(width), "style": "dashed" if dashed else "solid"}
    ends = []
    for box, side, clip in ((body.boxes[link.source], "exit", "ltail"), (body.boxes[link.target], "entry", "lhead")):
        inner = box.body.boxes if box.body else []
        port = next((child for child in inner if (child.form, child.tensor) == (side, link.tensor)), None)
        ends.append(_name(port or box))
        if box.body and not port and link.source != link.target:
            look[clip] = f"cluster_{box.id}"
    dot.edge(*ends, label=_label(link.label), **look)
