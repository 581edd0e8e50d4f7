"""Sending a function with its source to a process that cannot import it, for callers that use cloudpickle."""

from __future__ import annotations

import functools
import io
import linecache
import marshal
import pickle
from collections.abc import Callable
from types import CodeType
from typing import Any

import cloudpickle


class _Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    """cloudpickle drops the name of a function's file, and knows nothing of its text."""

    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, CodeType):
            return _code, (marshal.dumps(value), linecache.getlines(value.co_filename))
        return super().reducer_override(value)


def shipped(make: Callable[..., Any], *arguments: Any) -> tuple[Any, ...]:
    """What `__reduce__` returns for `make(*arguments)`."""
    data = io.BytesIO()
    _Pickler(data).dump((make, arguments))
    return _arrived, (data.getvalue(),)


@functools.lru_cache(maxsize=64)
def _arrived(data: bytes) -> Any:
    """Each of Dask's tasks brings its program again, and finds it traced and loaded."""
    make, arguments = pickle.loads(data)
    return make(*arguments)


def _code(data: bytes, lines: list[str]) -> CodeType:
    code: CodeType = marshal.loads(data)
    if lines and linecache.getlines(code.co_filename) != lines:
        linecache.cache[code.co_filename] = sum(map(len, lines)), None, lines, code.co_filename
    return code
