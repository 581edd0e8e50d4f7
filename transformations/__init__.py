"""Rewrites of a graph that prove their own legality."""

from sdflow.transformations.base import Transformation, catalog

__all__ = ["Transformation", "catalog"]
