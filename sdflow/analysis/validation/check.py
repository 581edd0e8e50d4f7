"""What the checks of validation share."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Any, TypeAlias

from sdflow.errors import Refusal
from sdflow.ir import Element

Check: TypeAlias = tuple[type[Element] | tuple[type[Element], ...], Callable[[Any], Iterable[Refusal]]]
"""A function that lists what is wrong with one element, and the kinds of element that it is for."""


def problem(element: Element, reason: str, remedy: str = "", *others: Element) -> Refusal:
    ids = tuple(part.id for part in (element, *others))
    return Refusal(reason, element.nearest_location, remedy=remedy, element_ids=ids)
