"""Central differences in float64, which derivatives are compared with."""

import copy

import numpy as np

import sdflow

STEP = 1e-6


def is_float(value):
    return isinstance(value, float | complex | np.ndarray | np.generic) and np.asarray(value).dtype.kind in "fc"


def random_like(rng, value):
    noise = rng.standard_normal(np.shape(value))
    return noise + 1j * rng.standard_normal(np.shape(value)) if np.iscomplexobj(value) else noise + 0.0


def flat(value):
    return [x for member in value for x in flat(member)] if isinstance(value, tuple | list) else [value]


def mapped(function, value):
    return tuple(mapped(function, member) for member in value) if isinstance(value, tuple | list) else function(value)


def inner(first, second):
    pairs = zip(flat(first), flat(second), strict=True)
    return sum(np.vdot(a, b).real for a, b in pairs if a is not None and b is not None)


def check_derivatives(function, *args, target="interpreter", seed=0, modes=("forward", "reverse")):
    """Both modes against the plain function, along one random direction."""
    rng, program, before = np.random.default_rng(seed), sdflow.program(function, target=target), copy.deepcopy(args)
    direction = tuple(random_like(rng, x) if is_float(x) else None for x in args)

    def moved(step):
        return function(
            *(copy.deepcopy(x) if d is None else x + step * d for x, d in zip(args, direction, strict=True))
        )

    value, ahead, behind = moved(0.0), flat(moved(STEP)), flat(moved(-STEP))
    expected = [(a - b) / (2 * STEP) if is_float(a) else None for a, b in zip(ahead, behind, strict=True)]
    scale = 1 + max((np.abs(x).max(initial=0) for x in (*expected, *ahead) if is_float(x)), default=0)
    if "forward" in modes:
        result, tangent = sdflow.jvp(program, args, direction)
        for got, wanted in zip(flat(result) + flat(tangent), flat(value) + expected, strict=True):
            if wanted is not None:
                np.testing.assert_allclose(got, wanted, rtol=0, atol=1e-6 * scale)
    if "reverse" in modes:
        cotangent = mapped(lambda x: random_like(rng, x) if is_float(x) else None, value)
        gradients = sdflow.vjp(program, *args)[1](cotangent)
        np.testing.assert_allclose(inner(gradients, direction), inner(cotangent, expected), rtol=0, atol=1e-5 * scale)
    np.testing.assert_equal(args, before)


def is_smooth(function, args):
    """Whether a call has double-precision results to compare, and no jump or kink close by."""
    rng = np.random.default_rng(0)
    direction = [random_like(rng, x) if is_float(x) else None for x in args]
    try:
        points = [
            [copy.deepcopy(x) if d is None else x + k * 10 * STEP * d for x, d in zip(args, direction, strict=True)]
            for k in (-1, 0, 1)
        ]
        values = [[np.asarray(x) for x in flat(function(*point)) if is_float(x)] for point in points]
        bends = [np.abs(a - 2 * b + c) < 1e-8 for a, b, c in zip(*values, strict=True)]
    except (ArithmeticError, IndexError, TypeError, ValueError):
        return False
    arrays = [*values[1], *(np.asarray(x) for x in args if is_float(x))]
    is_double = all(x.dtype.char in "dD" and np.isfinite(x).all() for x in arrays)
    return any(d is not None for d in direction) and bool(bends) and is_double and all(map(np.all, bends))
