"""Rewrites that save a sweep or a rounding by an algebraic identity."""

from sdflow.transformations.algebra.multiply_add import FuseMultiplyAdds, FuseSumsOfProducts
from sdflow.transformations.algebra.one_pass_moments import OnePassMoments
from sdflow.transformations.algebra.online_softmax import OnlineSoftmax
from sdflow.transformations.algebra.real_transform import TransformToReal

__all__ = ["FuseMultiplyAdds", "FuseSumsOfProducts", "OnePassMoments", "OnlineSoftmax", "TransformToReal"]
