"""C++ tasklets keep C's meaning. The expected values are written in Python."""

import math

import numpy as np
import pytest

import sdflow
from tests.frontend.dace.documents import loaded, mapped, sdfg

A = np.array([2.5, -7.0, 0.1, -3.5, 7.0])
f32 = np.float32


@pytest.mark.parametrize(
    ("code", "function"),
    [
        ("y = (int)x / 2;", lambda x, i: math.trunc(math.trunc(x) / 2)),
        ("int k = x; k %= 3; y = k; // a comment", lambda x, i: math.fmod(math.trunc(x), 3)),
        ("y = (i - 3) / 2 + (i - 3) % 2;", lambda x, i: math.trunc((i - 3) / 2) + math.fmod(i - 3, 2)),
        (
            "y = std::round(x) + fabs(x) + pow(2, -1);",
            lambda x, i: math.trunc(x + math.copysign(0.5, x)) + abs(x) + 0.5,
        ),
        ("float f = x; y = f * 0.1;", lambda x, i: float(f32(x)) * 0.1),
        ("const auto f = static_cast<float>(x); y = f * 0.1f * i;", lambda x, i: f32(x) * f32(0.1) * f32(i)),
        ("y = sqrtf(x * x + 1) + dace::float64(i);", lambda x, i: float(np.sqrt(f32(x * x + 1))) + i),
        ("y = (unsigned)i - 2u > 5 ? 010 : 0x10;", lambda x, i: 8 if i < 2 else 16),
        (
            "double t = 1; if (x > 0 && !(i == 2)) { double t = 5; x *= t; } y = x + t;",
            lambda x, i: x * (5 if i in (0, 4) else 1) + 1,
        ),
        ("y = 0; for (int k = 0; k < i; ++k) { if (k == 3) break; y += x; }", lambda x, i: sum([x] * min(i, 3))),
        ("y = (int)x >> 1u;", lambda x, i: math.trunc(x) >> 1),
    ],
)
def test_a_tasklet_means_what_it_does_in_c(code, function, tmp_path):
    b = np.zeros(len(A))
    sdflow.compile(loaded(sdfg(mapped(code, language="CPP")), tmp_path), "interpreter")(a=A, b=b)
    assert b.tolist() == [function(x, i) for i, x in enumerate(A.tolist())]


@pytest.mark.parametrize(
    "code",
    [
        'printf("%f", x);',
        "y = system(0);",
        "double* p = &x; y = *p;",
        "} void f() { y = 1;",
        "#include <x>",
        "y = x++;",
    ],
)
def test_other_code_is_refused(code, tmp_path):
    with pytest.raises(sdflow.Unsupported, match=r"nodes\[2\].* C\+\+ code"):
        loaded(sdfg(mapped(code, language="CPP")), tmp_path)
