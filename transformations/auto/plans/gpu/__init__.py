"""The GPU planner.

Its thresholds were fitted on an H100, by timing each plan beside its `neighbours` as `sdflow.tune` does.
`python -m benchmarks.reductions` and `python -m benchmarks.sparse` show what a change to one of them does.
"""

from sdflow.transformations.auto.plans.gpu.columns import ColumnPlan
from sdflow.transformations.auto.plans.gpu.elements import ElementPlan
from sdflow.transformations.auto.plans.gpu.one_block import plan_one_block
from sdflow.transformations.auto.plans.gpu.planner import GpuPlan, plan_gpu, plan_space
from sdflow.transformations.auto.plans.gpu.products import fuse_products
from sdflow.transformations.auto.plans.gpu.rows import RowPlan
from sdflow.transformations.auto.plans.gpu.scans import expand_scans
from sdflow.transformations.auto.plans.gpu.sparse import balance
from sdflow.transformations.auto.plans.gpu.transposes import TransposePlan

__all__ = [
    "ColumnPlan",
    "ElementPlan",
    "GpuPlan",
    "RowPlan",
    "TransposePlan",
    "balance",
    "expand_scans",
    "fuse_products",
    "plan_gpu",
    "plan_one_block",
    "plan_space",
]
