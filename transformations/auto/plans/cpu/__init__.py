"""The CPU planner."""

from sdflow.transformations.auto.plans.cpu.choice import CpuPlan, choose
from sdflow.transformations.auto.plans.cpu.planner import apply_plan, plan_cpu, plan_space

__all__ = ["CpuPlan", "apply_plan", "choose", "plan_cpu", "plan_space"]
