"""The user's objects: making them, and reading and assigning their attributes."""

from __future__ import annotations

import abc
import copy
import dataclasses
import inspect
import typing
from collections.abc import Mapping, Sequence
from functools import cached_property, partial
from types import FunctionType, MemberDescriptorType, MethodType, ModuleType, SimpleNamespace
from typing import Any

from sdflow.errors import Location, Unsupported
from sdflow.frontend.arrays.values import Failure, Value
from sdflow.frontend.numpy.table import on_host
from sdflow.frontend.python.cases import single, without
from sdflow.frontend.python.containers import assign_member, assign_outside, list_of
from sdflow.frontend.python.heap import UNBOUND, Held, Instance, class_of
from sdflow.frontend.python.mixed import own_copy
from sdflow.frontend.python.outside import MISSING
from sdflow.frontend.python.special_methods import by_method, is_users, special_method, traced_call
from sdflow.frontend.python.tracer import Tracer

_PLAIN_BASES = (object, SimpleNamespace, abc.ABC, typing.Generic)


@dataclasses.dataclass(frozen=True)
class Super:
    """`super()` in a method of `cls`."""

    cls: type
    owner: Value


@dataclasses.dataclass(frozen=True)
class Initializer:
    """`super().__init__`."""

    bases: Sequence[type]
    owner: Value


def _can_make(cls: object) -> bool:
    """Whether an object of a class is nothing but its attributes."""
    if not isinstance(cls, type) or type(cls) not in (type, abc.ABCMeta) or cls is object:
        return False
    hooks = ("__new__", "__getattribute__", "__del__")
    return all(base in _PLAIN_BASES or (is_users(base) and vars(base).keys().isdisjoint(hooks)) for base in cls.__mro__)


def call_on_object(t: Tracer, function: Value, arguments: Sequence[Value], keywords: Mapping[str, Value]) -> Value:
    """The calls that make, ask or change one of the user's objects. For any other, NotImplemented."""
    if isinstance(function, Instance) and (method := special_method(function, "call")):
        return traced_call(method, t, function, *arguments, **keywords)
    if isinstance(function, Initializer):
        return initialize(t, function.bases, function.owner, *arguments, **keywords)
    if isinstance(function, MethodType) and isinstance(function.__self__, tuple) and function.__name__ == "_replace":
        return on_host(function, **t.settle(keywords))
    if any(function is builtin for builtin in (len, abs, float, int)) and len(arguments) == 1:
        return by_method(t, function.__name__, arguments[0])
    if function is dataclasses.replace and len(arguments) == 1:
        return _replaced(t, single(t, arguments[0]), keywords)
    if function is setattr and len(arguments) == 3:
        return assign_attribute(t, single(t, arguments[0]), *arguments[1:])
    if function is copy.copy and len(arguments) == 1 and isinstance(arguments[0], Instance):
        return t.created(Instance(arguments[0].cls, dict(arguments[0].attributes)))
    return _made(t, function, arguments, keywords) if _can_make(function) else NotImplemented


def _made(t: Tracer, cls: type, arguments: Sequence[Value], keywords: Mapping[str, Value]) -> Instance:
    instance: Instance = t.created(Instance(cls))
    initialize(t, cls.__mro__, instance, *arguments, **keywords)
    return instance


def initialize(t: Tracer, bases: Sequence[type], instance: Value, /, *arguments: Value, **keywords: Value) -> None:
    """Run the first `__init__` of some classes. That of a dataclass has no source, so its fields say what it does."""
    cls = next(base for base in bases if "__init__" in vars(base))
    method = vars(cls)["__init__"]
    if cls is SimpleNamespace or not isinstance(method, FunctionType):
        if arguments or (keywords and cls is not SimpleNamespace):
            raise Failure(TypeError, f"{class_of(instance).__name__}() takes no such arguments")
        for name, value in keywords.items():
            _store(t, instance, name, value)
    elif dataclasses.is_dataclass(cls) and method.__code__.co_filename == "<string>":
        given = on_host(inspect.signature(method).bind, instance, *arguments, **keywords).arguments
        for field in dataclasses.fields(cls):
            if (value := given[field.name] if field.name in given else _default(t, field)) is not UNBOUND:
                _store(t, instance, field.name, value)
        if (finish := special_method(instance, "post_init")) is not None:
            own = {field.name for field in dataclasses.fields(cls)}
            extra = [p for p in list(inspect.signature(method).parameters.values())[1:] if p.name not in own]
            traced_call(finish, t, instance, *(given.get(p.name, p.default) for p in extra))
    else:
        traced_call(method, t, instance, *arguments, **keywords)


def _default(t: Tracer, field: dataclasses.Field[Any]) -> Value:
    if field.default_factory is list:
        return list_of(t, (), (*t.callers, t.location, Location(field.name, 0)))
    if field.default_factory is not dataclasses.MISSING:
        return traced_call(field.default_factory, t)
    return UNBOUND if field.default is dataclasses.MISSING else t.outside.adopt(field.default, field.name)


def _replaced(t: Tracer, owner: Value, changes: Mapping[str, Value]) -> Instance:
    """`dataclasses.replace`."""
    fields = on_host(dataclasses.fields, class_of(owner))
    kept = [field.name for field in fields if field.init and field.name not in changes]
    return _made(t, class_of(owner), [], {**{name: attribute(t, owner, name) for name in kept}, **changes})


def attribute(t: Tracer, owner: Value, name: str) -> Value:
    """That of anything but a number, an array or a container."""
    value = _found(t, owner, name)
    message = f"{getattr(owner, '__name__', class_of(owner).__name__)} has no attribute {name!r}"
    if value is MISSING:
        raise Failure(AttributeError, message)
    return without(t, own_copy(value), UNBOUND, AttributeError, message)


def _found(t: Tracer, owner: Value, name: str) -> Value:
    if isinstance(owner, Super):
        bases = class_of(owner.owner).__mro__
        later = bases[bases.index(owner.cls) + 1 :]
        is_init = name == "__init__"
        return Initializer(later, owner.owner) if is_init else _of_class(t, owner.owner, later, name)
    if isinstance(owner, ModuleType) and name in vars(owner):
        return t.outside.read(vars(owner), name, partial(vars(owner).get, name, MISSING))
    cls = class_of(owner)
    is_computed = isinstance(inspect.getattr_static(cls, name, None), property)
    if isinstance(owner, Instance):
        if name in owner.attributes and not is_computed and cls is not Held:
            return owner.attributes[name]
        return cls if name == "__class__" else _of_class(t, owner, cls.__mro__, name)
    is_inherited = name not in getattr(owner, "__dict__", ()) and not t.outside.is_assigned(owner, name)
    if is_inherited and isinstance(inspect.getattr_static(cls, name, None), FunctionType) and is_users(cls):
        t.outside.read(owner, name, partial(getattr(owner, "__dict__", {}).get, name, MISSING))
        return _of_class(t, owner, cls.__mro__, name)  # a bound method would be another object at each call
    may_differ = is_computed or any(t.outside.is_assigned(base, name) for base in cls.__mro__)
    if t.strategy.changed and is_users(cls) and is_inherited and may_differ:  # the host sees no assignment yet
        return _of_class(t, owner, cls.__mro__, name)
    return t.outside.read(owner, name, partial(getattr, owner, name, MISSING))


def _of_class(t: Tracer, owner: Value, bases: Sequence[type], name: str) -> Value:
    cls = next((base for base in bases if name in vars(base)), None)
    found: Any = MISSING if cls is None else t.outside.read(cls, name, partial(vars(cls).get, name, MISSING))
    if isinstance(found, property):
        return traced_call(found.fget, t, owner)
    if isinstance(found, cached_property):
        _store(t, owner, name, traced_call(found.func, t, owner))
        return attribute(t, owner, name)
    if found is MISSING or isinstance(found, MemberDescriptorType):
        fallback = special_method(owner, "getattr")
        return MISSING if fallback is None else traced_call(fallback, t, owner, name)
    is_method = hasattr(type(found), "__get__") and (callable(found) or isinstance(found, classmethod))
    if hasattr(type(found), "__get__") and not is_method:
        raise Unsupported(f"The descriptor {name!r} cannot be compiled.", t.location, "Make it a property.")
    return found.__get__(owner, class_of(owner)) if is_method else found


def assign_attribute(t: Tracer, owner: Value, name: str, value: Value) -> None:
    cls = class_of(owner)
    found = inspect.getattr_static(cls, name, None)
    if getattr(getattr(cls, "__dataclass_params__", None), "frozen", False):
        raise Failure(dataclasses.FrozenInstanceError, f"cannot assign to field {name!r}")
    if isinstance(owner, tuple) or (isinstance(found, property) and found.fset is None):
        raise Failure(AttributeError, f"the attribute {name!r} cannot be set")
    is_plain = isinstance(owner, Instance | ModuleType | SimpleNamespace) or is_users(owner) or is_users(cls)
    is_managed = hasattr(type(found), "__set__") and not isinstance(found, property | MemberDescriptorType)
    if not is_plain or is_managed or isinstance(inspect.getattr_static(cls, "__setattr__"), FunctionType):
        remedy = "Keep the value in a plain object, a dataclass or a dict."
        raise Unsupported(f"Assigning an attribute of a {cls.__name__} cannot be compiled.", t.location, remedy)
    if isinstance(found, property):
        traced_call(found.fset, t, owner, value)
    else:
        _store(t, owner, name, value)


def _store(t: Tracer, owner: Value, name: str, value: Value) -> None:
    if isinstance(owner, Instance):
        assign_member(t, owner.attributes, name, value)
    else:
        assign_outside(t, vars(owner) if isinstance(owner, ModuleType) else owner, name, value)
