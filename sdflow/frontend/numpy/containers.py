"""Tuples, lists and dicts. They exist only while tracing, so their lengths and keys must be known then."""

from __future__ import annotations

from itertools import takewhile
from typing import Any

from sdflow.errors import Unsupported
from sdflow.frontend.numpy.conversion import assembled
from sdflow.frontend.numpy.gathering import read
from sdflow.frontend.numpy.indexing import subscript
from sdflow.frontend.numpy.integers import constant_of
from sdflow.frontend.numpy.table import on_host
from sdflow.frontend.numpy.tracer import Tracer
from sdflow.frontend.numpy.values import Failure, NotStatic, Number, Value, as_number, is_number, kind_name

CHANGING_METHODS = ("append", "extend", "insert", "pop", "reverse", "clear", "update", "setdefault")
READING_METHODS = ("copy", "get", "items", "keys", "values")


def created(t: Tracer, container: Any) -> Any:
    """Note where a list or dict was made, which is the only place where it can be changed."""
    t.containers[id(container)] = container, t.draft
    return t.settle(container) if container else container


def _key(t: Tracer, key: Value) -> Any:
    if isinstance(key, slice):
        return slice(*constant_of(t, (key.start, key.stop, key.step), "A slice of a list or tuple"))
    return constant_of(t, key, "An index into a list, tuple or dict")


def member_of(t: Tracer, container: Value, key: Value) -> Value:
    if isinstance(container, Number):
        raise Failure(IndexError, "invalid index to scalar variable.")
    if isinstance(key, Number) and _is_table(container) and (key.index is None or not t.guards.is_global(key.index)):
        element = read(t, subscript(t, assembled(t, container), key))
        return Number(element.tree, as_number(container[0]).weak)
    member = on_host(lambda place: container[place], _key(t, key))
    return created(t, member) if isinstance(key, slice) and isinstance(member, list) else member


def _is_table(container: Value) -> bool:
    """Whether the value is a sequence of numbers of one type, which a computed index can pick from."""
    if not isinstance(container, tuple | list) or not all(map(is_number, container)):
        return False
    return len({(number.dtype, number.weak) for number in map(as_number, container)}) == 1


def change_container(t: Tracer, container: Value, method: str, *arguments: Value) -> Value:
    if not isinstance(container, list | dict):
        raise Failure(TypeError, f"{kind_name(container)} does not support item assignment")
    if id(container) not in t.containers:
        remedy = "Change a copy of it, or use an array."
        raise Unsupported("A list or dict from outside the function cannot be changed.", t.location, remedy)
    around = set(t.containers[id(container)][1].path())
    if any(draft.may_be_skipped for draft in takewhile(lambda draft: draft not in around, t.draft.path())):
        raise NotStatic(
            "A list or dict cannot be changed in a loop or branch that is decided at run time.",
            t.location,
            "Allocate an array beforehand and fill it.",
        )
    if method in ("__setitem__", "insert", "pop", "setdefault") and arguments:
        arguments = (_key(t, arguments[0]), *arguments[1:])
    return on_host(getattr(container, method), *t.settle(arguments))
