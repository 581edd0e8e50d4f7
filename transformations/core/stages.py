"""Named groups of steps in a history."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

_STAGE: ContextVar[str] = ContextVar("stage", default="")


@contextmanager
def in_stage(name: str) -> Iterator[None]:
    """Record the steps of a `with` block as belonging to a stage of the optimiser."""
    token = _STAGE.set(name)
    try:
        yield
    finally:
        _STAGE.reset(token)


def current_stage() -> str:
    """Empty for a step that a user takes."""
    return _STAGE.get()
