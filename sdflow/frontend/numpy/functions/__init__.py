"""NumPy and Python's built-in functions, by subject. Importing a module enters its functions in the table."""

from sdflow.frontend.numpy.functions import creation, products, python, reductions, shaping, ufuncs

__all__ = ["creation", "products", "python", "reductions", "shaping", "ufuncs"]
