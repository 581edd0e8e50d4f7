"""Transformations that say where data is kept, and what may be assumed of it."""

from sdflow.transformations.data.accumulate import AccumulateLocally
from sdflow.transformations.data.assume import Assume, Specialize
from sdflow.transformations.data.cache import CacheLocally
from sdflow.transformations.data.copy_in_layout import CopyInLayout
from sdflow.transformations.data.keep_values import KeepValues
from sdflow.transformations.data.layout import ChangeLayout
from sdflow.transformations.data.promote import PromoteElements
from sdflow.transformations.data.storage import SetStorage
from sdflow.transformations.data.update_to_wcr import UpdateToWcr

__all__ = [
    "AccumulateLocally",
    "Assume",
    "CacheLocally",
    "ChangeLayout",
    "CopyInLayout",
    "KeepValues",
    "PromoteElements",
    "SetStorage",
    "Specialize",
    "UpdateToWcr",
]
