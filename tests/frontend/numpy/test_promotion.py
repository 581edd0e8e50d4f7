"""Types follow NumPy 2, also where a loop or a branch changes the type of a variable."""

import numpy as np

import sdflow
from tests.frontend.numpy.operands import Cases, assert_same_as_numpy, on_targets

case = Cases()


@case
def first_trip_wraps(octets, n):
    v = octets
    for _ in range(n):
        v = v * 200 + 0.5
    return v


@case
def first_trip_int(ints, n):
    v = ints[0]
    for _ in range(n):
        v = v // 2 / 3
    return v


@case
def branch_scalar_type(octets, x):
    v = octets[0] if x[0] > -99 else x[0]
    return v * 200 * 1.0


@case
def hash_of_python_ints(octets):
    h = 2166136261
    for c in octets:
        h = (h ^ int(c)) * 16777619 & 4294967295
    return h


@case
def bool_arith(mask):
    return (mask[0] + mask[2], int(mask[0]) + True, sum(mask), -int(mask[0]), ~bool(mask[0]))


@case
def total_of_narrow_ints(octets):
    t = 0
    for v in octets:
        t += v
    return t


@case
def total_of_singles(single):
    t = 0.0
    for v in single:
        t += v * 0.1
    return t


@case
def python_float_then_single(single, x):
    t = 0.1
    r = x * 0
    for i in range(7):
        r[i] = t
        t = single[i]
    return r


@case
def python_int_then_narrow(octets):
    t = 100
    r = np.zeros(7, int)
    for i in range(7):
        r[i] = t * 3
        t = octets[i]
    return r


@case
def int_then_float(x):
    k = 0
    for i in range(3):
        k = k / 2 + 1
    return k


@case
def update_of_one_int(ints):
    ints[0] += 0.5
    ints[1] /= 2


@case
def uint_mix(ints):
    u = ints.astype(np.uint64)
    return (u + ints, u[0] - 1, u >> 1)


@case
def shift_big(ints, grid):
    return (ints << 70, grid >> 40, 1 << abs(ints))


@case
def complex_singles(single, s):
    z = single * 1j + s
    return z / (z + 2), abs(z), z.sum(), np.outer(z, z) @ z, z.astype(np.complex128) * z[0]


@case
def brain_floats(brain, single):
    return (
        brain * brain,
        brain + single,
        brain.max(),
        brain.astype(np.float32).mean(),
        np.where(brain > 0.5, brain, -brain),
    )


@case
def scalars_in_and_out(n, s, point):
    return n + 1, s * n, np.float32(s) * n, point * 2, n > 2, np.int8(n) + np.uint8(n)


def test_a_result_whose_type_depends_on_data_has_that_of_its_path():
    def either(octets, x):
        v = octets if x[0] > 0 else x
        return v * 200

    octets, x = np.array([100, 7], np.uint8), np.ones(2)
    result = sdflow.program(either, target="interpreter")(octets, x)
    assert result.dtype == np.uint8
    assert (result == either(octets, x)).all()


@on_targets(case)
def test_has_numpys_types_and_values(function, target):
    assert_same_as_numpy(function, target)
