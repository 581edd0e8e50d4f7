"""Rewrites of loops, branches and states."""

from sdflow.transformations.control.branch_to_select import BranchToSelect
from sdflow.transformations.control.count_loop import CountLoop
from sdflow.transformations.control.fuse_states import FuseStates
from sdflow.transformations.control.hoist_invariant import HoistInvariant
from sdflow.transformations.control.loop_to_map import LoopToMap
from sdflow.transformations.control.peel_loop import PeelLoop
from sdflow.transformations.control.raise_control_flow import RaiseControlFlow
from sdflow.transformations.control.raise_loop import RaiseLoop
from sdflow.transformations.control.sink_loop import SinkLoop
from sdflow.transformations.control.skew_loops import SkewLoops
from sdflow.transformations.control.unroll_loop import UnrollLoop
from sdflow.transformations.control.unroll_swaps import UnrollSwaps

__all__ = [
    "BranchToSelect",
    "CountLoop",
    "FuseStates",
    "HoistInvariant",
    "LoopToMap",
    "PeelLoop",
    "RaiseControlFlow",
    "RaiseLoop",
    "SinkLoop",
    "SkewLoops",
    "UnrollLoop",
    "UnrollSwaps",
]
