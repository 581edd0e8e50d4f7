"""DaCe's `.sdfg` files, read without DaCe: a translation, and the passes that make its result a valid graph."""

from sdflow.frontend.dace.checks import check_accesses
from sdflow.frontend.dace.interface import translate
from sdflow.frontend.dace.lifetimes import scope_temporaries
from sdflow.frontend.dace.operands import delay_operands
from sdflow.frontend.dace.schedules import infer_illegal_schedules, order_racing_maps

__all__ = [
    "check_accesses",
    "delay_operands",
    "infer_illegal_schedules",
    "order_racing_maps",
    "scope_temporaries",
    "translate",
]
