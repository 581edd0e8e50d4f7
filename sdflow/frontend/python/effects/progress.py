"""Loops over a `tqdm` bar. The loop stays compiled, and each trip tells the bar."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from sdflow.frontend.arrays.integers import stream_of
from sdflow.frontend.arrays.values import Stream, Value, integer
from sdflow.frontend.python.effects.emitting import Keywords, call_python
from sdflow.frontend.python.held import UNKNOWN, Known
from sdflow.frontend.python.special_methods import traced_call
from sdflow.frontend.python.tracer import Tracer
from sdflow.symbolic import Expr


class _Trips:
    """The bar counts a trip when the next one is asked for, so a loop that is complete has to ask once more."""

    def __init__(self, bar: Iterable[Any], count: int) -> None:
        self._steps, self._left = iter(bar), count

    def begin(self) -> None:
        self._left -= 1
        next(self._steps, None)

    def end(self) -> None:
        if self._left <= 0:
            next(self._steps, None)
        del self._steps


def bar(t: Tracer, function: Value, arguments: Sequence[Value], keywords: Keywords) -> Value:
    """The bar for `tqdm(items)` or `trange(n)`, or None if it has no items that the program can loop over."""
    name = getattr(function, "__name__", "")
    if name in ("trange", "tnrange"):
        items = stream_of(t, traced_call(range, t, *arguments))
        counted = arguments
    elif isinstance(function, type) and arguments and isinstance(items := stream_of(t, arguments[0]), Stream):
        counted = (Stream(items.range, integer), *arguments[1:])
    else:
        return None
    assert isinstance(items, Stream)
    like = Known(UNKNOWN, "tqdm", t.location, partial(_counted, items))
    return call_python(t, "tqdm", function, counted, keywords, like=like)


def _counted(stream: Stream, t: Tracer, held: Value) -> Stream:
    like = Known(UNKNOWN, "tqdm", t.location)
    trips = call_python(t, "tqdm", _Trips, [held, integer(stream.range.length)], like=like)
    t.effects.after_loop.append(lambda: call_python(t, "tqdm", _Trips.end, [trips]))

    def item(position: Expr) -> Value:
        call_python(t, "tqdm", _Trips.begin, [trips])
        return stream.item(position)

    return replace(stream, item=item)
