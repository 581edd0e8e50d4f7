"""What one trace of a function learns for the next.

Some choices show themselves to be wrong only further on. The trace then starts again, and makes them otherwise.
"""

from __future__ import annotations

import ast
from dataclasses import dataclass, field
from typing import NoReturn, TypeAlias

from sdflow.errors import Location
from sdflow.frontend.numpy.values import NotStatic, Shape
from sdflow.ir import DType

Site: TypeAlias = tuple[Location | None, ...]
"""Where a list is made: the calls that lead there, and the place itself."""

MOST_SPLITS = 5


@dataclass(frozen=True)
class ItemForm:
    """What the items of a list have in common. The first `depth` axes of `shape` are lists themselves."""

    dtype: DType
    weak: bool
    shape: Shape = ()
    depth: int = 0


@dataclass
class Lessons:
    """The choices that differ from the usual ones.

    splits      the statements whose paths each get their own copy of the statements after them
    stored      the lists that are kept in arrays, with the form of their items once that is known
    growing     those of them whose length changes
    unstorable  the lists that no array can hold
    """

    splits: set[ast.stmt] = field(default_factory=set)
    stored: dict[Site, ItemForm | None] = field(default_factory=dict)
    growing: set[Site] = field(default_factory=set)
    unstorable: set[Site] = field(default_factory=set)

    def keep_as_list(self, site: Site) -> NoReturn:
        del self.stored[site]
        self.unstorable.add(site)
        raise Retrace


class Retrace(Exception):
    """A lesson was learnt."""


class NeedsArray(NotStatic):
    """A list would do here if it were kept in an array."""

    def __init__(self, reason: NotStatic, site: Site, form: ItemForm | None) -> None:
        super().__init__(reason.cause, reason.location, reason.remedy)
        self.site, self.form = site, form
