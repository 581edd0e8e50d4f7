"""The GPU planner."""

from sdflow.transformations.plans.gpu.columns import ColumnPlan
from sdflow.transformations.plans.gpu.elements import ElementPlan
from sdflow.transformations.plans.gpu.one_block import plan_one_block
from sdflow.transformations.plans.gpu.planner import GpuPlan, plan_gpu, plan_space
from sdflow.transformations.plans.gpu.rows import RowPlan
from sdflow.transformations.plans.gpu.scans import expand_scans
from sdflow.transformations.plans.gpu.sparse import balance
from sdflow.transformations.plans.gpu.transposes import TransposePlan

__all__ = [
    "ColumnPlan",
    "ElementPlan",
    "GpuPlan",
    "RowPlan",
    "TransposePlan",
    "balance",
    "expand_scans",
    "plan_gpu",
    "plan_one_block",
    "plan_space",
]
