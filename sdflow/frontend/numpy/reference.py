"""The page of supported NumPy, made from the table."""

from __future__ import annotations

import sys
import textwrap
from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np

from sdflow.frontend.arrays.elementwise import DERIVED, is_supported
from sdflow.frontend.arrays.tracer import RUN_TIME_ERRORS
from sdflow.frontend.numpy import table
from sdflow.frontend.numpy.table import Entry
from sdflow.frontend.python.frames import REFUSED_SYNTAX
from sdflow.ir.operations import OPERATIONS

MARK = "<!-- The rest is generated: python -m sdflow.frontend.numpy.reference docs/numpy.md -->"

_SUBJECTS = {
    "Making arrays": ("creation",),
    "Shapes and views": ("shaping", "stacking", "arranging"),
    "Elementwise and numerical": ("ufuncs", "numerical"),
    "Reductions and statistics": ("reductions", "folding", "statistics"),
    "Sorting and counting": ("searching",),
    "Products and linear algebra": ("products", "linear"),
    "Fourier transforms": ("fourier",),
    "SciPy": ("scientific",),
    "Python and iterators": ("python", "iterating"),
    "math and cmath": ("scalars",),
}

DIFFERENCES = {
    "Rounding": (
        "Sums and products are reordered, multiplies and adds are fused, and intermediates may be wider. Halves"
        " accumulate in float32. The last bits can differ."
    ),
    "Warnings": "There are none, and `np.errstate` has no effect.",
    "Returned arrays": (
        "Results are row-major. An array that is an argument on only some paths is returned as a copy, and so is a part"
        " of `z.real`."
    ),
    "Types that depend on data": (
        "A result whose type depends on the path taken has the common type of all paths, as has `max(a, b)` of two"
        " types. So has a variable that a loop gives another type after its first trip."
    ),
    "Python ints": (
        "They have 64 bits. Products, powers, shifts and sums of two variables raise `OverflowError` beyond that;"
        " counters, running totals and updates in `sdflow.map` are not checked."
    ),
    "Python floats": (
        "They follow NumPy's: `1.0 / 0.0`, `math.sqrt(-1.0)` and `(-1.0) ** 0.5` give an infinity or a NaN, unless"
        " all operands are constants."
    ),
    "Floats as integers": "Converting a NaN, or a value out of range, gives an unspecified integer and does not raise.",
    "Unassigned variables": (
        "One that only some paths assign may have an unspecified value on the others, and no `UnboundLocalError`."
    ),
    "None": (
        "A value that is `None` on some paths can be tested with `is`. Using or returning it while it is `None`"
        " raises `ValueError`."
    ),
    "Sizes from data": (
        "One that turns out to be 1 is broadcast only if a mask gave it and the other size is an argument's;"
        " otherwise `ValueError` is raised. So it is for a slice whose step comes from data and is negative."
    ),
    "Errors": (
        "An error that the sizes alone decide is raised before anything runs. After one from data, the contents of"
        " written arguments are unspecified. A computed message is given as it is written in the source."
    ),
    "Overlapping assignment": (
        "The right side is always read in full first. NumPy itself does not do so for two vectors of different strides,"
        " as in `a[1] = a[:, 4]`."
    ),
    "Sorting": "Every sort is stable, whatever `kind` is. `np.partition` and `np.argpartition` sort fully.",
    "Powers of a matrix": "`np.linalg.matrix_power(a, 1)` is a copy of `a`, where NumPy gives `a` itself.",
    "Masked ufuncs": "`where=` without `out=` computes every element.",
    "Sharing decided by data": (
        "A write through a name that may stand for either of two arrays is refused if the choice cannot be"
        " followed, as when a helper returns one or the other. So is one through a reshaped result that NumPy may"
        " lay out by columns, or through a variable that holds `z.real`."
    ),
}


def page(old: str) -> str:
    """The old page with its generated part renewed."""
    errors = ", ".join(f"`{error.__name__}`" for error in RUN_TIME_ERRORS)
    refused = dict.fromkeys(REFUSED_SYNTAX.values())
    parts = [
        old.partition(MARK)[0] + MARK,
        _wrapped(f"A `raise` that depends on data takes {errors}."),
        _table("Refused", "Instead", refused),
        "## Differences",
        _table("Subject", "In sdflow", DIFFERENCES.items()),
        "## Functions",
        _wrapped(
            "Each is shown with the parameters that it takes. NumPy's others may be left at their defaults,"
            " and `out=` works wherever an array is computed. `x` stands for an array or a number."
        ),
        *_ufuncs(),
    ]
    entries = list(_entries())
    for heading, modules in _SUBJECTS.items():
        own = (text for text, entry in entries if entry.function.__module__.rpartition(".")[2] in modules)
        parts += [f"### {heading}", _listed(own)]
    return "\n\n".join(parts) + "\n"


def _ufuncs() -> Iterator[str]:
    names = {*DERIVED, *OPERATIONS}
    own = [name for name in names if isinstance(f := getattr(np, name, None), np.ufunc) and is_supported(f)]
    special = ("erf", "erfc", "expit", "gamma", "gammaln", "logit", "xlogy")
    yield "### Ufuncs"
    yield _listed([*(f"np.{name}" for name in own), *(f"scipy.special.{name}" for name in special if name in names)])
    yield _listed(_call(entry, skipped=1).replace(".__call__", "") for entry in table.UFUNC_METHODS.values())


def _entries() -> Iterator[tuple[str, Entry]]:
    for entry in (*table.FUNCTIONS.values(), *table.OPTIONAL.values()):
        if not entry.is_internal:
            yield _call(entry), entry
    yield from ((_call(entry, skipped=1), entry) for entry in table.METHODS.values())
    yield from ((entry.name, entry) for entry in (*table.ATTRIBUTES.values(), *table.SUBSCRIPTED.values()))


def _call(entry: Entry, skipped: int = 0) -> str:
    stars = {"VAR_POSITIONAL": "*", "VAR_KEYWORD": "**"}
    parameters = [stars.get(p.kind.name, "") + name for name, p in entry.signature.parameters.items()]
    return f"{entry.name}({', '.join(parameters[skipped:])})"


def _listed(names: Iterable[str]) -> str:
    unbreakable = (f"`{name}`".replace(" ", "\0") for name in sorted(set(names)))
    return _wrapped(", ".join(unbreakable)).replace("\0", " ")


def _wrapped(text: str) -> str:
    return textwrap.fill(text, 120, break_long_words=False, break_on_hyphens=False)


def _table(left: str, right: str, rows: Iterable[tuple[str, str]]) -> str:
    return "\n".join([f"| {left} | {right} |", "|---|---|", *(f"| {name} | {text} |" for name, text in rows)])


if __name__ == "__main__":
    file = Path(sys.argv[1])
    file.write_text(page(file.read_text()))
