"""Rewrites that save a sweep over the data by an algebraic identity."""

from sdflow.transformations.algebra.one_pass_moments import OnePassMoments
from sdflow.transformations.algebra.online_softmax import OnlineSoftmax

__all__ = ["OnePassMoments", "OnlineSoftmax"]
