"""Lowering: a scheduled graph becomes one whose elements say how they run. The printers and `explain` read that."""

from __future__ import annotations

from sdflow.analysis import validate
from sdflow.ir import Graph
from sdflow.lowering.cpu.walk import lower_host
from sdflow.lowering.functions import choose_math_routines
from sdflow.lowering.polling import choose_polls

__all__ = ["lower"]


def lower(graph: Graph) -> Graph:
    """A validated copy with the same ids, in which each element carries its `decisions`."""
    lowered = graph.copy()
    validate(lowered)
    choose_polls(lowered)
    lower_host(lowered)
    choose_math_routines(lowered)
    return lowered
