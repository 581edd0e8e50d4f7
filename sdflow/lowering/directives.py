"""The directives that hold at an element."""

from __future__ import annotations

from dataclasses import asdict, replace

from sdflow.analysis import maps_from
from sdflow.ir import Element
from sdflow.ir.directives import Directives


def directives_at(element: Element) -> Directives:
    merged = Directives()
    for map_ in reversed(maps_from(element)):
        if map_.directives is not None:
            merged = replace(merged, **{name: v for name, v in asdict(map_.directives).items() if v is not None})
    return merged


def chosen(directive: bool | None, estimate: bool) -> bool:
    return estimate if directive is None else directive
