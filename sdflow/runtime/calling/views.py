"""Views of an array of any library, for the results that share memory with it."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

from sdflow.errors import Unsupported
from sdflow.runtime.calling.arrays import is_regular, is_row_major
from sdflow.runtime.calling.libraries import library_of_array


def view_of(base: Any, shape: Sequence[int], indices: Sequence[Sequence[int]], *, is_flat: bool, writable: bool) -> Any:
    """As the front end's `ViewMaker` says."""
    library = library_of_array(base)
    whole = library.view(base)
    if is_flat and not (is_regular(whole) or is_row_major(whole)):
        cause = "A reshaped view of an array that is strided, and misaligned or byte-swapped, cannot be returned."
        raise Unsupported(cause, remedy="Pass a copy.")
    units = (whole.dtype.itemsize,) if is_flat else whole.strides
    columns = zip(*indices, strict=True) if indices else [()] * (len(shape) + 1)
    offset, *strides = (sum(map(operator.mul, column, units)) for column in columns)
    shape = tuple(max(extent, 0) for extent in shape)
    view = library.part(base, whole, 0 if 0 in shape else offset, shape, tuple(strides))
    if not writable and isinstance(view, np.ndarray):
        view.flags.writeable = False
    return view
