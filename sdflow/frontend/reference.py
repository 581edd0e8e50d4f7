"""The page of supported NumPy, made from the table."""

from __future__ import annotations

import sys
import textwrap
from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np

from sdflow.frontend.arrays.elementwise import DERIVED, SPECIAL, is_supported
from sdflow.frontend.arrays.tracer import RUN_TIME_ERRORS
from sdflow.frontend.numpy import functions, table  # noqa: F401 (the functions fill the table)
from sdflow.frontend.numpy.table import Entry
from sdflow.frontend.python.frames import REFUSED_SYNTAX
from sdflow.ir.operations import OPERATIONS

MARK = "<!-- The rest is generated: python -m sdflow.frontend.reference docs/numpy.md -->"

_SUBJECTS = {
    "Making arrays": ("creation",),
    "Shapes and views": ("shaping", "stacking", "arranging"),
    "Elementwise and numerical": ("ufuncs", "numerical"),
    "Reductions and statistics": ("reductions", "folding", "statistics"),
    "Sorting and counting": ("sorting", "searching", "counting"),
    "Products and linear algebra": ("products", "linear", "decompositions"),
    "Fourier transforms": ("fourier",),
    "SciPy": ("scientific", "filters", "signals"),
    "Python and iterators": ("python", "iterating"),
    "math and cmath": ("scalars",),
}

DIFFERENCES = {
    "Rounding": (
        "The last bits of sums, products and math routines can differ, and with them the sign of a zero. Halves"
        " accumulate in float32. [Rounding](rounding.md) has the rules."
    ),
    "Warnings": (
        'There are none. An error that `np.errstate` or the caller has set to "raise" does raise, unless it depends on'
        " the order of a sum, as an underflow of one term does."
    ),
    "Returned arrays": "An argument that a loop or a helper may have replaced is a copy, like a part of `z.real`.",
    "Memory order": (
        "Elementwise results, copies and `*_like` have their operands' order of axes, as in NumPy. Other results, and"
        " arrays that a loop rebinds, are row-major."
    ),
    "Types of numbers": (
        "A number that is Python's on one path and NumPy's on another computes as it does there. Once it is returned,"
        " or is an item of a list that a loop changes, it has its exact value in the type that holds both."
    ),
    "Errors": (
        "An error that needs no array's elements may come before earlier statements have run. After an error, the"
        " contents of written arrays are unspecified, and an error inside an array operation or a parallel loop leaves"
        " attributes as they were before the call. A computed message is given as it is written in the source."
    ),
    "Sorting": "`argsort` is stable, whatever `kind` is. A partition may order each side in another way.",
}

REFUSED_USES = {
    "A Python int of more than 64 bits, unless `%` or `&` reduces it at once (`OverflowError`)": "Use a float.",
    "A negative Python float to a fractional power, beside loops or arrays (`ValueError`)": "Write `complex(x) ** y`.",
    "An int to a power whose sign comes from data (`ValueError`)": "Make the base a float.",
    "A negative step of a slice that comes from data (`ValueError`)": "Write `x[::-1][::step]`.",
    "A write through a name that data makes one of two arrays or objects, where the paths cannot be kept apart;"
    " through a reshaped result that NumPy may lay out by columns; or through a variable that holds `z.real`": (
        "Write to a copy, or to one array throughout."
    ),
    "`finally`, and an `except` that would catch the error of a gather, a scatter or a parallel loop": (
        "Test first, or catch the error round the call."
    ),
    "A method that means something else in an argument's own library: torch's `std`, `var`, `transpose`, `repeat`,"
    " `flatten`, `view`, `size`, `nonzero`, `put`, `sort`, the pair that `max(1)` gives, and JAX's `sort`": (
        "Use NumPy's function."
    ),
}


def page(old: str) -> str:
    """The old page with its generated part renewed."""
    errors = ", ".join(f"`{error.__name__}`" for error in RUN_TIME_ERRORS)
    refused = [*dict.fromkeys(REFUSED_SYNTAX.values()), *REFUSED_USES.items()]
    parts = [
        old.partition(MARK)[0] + MARK,
        _wrapped(f"A call raises any class of error. In a graph from `to_graph`, a `raise` takes {errors}."),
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
    yield "### Ufuncs"
    yield _listed([*(f"np.{name}" for name in own), *(f"scipy.special.{name}" for name in SPECIAL)])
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
