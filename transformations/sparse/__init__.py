"""Transformations of maps over stored entries."""

from sdflow.transformations.sparse.chunk_segments import ChunkSegments
from sdflow.transformations.sparse.fuse_segments import FuseSegments
from sdflow.transformations.sparse.precompute import Precompute

__all__ = ["ChunkSegments", "FuseSegments", "Precompute"]
