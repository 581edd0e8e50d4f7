"""Rewrites that bring the work of several maps into one."""

from sdflow.transformations.fusion.factor_axis import FactorAxis
from sdflow.transformations.fusion.fuse_maps import FuseMaps
from sdflow.transformations.fusion.inline_producers import InlineProducers
from sdflow.transformations.fusion.interchange_reduction import InterchangeReduction
from sdflow.transformations.fusion.overlap_tiles import OverlapTiles
from sdflow.transformations.fusion.recompute_products import RecomputeProducts
from sdflow.transformations.fusion.sweep_mask import SweepMask

__all__ = [
    "FactorAxis",
    "FuseMaps",
    "InlineProducers",
    "InterchangeReduction",
    "OverlapTiles",
    "RecomputeProducts",
    "SweepMask",
]
