"""A combiner, applied to arrays of its states."""

from __future__ import annotations

import numpy as np

from sdflow.ir import Combiner
from sdflow.runtime.calling.arrays import HostArray
from sdflow.runtime.interpreter.memory import Memory, read, write

_ALL = (Ellipsis,)


def combine_into(combiner: Combiner, earlier: HostArray, later: HostArray) -> None:
    """`later = combine(earlier, later)`, as MPI asks of an operation."""
    with np.errstate(all="ignore"):
        write(later, _ALL, Memory({}, {}).combined(combiner.combine, read(earlier, _ALL), read(later.copy(), _ALL)))


def fill_with_identity(combiner: Combiner, states: HostArray) -> None:
    assert combiner.identity is not None
    write(states, _ALL, Memory({}, {}).value(combiner.identity))
