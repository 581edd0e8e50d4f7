"""Rewrites that take matrix products, and the work around them, to tiles and on to the tensor cores."""

from sdflow.transformations.tiles.dependent import FuseDependentReductions
from sdflow.transformations.tiles.fuse_tiles import FuseTiles
from sdflow.transformations.tiles.layouts import InferLayouts
from sdflow.transformations.tiles.masks import SkipMaskedTiles
from sdflow.transformations.tiles.pipelining import PipelineCopies
from sdflow.transformations.tiles.products import StoreFactors, UseTileProducts
from sdflow.transformations.tiles.streaming import StreamAxis

__all__ = [
    "FuseDependentReductions",
    "FuseTiles",
    "InferLayouts",
    "PipelineCopies",
    "SkipMaskedTiles",
    "StoreFactors",
    "StreamAxis",
    "UseTileProducts",
]
