"""The CPU planner.

Its thresholds are rules of thumb. `sdflow.tune` times a plan beside its `candidates`, and `python -m benchmarks.cpu`
shows what a change to one of them does.
"""

from sdflow.transformations.auto.plans.cpu.choice import CpuPlan, choose
from sdflow.transformations.auto.plans.cpu.planner import apply_plan, plan_cpu, plan_space
from sdflow.transformations.auto.plans.cpu.products import fuse_products

__all__ = ["CpuPlan", "apply_plan", "choose", "fuse_products", "plan_cpu", "plan_space"]
