"""Transformations between library nodes and the maps that compute them, and of reductions."""

from sdflow.transformations.reductions.batch_products import BatchProducts
from sdflow.transformations.reductions.block_positions import BlockArgReduction
from sdflow.transformations.reductions.expand import ExpandLibrary, ExpandReduce
from sdflow.transformations.reductions.lift import LiftReduce
from sdflow.transformations.reductions.lift_matmul import LiftMatMul
from sdflow.transformations.reductions.narrow import NarrowPositions
from sdflow.transformations.reductions.scan import ExpandScan
from sdflow.transformations.reductions.split import SplitReduction

__all__ = [
    "BatchProducts",
    "BlockArgReduction",
    "ExpandLibrary",
    "ExpandReduce",
    "ExpandScan",
    "LiftMatMul",
    "LiftReduce",
    "NarrowPositions",
    "SplitReduction",
]
