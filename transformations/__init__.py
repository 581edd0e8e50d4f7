"""Rewrites of a graph that prove their own legality."""

from sdflow.transformations.base import Transformation, catalog
from sdflow.transformations.checks import together
from sdflow.transformations.data import (
    AccumulateLocally,
    Assume,
    CacheLocally,
    ChangeLayout,
    SetStorage,
    Specialize,
    UpdateToWcr,
)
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
from sdflow.transformations.reductions import ExpandLibrary, ExpandReduce, LiftReduce, SplitReduction
from sdflow.transformations.selecting import select, select_one

__all__ = [
    "AccumulateLocally",
    "Assume",
    "BoundMap",
    "CacheLocally",
    "ChangeLayout",
    "CollapseMaps",
    "ExpandLibrary",
    "ExpandReduce",
    "FissionMap",
    "FlattenMap",
    "GpuOffload",
    "InterchangeMaps",
    "LiftReduce",
    "MapToLoop",
    "PermuteMap",
    "Recipe",
    "ReorderMaps",
    "SeparateMap",
    "SetSchedule",
    "SetStorage",
    "Specialize",
    "SplitMap",
    "SplitReduction",
    "TileMap",
    "Transformation",
    "Unroll",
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
