"""Repeating a call without binding it again.

A call is bound in Python. Its shortcut is that binding, written as formulas of the call's sizes, and `native.cpp` runs
it for any later call with the same key whose sizes satisfy them.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Mapping
from typing import Any

from sdflow.runtime.calling.call import Call
from sdflow.runtime.calling.shortcuts import native
from sdflow.runtime.calling.shortcuts.shortcut import Finish, Learner, Shortcut, Terms, Watched, is_repeatable
from sdflow.runtime.calling.shortcuts.values import Leaves

__all__ = ["Finish", "Leaves", "Terms", "Watched", "WithShortcuts", "native"]

_MOST_KEYS, _MOST_CURRENT, _MOST_STALE = 256, 128, 8


class WithShortcuts(ABC):
    """A callable that makes a call in full only where it has no shortcut for it."""

    # A slot lets each instance have a `__call__` of its own, so that no Python runs before the extension's.
    __slots__ = ("__call__", "__dict__", "__weakref__")
    __call__: Callable[..., Any]

    def __init__(self) -> None:
        self._shortcuts: dict[Hashable, tuple[Shortcut, ...]] = {}
        self._opened_classes: set[type] = set()
        self._has_run = False
        self.__call__ = self._call_slowly

    def _call_slowly(self, /, *args: Any, **kwargs: Any) -> Any:
        return self._call_in_full(args, kwargs)

    @abstractmethod
    def _call_in_full(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        """Binds and runs a call, and lets `_learn` see it."""

    def forget_calls(self) -> None:
        """Makes the next calls full ones."""
        self._shortcuts.clear()

    def _learn(
        self,
        call: Call,
        args: tuple[Any, ...],
        kwargs: dict[str, Any],
        sources: Callable[[Leaves], Mapping[str, int]],
        terms: Terms,
    ) -> None:
        """Keeps a call that has just run, if it can be repeated. `sources` finds the leaf of each graph name."""
        is_first, self._has_run = not self._has_run, True  # a first call never waits for the extension
        if is_first or not is_repeatable(call) or not (extension := native.module()):
            return
        self._opened_classes.update(map(type, terms.opened))
        classes = self._opened_classes if terms.opened else set()
        leaves = Leaves(args, kwargs, terms.opened)
        is_each_met_once = sorted(map(id, leaves.opened)) == sorted(map(id, terms.opened))
        if not is_each_met_once or classes & leaves.types_not_opened:
            return  # the extension opens objects by their class
        if found := Learner(call, leaves, sources(leaves), terms).learn(extension, args, kwargs, classes):
            key, shortcut = found
            if len(self._shortcuts) >= _MOST_KEYS:
                self._shortcuts.clear()
            self._shortcuts[key] = _joined(self._shortcuts.get(key, ()), shortcut)
            self.__call__ = extension.caller((self._shortcuts, self._call_slowly, self._opened_classes))


def _joined(earlier: tuple[Shortcut, ...], new: Shortcut) -> tuple[Shortcut, ...]:
    """In the order to try them: exact sizes come before general ones, and a global may yet change back."""
    others = [other for other in earlier if (other.program, other.code) != (new.program, new.code)]
    current, stale = ([other for other in others if other.is_current() == wanted] for wanted in (True, False))
    return *current[-_MOST_CURRENT:], new, *stale[:_MOST_STALE]
