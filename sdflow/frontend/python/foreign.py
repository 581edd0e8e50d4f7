"""Methods that mean something else in the library of an argument, such as torch's `x.std()`, are refused."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from sdflow.errors import Unsupported
from sdflow.frontend.arrays.tracer import ArrayTracer
from sdflow.frontend.arrays.values import Array, Data, Number, Value, is_number, leaves
from sdflow.ir import Load

Keywords = Mapping[str, Value]


@dataclass(frozen=True)
class Clash:
    """What a method does in the other library, and how to say either thing so that both read it alike."""

    meaning: str
    remedy: str
    applies: Callable[[Data, Sequence[Value], Keywords], bool] = lambda x, arguments, keywords: True


def _without(*names: str) -> Callable[[Data, Sequence[Value], Keywords], bool]:
    """A keyword that the other library lacks, or reads alike, settles what is meant."""
    return lambda x, arguments, keywords: keywords.keys().isdisjoint(names)


def _swaps_two_axes(x: Data, arguments: Sequence[Value], keywords: Keywords) -> bool:
    return len(arguments) == 2 and not (x.ndim == 2 and tuple(arguments) == (1, 0))


def _starts_with_a_number(x: Data, arguments: Sequence[Value], keywords: Keywords) -> bool:
    return any(is_number(first) or isinstance(first, tuple) for first in arguments[:1])


def _has_no_axes(x: Data, arguments: Sequence[Value], keywords: Keywords) -> bool:
    axis = arguments[0] if arguments else keywords.get("axis")
    return isinstance(axis, tuple) and not axis


def _has_other_array(x: Data, arguments: Sequence[Value], keywords: Keywords) -> bool:
    return any(isinstance(first, Array) for first in arguments[:1])


_SORT = Clash("leaves x as it is and returns the result", "Write np.sort(x), or x[...] = np.sort(x).")
_TORCH = {
    **{
        name: Clash(
            "divides by n - 1",
            f"Write x.{name}(correction=1) for that, or np.{name}(x) to divide by n.",
            _without("correction", "ddof"),
        )
        for name in ("std", "var")
    },
    **{
        name: Clash("compares with that array", f"Write np.{name}imum(x, y).", _has_other_array)
        for name in ("max", "min")
    },
    **dict.fromkeys(("sum", "mean"), Clash("takes () for all axes", "Leave out the axis.", _has_no_axes)),
    "transpose": Clash("swaps two axes", "Write np.swapaxes(x, i, j) or np.transpose(x, axes).", _swaps_two_axes),
    "repeat": Clash("repeats the whole array", "Write np.tile(x, n) or np.repeat(x, n).", _without("axis")),
    "flatten": Clash("flattens from that axis on", "Write x.reshape(...).", _starts_with_a_number),
    "view": Clash("changes the shape", "Write x.reshape(...).", _starts_with_a_number),
    "nonzero": Clash("gives one matrix", "Write np.argwhere(x) for that, or np.nonzero(x) for a tuple."),
    "put": Clash("leaves x as it is and returns the result", "Write np.put(x, indices, values)."),
    "size": Clash("is a method that gives the shape", "Write x.shape, or np.size(x) for the number of elements."),
    "sort": _SORT,
}
_NOT_IN_TORCH = ("astype", "copy", "fill")
"""A function that calls one of these on a tensor cannot run in torch, so the rest of it is NumPy's."""

CLASHES = {"torch": _TORCH, "JAX": {"sort": _SORT}}
"""By library. CuPy's, PyCUDA's and Numba's methods are NumPy's."""


class Foreign:
    """The arguments of one trace that have such methods.

    libraries  that of each such argument
    depth      how many calls of NumPy's functions are being traced; inside them all arrays are NumPy's
    """

    def __init__(self, t: ArrayTracer, libraries: dict[str, str]) -> None:
        self._t, self.libraries = t, libraries
        self.depth, self.has_used_numpy = 0, False
        self._dropped: set[str] = set()
        self._pairs: dict[str, tuple[Unsupported, bool]] = {}

    def _libraries_of(self, x: Value) -> list[str]:
        """Those whose array `x` may be in the plain function. A computed array may be of any argument's."""
        if not self.libraries or self.depth or not isinstance(x, Array | Number) or getattr(x, "is_ndarray", False):
            return []
        names = [load.tensor for load in x.tree.loads] if type(x) in (Array, Number) else []
        are_arguments = names and all(self._t.aliases.born[name] == 0 for name in names)
        found = {library for name, library in self.libraries.items() if name in names or not are_arguments}
        return sorted(found - self._dropped)

    def _is_surely_foreign(self, x: Value) -> bool:
        """Whether there has been no way yet to come by one of NumPy's arrays."""
        given = [name for name, tensor in self._t.tensors.items() if tensor.shape and not self._t.aliases.born[name]]
        return isinstance(x, Array) and not self.has_used_numpy and self.libraries.keys() >= set(given)

    def check(self, name: str, x: Value, arguments: Sequence[Value], keywords: Keywords) -> None:
        if name in _NOT_IN_TORCH and "torch" in self._libraries_of(x) and self._is_surely_foreign(x):
            self._dropped.add("torch")
        for library in self._libraries_of(x):
            clash = CLASHES[library].get(name)
            if clash and clash.applies(x, arguments, keywords):
                cause = f"x.{name} is ambiguous, since an argument comes from {library}, where it {clash.meaning}."
                raise Unsupported(cause, self._t.location, clash.remedy)

    def check_comparison(self, left: Value, right: Value) -> None:
        """A tensor's dtype is NumPy's here, and so would differ from all of torch's."""
        if "torch" in self.libraries.values() and (isinstance(left, np.dtype) or isinstance(right, np.dtype)):
            for theirs in (x for x in leaves((left, right)) if type(x).__module__ == "torch"):
                remedy = f"Write np.asarray(x).dtype == {str(theirs).replace('torch.', 'np.')}."
                raise Unsupported(
                    f"A dtype is NumPy's in a program, so it is never {theirs}.", self._t.location, remedy
                )

    def note_result(self, name: str, x: Value, arguments: Sequence[Value], keywords: Keywords, result: Value) -> None:
        """In torch, `x.max(1)` is a pair of values and indices, so taking it apart is ambiguous. Arithmetic is not.

        Nor is returning it if the axis has NumPy's keyword, since the caller then gets an array and sees that.
        """
        has_axis = (arguments[0] if arguments else keywords.get("axis")) is not None
        if name in ("max", "min") and has_axis and "torch" in self._libraries_of(x):
            refusal = Unsupported(
                f"x.{name}(axis) is ambiguous, since an argument comes from torch, where it gives values and indices.",
                self._t.location,
                f"Write np.{name}(x, axis), and np.arg{name}(x, axis) for the indices.",
            )
            self._pairs |= dict.fromkeys((load.tensor for load in result.tree.loads), (refusal, not arguments))

    def refuse_pair(self, value: Value, *, is_returned: bool = False) -> None:
        """Call this before a value is used in a way that a tuple allows too."""
        tree = value.tree if self._pairs and type(value) in (Array, Number) else None
        if isinstance(tree, Load) and tree.tensor in self._pairs:
            refusal, may_be_returned = self._pairs[tree.tensor]
            if not (is_returned and may_be_returned):
                raise refusal
