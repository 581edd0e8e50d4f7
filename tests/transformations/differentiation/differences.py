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


def as_vector(value):
    """All the floats in a value."""
    return np.concatenate([np.ravel(x) for x in flat(value) if is_float(x)] or [[]])


def check_derivatives(function, *args, target="interpreter", seed=0):
    """Forward mode against the plain function along one random direction, and reverse mode against forward mode."""
    rng, program, before = np.random.default_rng(seed), sdflow.program(function, target=target), copy.deepcopy(args)
    direction = tuple(random_like(rng, x) if is_float(x) else None for x in args)
    value, ahead, behind = (as_vector(function(*moved(args, direction, step))) for step in (0, STEP, -STEP))
    expected = (ahead - behind) / (2 * STEP)
    scale = 1 + np.abs([value, expected]).max(initial=0)
    result, tangent = sdflow.jvp(program, args, direction)
    np.testing.assert_allclose([as_vector(result), as_vector(tangent)], [value, expected], rtol=0, atol=1e-6 * scale)
    cotangent = mapped(lambda x: random_like(rng, x) if is_float(x) else None, result)
    pairs = zip(sdflow.vjp(program, *args)[1](cotangent), direction, strict=True)
    backwards = sum(np.vdot(gradient, along).real for gradient, along in pairs if along is not None)
    np.testing.assert_allclose(backwards, np.vdot(as_vector(cotangent), as_vector(tangent)).real, 0, 1e-10 * scale)
    np.testing.assert_equal(args, before)


def moved(args, direction, step):
    return [copy.deepcopy(x) if along is None else x + step * along for x, along in zip(args, direction, strict=True)]


def is_smooth(function, args):
    """Whether a call has double-precision results to compare, and no jump or kink close by."""
    rng = np.random.default_rng(0)
    direction = [random_like(rng, x) if is_float(x) else None for x in args]
    try:
        behind, here, ahead = (function(*moved(args, direction, k * 10 * STEP)) for k in (-1, 0, 1))
        bend = np.abs(as_vector(behind) - 2 * as_vector(here) + as_vector(ahead))
    except (ArithmeticError, IndexError, TypeError, ValueError):
        return False
    arrays = [np.asarray(x) for x in flat((here, args)) if isinstance(x, float | complex | np.ndarray | np.generic)]
    is_double = (
        all(x.dtype.char in "dD" or x.dtype.kind in "biu" for x in arrays) and np.isfinite(as_vector(args)).all()
    )
    return any(x is not None for x in direction) and bend.size > 0 and is_double and (bend < 1e-8).all()
