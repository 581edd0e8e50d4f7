"""Which outer names a piece of a graph depends on and changes."""

from __future__ import annotations

from collections.abc import Collection, Iterable
from typing import NamedTuple

from sdflow.ir.scalar import Scalar

Names = frozenset[str]

_NO_NAMES: Names = frozenset()


class Uses(NamedTuple):
    """Tensors read, plainly written and updated through a WCR; symbols used, and symbols assigned."""

    reads: Names = frozenset()
    writes: Names = frozenset()
    updates: Names = frozenset()
    symbols: Names = frozenset()
    assigned: Names = frozenset()

    @classmethod
    def of(cls, value: Scalar | None) -> Uses:
        return cls(reads=frozenset(load.tensor for load in value.loads), symbols=value.symbols) if value else cls()

    @classmethod
    def union(cls, parts: Iterable[Uses]) -> Uses:
        return cls(*(_NO_NAMES.union(*column) for column in zip(*parts, strict=True)))

    @property
    def changes(self) -> Names:
        return self.writes | self.updates

    @property
    def tensors(self) -> Names:
        return self.reads | self.writes | self.updates

    def __or__(self, other: Uses) -> Uses:
        return Uses.union((self, other))

    def without(self, local: Collection[str]) -> Uses:
        return Uses(*(part.difference(local) for part in self))
