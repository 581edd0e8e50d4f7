"""Everyday scientific programs, one module a field. Nothing but the decorator is particular to sdflow.

python -m benchmarks.programs     times them beside NumPy, Numba and CuPy
"""

from samples.programs import dynamic_programming, fluids, linear_algebra, networks, particles, signals, stencils

FIELDS = stencils, fluids, linear_algebra, particles, dynamic_programming, networks, signals
SAMPLES = {sample.name: sample for field in FIELDS for sample in field.SAMPLES}
