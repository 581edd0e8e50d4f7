"""The objects of pandas and xarray. Only their numbers are compiled, once the function takes them out as arrays."""

from __future__ import annotations

from dataclasses import dataclass
from functools import partial
from typing import Any, NoReturn

import numpy as np

from sdflow.errors import Unsupported
from sdflow.frontend.arrays.tracer import ArrayTracer
from sdflow.frontend.arrays.values import Array, Failure, Value, integer
from sdflow.frontend.arrays.views import selected
from sdflow.frontend.numpy.table import call_builtin
from sdflow.symbolic import expr


@dataclass(frozen=True, eq=False)
class Labelled:
    """`whole` holds all its numbers, if they have one type. `columns` are a DataFrame's, or a Dataset's variables."""

    t: ArrayTracer
    kind: type
    whole: Array | None
    columns: dict[Any, Array | None]

    @classmethod
    def of(cls, t: ArrayTracer, keys: tuple[Any, ...] | None, members: tuple[Value, ...]) -> Labelled:
        kind, whole, *parts = members
        if whole is not None:
            parts = [selected(whole, 1, expr(at)) for at in range(len(keys or ()))]
        return cls(t, kind, whole, dict(zip(keys or (), parts, strict=True)))

    def array(self) -> Array:
        """What `np.asarray` gives."""
        if self.whole is not None:
            return self.whole
        if not self.columns or any(x is None for x in self.columns.values()) or self.kind.__name__ == "Dataset":
            raise Unsupported(
                f"This {self.kind.__name__} is not one array of numbers.", self.t.location, "Pick a column."
            )
        stacked: Array = call_builtin(self.t, np.stack, [list(self.columns.values()), 1], {})
        return stacked

    def attribute(self, name: str) -> Value:
        if name == "values" or (name == "data" and self.kind.__module__.startswith("xarray")):
            return self.array()
        if name == "to_numpy":
            return partial(np.asarray, self.array())
        if name in ("shape", "ndim", "size"):
            return call_builtin(self.t, getattr(np, name), [self.array()], {})
        return self[name] if name in self.columns and not hasattr(self.kind, name) else self.refuse()

    def length(self) -> Value:
        return integer(self.array().shape[0]) if self.whole is not None else self[next(iter(self.columns))].length()

    def __getitem__(self, key: Value) -> Labelled:
        if not self.columns or not isinstance(key, str | int):
            self.refuse()
        if key not in self.columns:
            raise Failure(KeyError, repr(key))
        return Labelled(self.t, self.kind, self.columns[key], {})

    def refuse(self, *_: object) -> NoReturn:
        cause = f"A {self.kind.__name__} aligns its labels and skips missing values, which cannot be compiled."
        raise Unsupported(cause, self.t.location, "Take its numbers with np.asarray(x), and compute on those.")

    __add__ = __sub__ = __mul__ = __truediv__ = __floordiv__ = __mod__ = __pow__ = __matmul__ = __neg__ = refuse
    __radd__ = __rsub__ = __rmul__ = __rtruediv__ = __rpow__ = __and__ = __or__ = __invert__ = refuse
    __eq__ = __ne__ = __lt__ = __le__ = __gt__ = __ge__ = __bool__ = __iter__ = __contains__ = refuse
    __hash__ = object.__hash__
