"""Which sums are so long that their rounding error must be kept from growing with their length.

Such a sum takes its terms in blocks, and passes each block's total to a compensated sum.
"""

from __future__ import annotations

import math
from collections.abc import Container, Sequence

from sdflow.analysis import facts_at, on_gpu
from sdflow.ir import Assign, Axis, Loop, Map, Nest, StateGraph, node_of
from sdflow.ir.dtypes import fields_of, real_part
from sdflow.lowering.directives import directives_at

_TERMS_ON_CPU = {2: 64, 4: 64, 8: 512}
"""By the bytes of the floats."""
_TERMS_ON_GPU = 2048
"""More than on a CPU, since a second accumulator costs a GPU thread its scarce registers."""


def plain_terms(update: Assign) -> int | None:
    """How many terms one accumulator may take. None if any number, as for a maximum or a sum of integers."""
    node, combiner = node_of(update), update.target.wcr
    if combiner is None or combiner.builtin not in ("add", "moments", "online_softmax") or combiner.dtype.kind in "biu":
        return None
    if on_gpu(node):
        return directives_at(node).block_terms or _TERMS_ON_GPU if combiner.dtype.char in "fd" else None
    first_member = (fields_of(combiner.dtype) or [combiner.dtype])[0]
    return directives_at(node).block_terms or _TERMS_ON_CPU[real_part(first_member).itemsize]


def most_terms(path: Sequence[Nest], apart: Container[Axis | None]) -> float:
    """A bound on the terms that one accumulator takes in nested scopes. Along the axes `apart`, each has its own."""
    terms = 1.0
    for scope in path:
        is_open_ended = isinstance(scope, Loop) and scope.axis is None
        if is_open_ended or not all(body.structured for body in scope.all(StateGraph)):
            return math.inf
        axes = scope.params if isinstance(scope, Map) else [scope.axis] if isinstance(scope, Loop) else []
        for axis in axes:
            trips = 1 if axis is None or axis in apart else facts_at(scope).bounds(axis.length)[1]
            terms *= math.inf if trips is None else max(trips, 1)
    return terms
