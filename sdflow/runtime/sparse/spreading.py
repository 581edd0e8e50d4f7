"""A call with its sparse values spread into plain ones, so that it can take a shortcut.

Each sparse value leaves its `Kind` in its place. Its extents and arrays follow the positional arguments.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeAlias

from sdflow.runtime.sparse.kinds import Kind, Operand, is_sparse, reader

Arguments: TypeAlias = tuple[tuple[Any, ...], dict[str, Any]]


def has_sparse(args: Sequence[Any], kwargs: Mapping[str, Any]) -> bool:
    return any(map(is_sparse, (*args, *kwargs.values())))


def spread_out(args: Sequence[Any], kwargs: dict[str, Any]) -> Arguments:
    own, rest = list(args), list[Any]()
    for at, value in enumerate(args):
        if (read := reader(type(value))) and (parts := read(value)):
            own[at] = parts[0]
            rest += parts[1:]
    kwargs = kwargs.copy()
    for name, value in kwargs.items():
        if (read := reader(type(value))) and (parts := read(value)):
            kwargs[name] = parts[0]
            rest += parts[1:]
    return (*own, *rest), kwargs


def gathered(args: Sequence[Any], kwargs: Mapping[str, Any]) -> Arguments:
    """The call as it was made, with an `Operand` for each sparse value."""
    return _regrouped(args, kwargs, (*args, *kwargs.values()), Operand.of)


def numbered(args: Sequence[Any], kwargs: Mapping[str, Any]) -> Arguments:
    """The call as it was made, with each value's position in the spread call; a tuple of them for a sparse one."""
    return _regrouped(args, kwargs, range(len(args) + len(kwargs)), tuple)


def _regrouped(
    args: Sequence[Any], kwargs: Mapping[str, Any], items: Sequence[Any], group: Callable[[list[Any]], Any]
) -> Arguments:
    values = (*args, *kwargs.values())
    count = len(args) - sum(value.width for value in values if type(value) is Kind)
    rest = iter(items[count:])

    def item(at: int) -> Any:
        is_kind = type(values[at]) is Kind
        return group([items[at], *itertools.islice(rest, values[at].width)]) if is_kind else items[at]

    return tuple(map(item, range(count))), {name: item(len(args) + at) for at, name in enumerate(kwargs)}
