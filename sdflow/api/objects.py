"""The user's objects and containers among a call's arguments."""

from __future__ import annotations

import weakref
from collections.abc import Collection, Iterator, Mapping
from contextlib import suppress
from enum import Enum
from typing import Any

from sdflow.api.specs import Path
from sdflow.errors import Unsupported
from sdflow.frontend.arrays.arguments import Opened, Unread, members_in, tuple_like
from sdflow.frontend.python.special_methods import is_users
from sdflow.frontend.python.tracing import Traced
from sdflow.runtime.calling.libraries import library_of
from sdflow.runtime.sparse.kinds import reader


class Opener:
    """A trace belongs to the objects that it was made for, which makes their calls cheap.

    So that a new object at each call does not mean a new trace, such a one is passed as its attributes.
    """

    def __init__(self) -> None:
        self.is_on = True
        self._classes: set[type] = set()
        self._seen: weakref.WeakValueDictionary[int, Any] = weakref.WeakValueDictionary()

    def opened(self, arguments: Mapping[str, Any]) -> Mapping[str, Any]:
        """The arguments as they are, or with their objects opened if all are new and of classes that are not."""
        given = [value for value in arguments.values() if _is_plain_object(value)]
        are_new = all(type(one) in self._classes and self._seen.get(id(one)) is not one for one in given)
        for one in given:
            self._classes.add(type(one))
            with suppress(TypeError):
                self._seen[id(one)] = one
        if given and are_new and self.is_on:
            with suppress(_Tangled):
                seen: set[int] = set()
                return {name: _opened(x, seen) if _is_plain_object(x) else x for name, x in arguments.items()}
        return arguments


class _Tangled(Exception):
    """An object is reached twice, or holds a list of numbers, whose length would become part of the graph."""


def _is_plain_object(value: Any) -> bool:
    cls = type(value)
    is_special = any(hasattr(cls, name) for name in ("__getattr__", "__array__", "__dlpack__", "__slots__"))
    return (
        is_users(cls)
        and hasattr(value, "__dict__")
        and not is_special
        and not isinstance(value, Enum | tuple | list | dict)
        and not (library_of(value) or reader(cls))  # PyCUDA's arrays are written in Python too
    )


def _opened(value: Any, seen: set[int]) -> Any:
    members = vars(value).values() if _is_plain_object(value) else members_in(value)
    if members is None:
        return value
    if id(value) in seen or (isinstance(value, list) and any(isinstance(x, int | float | complex) for x in value)):
        raise _Tangled
    seen.update([] if isinstance(value, tuple) else [id(value)])
    inner = [_opened(member, seen) for member in members]
    if not _is_plain_object(value):
        return tuple_like(value, inner)
    result = Opened(inner)
    result.keys = (type(value), *vars(value))
    return result


def without_items(arguments: Mapping[str, Any], places: Collection[Path]) -> tuple[dict[str, Any], dict[Path, Any]]:
    """The arguments with `Unread` for each list at one of the places; and those lists."""
    lists: dict[Path, Any] = {}

    def emptied(path: Path, value: Any) -> Any:
        if path in places and type(value) is list:
            lists[path] = value
            return Unread()
        if (members := members_in(value)) is None or not any(path == place[: len(path)] for place in places):
            return value
        return tuple_like(value, [emptied((*path, at), member) for at, member in enumerate(members)])

    return {name: emptied((name,), value) for name, value in arguments.items()}, lists


def objects_in(arguments: Mapping[str, Any]) -> list[Any]:
    """Those that `Opener.opened` takes apart."""
    inside = (_containers((name,), x, are_opened=True) for name, x in arguments.items() if _is_plain_object(x))
    return [one for containers in inside for one in containers if _is_plain_object(one)]


def require_separate(arguments: Mapping[str, Any], traced: Traced, are_opened: bool, unread: Collection[Path]) -> None:
    """A trace takes each container of a call for one that nothing else leads to, which would show if it changes any."""
    seen = {id(watch.value): "a global or an attribute" for watch in traced.watches}
    for name, value in arguments.items():
        for container in _containers((name,), value, are_opened, unread):
            if id(container) in seen:
                cause = f"{name} and {seen[id(container)]} hold the same {type(container).__name__}, which may change."
                raise Unsupported(cause, remedy="Reach it in one way only.")
            seen[id(container)] = name


def _containers(path: Path, value: Any, are_opened: bool, unread: Collection[Path] = ()) -> Iterator[Any]:
    members = vars(value).values() if are_opened and _is_plain_object(value) else members_in(value)
    if members is not None and not isinstance(value, tuple):
        yield value
    for at, member in enumerate(() if members is None or path in unread else members):
        yield from _containers((*path, at), member, are_opened, unread)
