"""From a program on whole arrays to one MPI rank's share of it."""

from sdflow.transformations.distribution.distribute import Distribute

__all__ = ["Distribute"]
