"""Automatic differentiation, from a graph to an ordinary graph."""

from sdflow.transformations.differentiation.differentiate import Differentiate

__all__ = ["Differentiate"]
