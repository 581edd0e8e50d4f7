"""Rewrites of a graph that prove their own legality."""

from sdflow.transformations.algebra import OnePassMoments, OnlineSoftmax
from sdflow.transformations.base import Transformation, catalog
from sdflow.transformations.checks import together
from sdflow.transformations.cleanup import (
    OpenScope,
    PropagateScalars,
    RemoveCommonSubexpressions,
    RemoveDeadCode,
    RemoveRedundantCopy,
    ReuseTemporaries,
    ShrinkTemporaries,
)
from sdflow.transformations.control import (
    CountLoop,
    FuseStates,
    HoistInvariant,
    LoopToMap,
    PeelLoop,
    RaiseControlFlow,
    UnrollLoop,
)
from sdflow.transformations.data import (
    AccumulateLocally,
    Assume,
    CacheLocally,
    ChangeLayout,
    SetStorage,
    Specialize,
    UpdateToWcr,
)
from sdflow.transformations.fusion import FuseMaps, InlineProducers, InterchangeReduction, OverlapTiles
from sdflow.transformations.maps import (
    BoundMap,
    CollapseMaps,
    FissionMap,
    FlattenMap,
    InterchangeMaps,
    MapToLoop,
    PermuteMap,
    ReorderMaps,
    SeparateMap,
    SetSchedule,
    SplitMap,
    TileMap,
    Unroll,
    Vectorize,
)
from sdflow.transformations.offload import GpuOffload
from sdflow.transformations.pipeline import fill_defaults, optimize
from sdflow.transformations.recipe import Recipe, undo
from sdflow.transformations.reductions import ExpandLibrary, ExpandReduce, LiftReduce, NarrowPositions, SplitReduction
from sdflow.transformations.selecting import select, select_one

__all__ = [
    "AccumulateLocally",
    "Assume",
    "BoundMap",
    "CacheLocally",
    "ChangeLayout",
    "CollapseMaps",
    "CountLoop",
    "ExpandLibrary",
    "ExpandReduce",
    "FissionMap",
    "FlattenMap",
    "FuseMaps",
    "FuseStates",
    "GpuOffload",
    "HoistInvariant",
    "InlineProducers",
    "InterchangeMaps",
    "InterchangeReduction",
    "LiftReduce",
    "LoopToMap",
    "MapToLoop",
    "NarrowPositions",
    "OnePassMoments",
    "OnlineSoftmax",
    "OpenScope",
    "OverlapTiles",
    "PeelLoop",
    "PermuteMap",
    "PropagateScalars",
    "RaiseControlFlow",
    "Recipe",
    "RemoveCommonSubexpressions",
    "RemoveDeadCode",
    "RemoveRedundantCopy",
    "ReorderMaps",
    "ReuseTemporaries",
    "SeparateMap",
    "SetSchedule",
    "SetStorage",
    "ShrinkTemporaries",
    "Specialize",
    "SplitMap",
    "SplitReduction",
    "TileMap",
    "Transformation",
    "Unroll",
    "UnrollLoop",
    "UpdateToWcr",
    "Vectorize",
    "catalog",
    "fill_defaults",
    "optimize",
    "select",
    "select_one",
    "together",
    "undo",
]
