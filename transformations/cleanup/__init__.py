"""Rewrites that remove what a graph does not need."""

from sdflow.transformations.cleanup.common_subexpressions import RemoveCommonSubexpressions
from sdflow.transformations.cleanup.copy_to_swap import CopyToSwap
from sdflow.transformations.cleanup.dead_code import RemoveDeadCode
from sdflow.transformations.cleanup.fold_updates import FoldUpdates
from sdflow.transformations.cleanup.move_temporary import MoveTemporary
from sdflow.transformations.cleanup.open_scope import OpenScope
from sdflow.transformations.cleanup.propagate_scalars import PropagateScalars
from sdflow.transformations.cleanup.redundant_copies import RemoveRedundantCopy
from sdflow.transformations.cleanup.reuse_temporaries import ReuseTemporaries
from sdflow.transformations.cleanup.shrink_temporaries import ShrinkTemporaries
from sdflow.transformations.cleanup.unbind_symbols import UnbindSymbols

__all__ = [
    "CopyToSwap",
    "FoldUpdates",
    "MoveTemporary",
    "OpenScope",
    "PropagateScalars",
    "RemoveCommonSubexpressions",
    "RemoveDeadCode",
    "RemoveRedundantCopy",
    "ReuseTemporaries",
    "ShrinkTemporaries",
    "UnbindSymbols",
]
