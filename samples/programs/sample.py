"""A program together with inputs to try it on."""

from collections.abc import Callable
from dataclasses import dataclass

import sdflow


@dataclass(frozen=True)
class Sample:
    """`inputs(rng, n)` makes arguments of size `n`: `small` to check the program, and `large` to time it."""

    program: sdflow.Program
    inputs: Callable
    small: int
    large: int

    @property
    def name(self):
        return self.program.__name__

    @property
    def function(self):
        """The program without its decorator."""
        return self.program.__wrapped__


class Vectorised(Sample):
    """Written with whole arrays, as one does to be fast in NumPy."""


class Loops(Sample):
    """Written element by element or row by row, as one does for Numba."""
