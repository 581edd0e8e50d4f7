"""NumPy and Python's built-in functions, by subject. Importing a module enters its functions in the table."""

from sdflow.frontend.numpy.functions import (
    arranging,
    creation,
    folding,
    fourier,
    iterating,
    linear,
    numerical,
    products,
    python,
    reductions,
    searching,
    shaping,
    statistics,
    ufuncs,
)

__all__ = [
    "arranging",
    "creation",
    "folding",
    "fourier",
    "iterating",
    "linear",
    "numerical",
    "products",
    "python",
    "reductions",
    "searching",
    "shaping",
    "statistics",
    "ufuncs",
]
