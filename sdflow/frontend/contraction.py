"""The order in which to multiply the factors of a contraction, for einsum and for index notation."""

from __future__ import annotations

import sys
from collections.abc import Mapping, Sequence
from string import ascii_letters

import numpy as np

_MOST_FACTORS_SEARCHED = 6


def pairs_in_order(
    factors: Sequence[Sequence[str]], kept: Sequence[str], sizes: Mapping[str, int]
) -> list[tuple[int, ...]]:
    """The cheapest order, as NumPy's einsum_path gives it: each pair's product goes to the end of the list."""
    in_turn: list[tuple[int, ...]] = [(0, 1)] * (len(factors) - 1)
    letters = dict(zip(sizes, ascii_letters, strict=False))
    if len(letters) < len(sizes):
        return in_turn
    *inputs, output = ("".join(letters[label] for label in labels) for labels in (*factors, kept))
    # NumPy wants arrays, and even one without memory has fewer than 2**63 elements.
    most = {label: 2 ** (62 // max(len(own) for own in (*factors, [label]) if label in own)) for label in sizes}
    fits = all(np.prod([sizes[label] for label in labels], dtype=float) < 2**62 for labels in factors)
    extents = {label: size if fits else min(size, most[label]) for label, size in sizes.items()}
    shapes = [np.broadcast_to(np.int8(0), [extents[label] for label in labels]) for labels in factors]
    search = "optimal" if len(factors) <= _MOST_FACTORS_SEARCHED else "greedy"
    path = np.einsum_path(f"{','.join(inputs)}->{output}", *shapes, optimize=(search, sys.maxsize))[0][1:]
    return path if all(len(step) == 2 for step in path) else in_turn
