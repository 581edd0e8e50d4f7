"""A schedule or a storage that is set in a form is a step, so that it stays in the history and the script."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

from sdflow import ir
from sdflow.gui.model.document import Document
from sdflow.gui.work import transforming
from sdflow.transformations import SetStorage, Transformation


def take_step(document: Document, step: Transformation[Any], ids: Any) -> bool:
    """False for a graph that is still being drawn, on which no step can be checked."""
    if is_valid := bool(document.graph.history) or not document.problems:
        document.transform(type(step).__name__, transforming.set_by_hand, step, ids)
    return is_valid


def store_elsewhere(document: Document, scope: ir.Scope, name: str, new: ir.Tensor) -> bool:
    """False if something other than the tensor's storage differs."""
    old = scope.tensors[name]
    is_moved = new != old and new == replace(old, storage=new.storage)
    return is_moved and take_step(document, SetStorage(new.storage), [scope.id, name])
