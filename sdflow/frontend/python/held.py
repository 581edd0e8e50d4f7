"""Python objects that exist only while a program runs, such as a formatted text, a figure or a factorisation.

The graph carries a number for each. The walk sees an object of the class `Held`, with that number as an attribute.
"""

from __future__ import annotations

import itertools
import threading
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any
from weakref import WeakValueDictionary

from sdflow.errors import Location, Unsupported
from sdflow.frontend.arrays.values import Stream, Value
from sdflow.frontend.python.heap import Held, Instance

UNKNOWN = object()
_KEPT = 4
"""How many of its latest objects each call keeps."""


@dataclass(frozen=True, eq=False)
class Known:
    """What compiling knows of a held object: a like one from a rehearsal, and the call that made it."""

    example: Any
    name: str
    location: Location | None
    items: Callable[[Any, Value], Stream] | None = None
    """What a loop over it runs through."""

    def rows(self, t: Any, held: Value) -> Stream:
        if self.items is None:
            raise self.refusal()
        return self.items(t, held)

    def refusal(self) -> Unsupported:
        remedy = "Call it through sdflow.callback(function, *args, like=...), or outside the function."
        return Unsupported(
            f"{self.name} cannot be compiled, and its result's type is not known.", self.location, remedy
        )


def known_of(value: Value) -> Known | None:
    known: Known | None = value.attributes["known"] if isinstance(value, Instance) and value.cls is Held else None
    return known


@dataclass
class _Box:
    content: Any


_boxes: WeakValueDictionary[int, _Box] = WeakValueDictionary()
_handles = itertools.count(1)


class Shelf(threading.local):
    """The objects of one call in a program, for each thread that runs it."""

    def __init__(self) -> None:
        self.boxes: deque[_Box] = deque(maxlen=_KEPT)

    def put(self, content: Any) -> int:
        self.boxes.append(box := _Box(content))
        _boxes[handle := next(_handles)] = box
        return handle


def object_of(handle: int, known: Known) -> Any:
    if (box := _boxes.get(handle)) is None:
        cause = f"This result of {known.name} is gone, since a program keeps only the last {_KEPT} of each call."
        raise Unsupported(cause, known.location, "Keep what it was made of instead.")
    return box.content
