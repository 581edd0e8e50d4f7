"""A graph as one HTML file that folds and zooms, and loads nothing."""

from __future__ import annotations

from collections.abc import Mapping
from html import escape
from pathlib import Path
from string import Template

from sdflow.files.pictures.captions import kernels_to_fold
from sdflow.files.pictures.scene import lay_out
from sdflow.files.pictures.style import Theme, printable
from sdflow.files.pictures.svg import to_svg
from sdflow.ir import Graph


def page(graph: Graph, theme: Theme, remarks: Mapping[int, str] | None = None) -> str:
    here = Path(__file__)
    return Template(here.with_suffix(".html").read_text(encoding="utf-8")).substitute(
        title=escape(printable(graph.name)),
        background=theme.background,
        card=theme.card,
        text=theme.text,
        muted=theme.muted,
        folded=" ".join(map(str, sorted(kernels_to_fold(graph)))),
        picture=to_svg(lay_out(graph, remarks=remarks), theme),
        script=here.with_suffix(".js").read_text(encoding="utf-8"),
    )
