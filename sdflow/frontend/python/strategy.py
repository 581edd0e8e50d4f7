"""How a function is traced, where there is more than one way.

Some choices show themselves to be wrong only further on. The trace then starts again, and makes them otherwise.
"""

from __future__ import annotations

import ast
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NoReturn, TypeAlias

from sdflow.errors import Location, Unsupported
from sdflow.frontend.arrays.values import NotStatic, Shape
from sdflow.frontend.python.number_forms import NumberForm, covering

Site: TypeAlias = tuple[Location | None, ...]
"""Where a list is made: the calls that lead there, and the place itself."""

ARGUMENT: Site = ()
"""That of a long list which the caller made."""

_MOST_SPLITS = 5
_LONGEST_PERIOD = 4


@dataclass(frozen=True)
class ItemForm:
    """What the items of a list have in common. The first `depth` axes of `shape` are lists themselves.

    If the last axis is a tuple of numbers, `fields` has their own types, which `number` covers.
    """

    number: NumberForm
    shape: Shape = ()
    depth: int = 0
    fields: tuple[NumberForm, ...] = ()


@dataclass
class Strategy:
    """The choices that differ from the usual ones.

    splits      the statements whose paths each get their own copy of the statements after them
    periods     the loops that are traced some trips at a time, so that arrays which trade names are back in place
    optional    a variable may be None on some paths and data on others
    stored      the lists that are kept in arrays, with the form of their items once that is known
    growing     those of them whose length changes
    unstorable  the lists that no array can hold
    changed     the caller's objects that the program changes, each with a key of it
    appended    the caller's lists that it adds to, and whether that is all that it does with them
    raises_late an error ends the graph normally, and is raised by the call. `can_raise_late` says that there is a call
    is_complex  a negative Python number to a fractional power is complex, and no error
    skipped     the files and lines of refused statements, which `sdflow.check` traces past
    in_python   the installed functions that cannot be compiled, and so are called as they are
    rolls       a loop over a list of alike items may stay a loop, and `has_rolled` says that one was tried
    """

    splits: set[ast.stmt] = field(default_factory=set)
    periods: dict[ast.stmt, int] = field(default_factory=dict)
    optional: bool = False
    stored: dict[Site, ItemForm | None] = field(default_factory=dict)
    growing: set[Site] = field(default_factory=set)
    unstorable: set[Site] = field(default_factory=set)
    changed: set[tuple[object, object]] = field(default_factory=set)
    appended: dict[object, bool] = field(default_factory=dict)
    raises_late: bool = False
    can_raise_late: bool = False
    is_complex: bool = False
    skipped: set[tuple[str, int]] = field(default_factory=set)
    in_python: set[object] = field(default_factory=set)
    rolls: bool = True
    has_rolled: bool = False

    def split(self, statement: ast.stmt | None) -> None:
        """Start again with the statement's paths kept apart, unless that is impossible or was of no help."""
        if statement and _can_split(statement) and statement not in self.splits and len(self.splits) < _MOST_SPLITS:
            self.splits.add(statement)
            raise Retrace

    def lengthen_period(self, statement: ast.stmt | None) -> None:
        if isinstance(statement, ast.For | ast.While) and (period := self.periods.get(statement, 1)) < _LONGEST_PERIOD:
            self.periods[statement] = period + 1
            raise Retrace

    def return_errors(self) -> None:
        if self.can_raise_late and not self.raises_late:
            self.raises_late = True
            raise Retrace

    def set_appended(self, key: object, is_all: bool) -> NoReturn:
        self.appended[key] = is_all
        raise Retrace

    def unroll_lists(self) -> None:
        if self.rolls and self.has_rolled:
            self.rolls = False
            raise Retrace

    def allow_none(self) -> None:
        if not self.optional:
            self.optional = True
            raise Retrace

    def store_alike(self, sites: Sequence[Any]) -> None:
        """Start again with these lists in arrays whose numbers have one type, unless they are."""
        forms = [form for site in sites if (form := self.stored.get(site))]
        number = covering(*(form.number for form in forms)) if forms else None
        wanted = {site: number and replace(self.stored.get(site) or forms[0], number=number) for site in sites}
        if any(site not in self.stored or self.stored[site] != form for site, form in wanted.items()):
            self.stored |= wanted
            raise Retrace

    def keep_as_list(self, site: Site, location: Location | None = None) -> NoReturn:
        if site == ARGUMENT:
            cause = "A long list that comes as an argument can only be indexed, looped over or used as an array."
            raise Unsupported(cause, location, "Work on np.array of it.")
        del self.stored[site]
        self.unstorable.add(site)
        raise Retrace


def _can_split(node: ast.stmt) -> bool:
    is_choice = isinstance(node, ast.Assign | ast.Return) and isinstance(node.value, ast.IfExp)
    return is_choice or isinstance(node, ast.If | ast.For | ast.While)


class Retrace(Exception):
    """The strategy was revised, so the trace starts again."""


class NeedsArray(NotStatic):
    """A list would do here if it were kept in an array."""

    def __init__(self, reason: NotStatic, site: Site, form: ItemForm | None) -> None:
        super().__init__(reason.cause, reason.location, reason.remedy)
        self.site, self.form = site, form
