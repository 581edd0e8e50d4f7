"""Rewrites that bring the work of several maps into one."""

from sdflow.transformations.fusion.fuse_maps import FuseMaps
from sdflow.transformations.fusion.inline_producers import InlineProducers
from sdflow.transformations.fusion.interchange_reduction import InterchangeReduction

__all__ = ["FuseMaps", "InlineProducers", "InterchangeReduction"]
