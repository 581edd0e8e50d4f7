"""A user's overrides of what lowering would choose."""

from __future__ import annotations

from dataclasses import dataclass, fields


@dataclass(frozen=True)
class Directives:
    """They hold for a map and all inside it. None leaves a choice to the maps around, and then to lowering.

    None of them can make a graph wrong: each is followed only where that is legal.
    """

    streaming_stores: bool | None = None
    prefetching: bool | None = None
    private_copies: bool | None = None
    early_loads: bool | None = None
    two_versions: bool | None = None
    block_terms: int | None = None

    def __str__(self) -> str:
        given = ((field.name, getattr(self, field.name)) for field in fields(self))
        return ", ".join(f"{name}={value}" for name, value in given if value is not None)
