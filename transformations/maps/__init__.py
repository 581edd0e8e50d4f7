"""Transformations that cut, merge, reorder and schedule maps."""

from sdflow.transformations.maps.bound import BoundMap
from sdflow.transformations.maps.collapse import CollapseMaps
from sdflow.transformations.maps.direct_lowering import DirectLowering
from sdflow.transformations.maps.fission import FissionMap
from sdflow.transformations.maps.flatten import FlattenMap
from sdflow.transformations.maps.interchange import InterchangeMaps
from sdflow.transformations.maps.invert_scatter import InvertScatter
from sdflow.transformations.maps.peel_edges import PeelEdges
from sdflow.transformations.maps.permute import PermuteMap
from sdflow.transformations.maps.reorder import ReorderMaps
from sdflow.transformations.maps.separate import SeparateMap
from sdflow.transformations.maps.set_schedule import SetSchedule
from sdflow.transformations.maps.split import SplitMap
from sdflow.transformations.maps.tile import TileMap
from sdflow.transformations.maps.to_loop import MapToLoop
from sdflow.transformations.maps.unroll import Unroll
from sdflow.transformations.maps.unwrap import UnwrapMap
from sdflow.transformations.maps.vectorize import Vectorize

__all__ = [
    "BoundMap",
    "CollapseMaps",
    "DirectLowering",
    "FissionMap",
    "FlattenMap",
    "InterchangeMaps",
    "InvertScatter",
    "MapToLoop",
    "PeelEdges",
    "PermuteMap",
    "ReorderMaps",
    "SeparateMap",
    "SetSchedule",
    "SplitMap",
    "TileMap",
    "Unroll",
    "UnwrapMap",
    "Vectorize",
]
