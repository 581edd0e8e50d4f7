"""Repeating a call without binding it again.

A call's values are its arguments by position, then those by keyword. Their names, types and layouts make a key.
Under it are kept the shortcuts of earlier calls, each with the integers and constants that it is pinned to.
Calls on NumPy arrays are looked up and run in `native.cpp`, and the others in `portable.py`.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Mapping
from typing import Any

from sdflow.runtime.calling.call import Call
from sdflow.runtime.calling.libraries import NUMPY
from sdflow.runtime.calling.shortcuts import native, portable
from sdflow.runtime.calling.shortcuts.shortcut import Watched, shortcut_of
from sdflow.runtime.executables import OnHost

__all__ = ["Watched", "WithShortcuts", "native"]

_MOST_KEYS, _MOST_UNDER_A_KEY = 2048, 16


class WithShortcuts(ABC):
    """A callable that makes a call in full only where it has no shortcut for it."""

    # A slot lets each instance have a `__call__` of its own, so that no Python runs before the extension's.
    __slots__ = ("__call__", "__dict__", "__weakref__")
    __call__: Callable[..., Any]

    def __init__(self) -> None:
        self._native: dict[Hashable, tuple[Any, ...]] = {}
        self._portable: dict[Hashable, tuple[Any, ...]] = {}
        self._has_run = False
        self._entry: Callable[..., Any] | None = None
        self.__call__ = self._call_quickly = self._call_portably = portable.caller(self._portable, self._call_in_full)

    @abstractmethod
    def _call_in_full(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        """Binds and runs a call, and lets `_learn` see it."""

    def forget_calls(self) -> None:
        """Makes the next calls full ones."""
        self._native.clear()
        self._portable.clear()

    def _enter_through(self, entry: Callable[..., Any]) -> None:
        """Sends all calls to a function that prepares them for `_call_quickly`."""
        self.__call__ = self._entry = entry

    def _learn(
        self,
        call: Call,
        args: tuple[Any, ...],
        kwargs: dict[str, Any],
        sources: Mapping[str, int],
        watched: Watched,
    ) -> None:
        """Keeps a call that has just run, if it can be repeated. `sources` says which value each graph name took."""
        is_first, self._has_run = not self._has_run, True
        is_for_native = isinstance(call.executable, OnHost) and call.caller.library is NUMPY
        if is_first:  # a first call never waits for the extension
            return
        shortcut = shortcut_of(call, args, kwargs, sources, watched)
        if shortcut is None:
            return
        module = native.module() if is_for_native else None
        if module and (key := native.key(module, shortcut, args, kwargs)):
            _insert(self._native, key, native.packed(shortcut, args, kwargs))
            self._call_quickly = module.caller((self._native, self._call_portably))
            self.__call__ = self._entry or self._call_quickly
        else:
            _insert(
                self._portable,
                portable.key(shortcut, args, kwargs),
                portable.Prepared(shortcut, call, len(args) + len(kwargs)),
            )


def _insert(table: dict[Hashable, tuple[Any, ...]], key: Hashable, shortcut: object) -> None:
    if len(table) >= _MOST_KEYS:
        table.clear()
    table[key] = (shortcut, *table.get(key, ()))[:_MOST_UNDER_A_KEY]
