"""Transformations of maps over stored entries."""

from sdflow.transformations.sparse.fuse_segments import FuseSegments
from sdflow.transformations.sparse.precompute import Precompute

__all__ = ["FuseSegments", "Precompute"]
