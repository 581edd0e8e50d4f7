"""Validation: many small checks, in stages. A stage runs only if those before it, which it relies on, found nothing."""

from sdflow.analysis.validation.bounds import Guard, bounds_guards
from sdflow.analysis.validation.placement import nests_in, schedule_problems
from sdflow.analysis.validation.stages import problems, validate

__all__ = ["Guard", "bounds_guards", "nests_in", "problems", "schedule_problems", "validate"]
