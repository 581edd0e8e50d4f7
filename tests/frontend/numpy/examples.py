"""How to make an argument for each parameter of the function table.

A parameter is known by its name, so a new entry with NumPy's usual names needs nothing here. Any other that is
required gets an array, and a flag is turned round.
"""

import operator
from dataclasses import dataclass

import numpy as np

import sdflow
from sdflow.ir.dtypes import NAMES, dtype_named, kind_of

DTYPES = [dtype_named(name) for name in NAMES]
FLAVOURS = ("plain", "special", "limits", "empty")


@dataclass
class Draw:
    """The random choices of one call. `shape` is that of its first array.

    The choice numbered `mistake`, among those that can be wrong, is.
    """

    rng: np.random.Generator
    dtype: np.dtype
    flavour: str
    mistake: int | None = None
    chances: int = 0
    shape: tuple = ()

    def pick(self, *choices, wrong=()):
        self.chances += bool(wrong)
        choices = wrong if wrong and self.chances == self.mistake else choices
        return choices[int(self.rng.random() * len(choices))]

    def array(self, shape=None, dtype=None, flavour=None):
        shape, dtype = self.shape if shape is None else shape, np.dtype(dtype or self.dtype)
        flavour, kind = flavour or self.flavour, kind_of(dtype)
        if kind == "c":
            values = np.empty(shape, dtype)
            values.real, values.imag = (self.array(shape, values.real.dtype, one) for one in (flavour, "plain"))
            return values
        if kind == "f":
            values = np.array(self.rng.uniform(-3, 3, shape)).astype(dtype)
        else:
            values = np.array(self.rng.integers(-9 * (kind == "i"), 2 if kind == "b" else 10, shape)).astype(dtype)
        awkward = self.rng.permutation(np.array(_awkward(dtype, flavour), dtype))[: max(values.size // 2, 1)]
        places = self.rng.permutation(values.size)[: len(awkward)]
        values.flat[places] = awkward[: len(places)]
        return values

    def other(self, shape=None):
        """An array that often has another dtype."""
        return self.array(shape, self.pick(self.dtype, self.pick(*DTYPES)))

    def plain(self, shape=None, dtype=None):
        return self.array(shape, dtype, "plain")

    def number(self, dtype=None):
        """One of Python's, or of NumPy's."""
        value = self.array((), dtype)[()]
        return self.pick(value, value.item()) if value.dtype != np.uint64 else value

    def operand(self):
        """Something that broadcasts with the first array."""
        shapes = self.pick(self.shape, self.shape, self.shape[-1:], None, wrong=[(7,)])
        return self.number(self.pick(self.dtype, np.int64, np.float64)) if shapes is None else self.other(shapes)

    def mask(self, shape=None):
        return self.array(shape, bool)

    def indices(self, limit, shape=(4,), beyond=0):
        beyond = self.pick(beyond, wrong=[3])
        dtype = self.dtype if self.dtype.kind in "iu" else np.dtype(np.intp)
        return np.array(self.rng.integers(-beyond * (dtype.kind == "i"), max(limit, 1) + beyond, shape)).astype(dtype)

    def axis(self):
        return self.pick(*range(-self.ndim, self.ndim) or [0], wrong=[self.ndim, -self.ndim - 1])

    def axes(self):
        return self.pick(self.axis(), self.axis(), None, (0, -1), (self.axis(),))

    def square(self):
        """Well conditioned, and positive definite."""
        self.shape = (*self.shape[:-1], self.shape[-2])
        lower = np.tril(self.plain(), -1)
        return (lower + lower.conj().mT + np.eye(self.shape[-1]) * 30).astype(self.dtype)

    @property
    def ndim(self):
        return len(self.shape)

    @property
    def size(self):
        return int(np.prod(self.shape))


def _awkward(dtype, flavour):
    if flavour in ("plain", "empty") or dtype.kind == "b":
        return []
    if dtype.kind in "iu":
        limits = np.iinfo(dtype)
        return [limits.min, limits.max, limits.max - 1] if flavour == "limits" else [0, 0, 1, limits.max // 2 + 1]
    if flavour == "special":
        return [np.nan, np.inf, -np.inf, -0.0, 0.0, 1.0]
    limits = np.finfo(dtype if dtype.kind == "f" else np.float16)
    return [limits.max, limits.smallest_subnormal, -0.0, -1.0, 0.5]


def one_of(*choices, wrong=()):
    return lambda d: d.pick(*choices, wrong=wrong)


def _shaped(*shapes, make=Draw.other):
    """Each shape is a tuple, or a function of the first array's."""
    return lambda d: make(d, shape(d.shape) if callable(shape := d.pick(*shapes)) else shape)


def _several(d):
    return [d.array(), d.other(), d.other(d.pick(d.shape, wrong=[(7,)]))][: d.pick(1, 2, 3)]


def _edges(d):
    return np.unique(d.plain((5,), d.pick(np.float64, np.int8, d.dtype)).real)


def _double(x):
    return x * 2


def _nothing(d):
    return []


_DTYPE = one_of(float, int, np.float32, np.float64, np.int8, np.uint16, complex, bool, np.float16)
_COUNT = one_of(0, 1, 2, 3, 5, wrong=[-1])
_OFFSET = one_of(-5, -1, 0, 1, 2)
_SHAPE = one_of((2, 3), 4, (), (0, 2), (2, 1, 3), wrong=[(-1, 2)])
_VECTOR = _shaped((3,), (5,), (1,), (8,))
_REAL = one_of(0.5, 2, -1.25, 300, np.float32(0.25), 0)

SHAPES = [(6,), (3, 4), (3, 4), (2, 3, 4), (1, 3), ()]
"""Those of a call's first array. With the flavour "empty", one of the extents becomes zero."""

BY_NAME = {
    **dict.fromkeys(("axis1", "axis2", "source", "destination"), Draw.axis),
    **dict.fromkeys(("b", "x2", "a2", "y", "src", "values", "val", "a_min", "a_max", "min", "max"), Draw.operand),
    **dict.fromkeys(("fill_value", "value", "initial", "default", "constant_values", "left", "right"), Draw.number),
    **dict.fromkeys(("n", "N", "M", "num", "minlength", "ndmin", "ndim", "repeats"), _COUNT),
    **dict.fromkeys(("k", "offset", "shift", "decimals"), _OFFSET),
    **dict.fromkeys(("shape", "new_shape", "reps"), _SHAPE),
    **dict.fromkeys(("arrays", "tup", "arys", "args", "xi"), _several),
    **dict.fromkeys(("where", "mask", "condition"), Draw.mask),
    **dict.fromkeys(("ar2", "test_elements", "v", "vals"), _VECTOR),
    **dict.fromkeys(("nan", "posinf", "neginf", "dx", "d", "period", "base"), _REAL),
    **dict.fromkeys(("ddof", "correction"), one_of(0, 1, 2, 30)),
    **dict.fromkeys(("rtol", "atol", "rel_tol", "abs_tol"), one_of(0.0, 0.5, 2.0)),
    **dict.fromkeys(("copy", "stable", "density"), one_of(True, False, None)),
    **dict.fromkeys(("prepend", "append"), lambda d: d.pick(d.number(), d.other())),
    **dict.fromkeys(("start", "stop"), lambda d: d.number()),
    "axis": Draw.axes,
    "axes": lambda d: d.pick(tuple(map(int, d.rng.permutation(d.ndim))), (-1,), (0, 1), (-1, 0), wrong=[(0, 0)]),
    "dtype": _DTYPE,
    "order": one_of("C", "F", "K", "A", wrong=["X"]),
    "casting": one_of("no", "equiv", "safe", "same_kind", "unsafe", wrong=["any"]),
    "kind": one_of("stable", "quicksort", wrong=["bubble"]),
    "side": one_of("left", "right", wrong=["middle"]),
    "mode": one_of("raise", "wrap", "clip", wrong=["other"]),
    "norm": one_of("ortho", "forward", "backward", None, wrong=["unit"]),
    "indexing": one_of("xy", "ij", wrong=["yx"]),
    "ord": one_of(None, 0, 1, 2, 3, -1, 0.5, np.inf, -np.inf, "fro", "nuc", wrong=["other"]),
    "q": one_of(0.5, 0, 1, 0.3, [0.25, 0.9], np.float32(0.75), np.array([[0.0], [1.0]]), wrong=[-0.5, 200]),
    "kth": one_of(0, 1, -1, [0, 2], wrong=[40]),
    "s": one_of((4,), (3, 5), (2, 2), (-1, 4), wrong=[(0, 2)]),
    "weights": lambda d: d.plain(d.pick(d.shape, d.shape, d.shape[:1]), d.pick(*DTYPES)),
    "indices": lambda d: d.indices(min(d.shape, default=1), d.pick((4,), (2, 2), ()), d.pick(0, 0, 200)),
    "ind": lambda d: d.indices(d.size),
    "indices_or_sections": one_of(1, 2, 3, [1, 2], [2, 9], wrong=[0, -1]),
    "bins": lambda d: d.pick(1, 4, _edges(d), wrong=[0, [3, 1, 2]]),
    "range": one_of((-1, 2), (0.5, 0.5), (-100.0, 300.0), wrong=[(2, 1), (0, np.inf)]),
    "choices": lambda d: [d.other(), d.operand(), d.other()],
    "condlist": lambda d: [d.mask(), d.mask()],
    "choicelist": lambda d: [d.other(), d.operand()],
    "funclist": one_of([_double, 1], [-1, _double, 7], [_double, abs, _double]),
    "pad_width": one_of(1, (2, 0), (1, 7), ((1, 2),), wrong=[-1]),
    "obj": one_of(0, -1, 2, [0, 2], slice(1, None, 2), wrong=[40]),
    "trim": one_of("f", "b", "fb", wrong=["x"]),
    "edge_order": one_of(1, 2, wrong=[3]),
    "dimensions": one_of((2, 3), (4,), (0, 2)),
    "optimize": one_of(True, False, "greedy"),
    "function": one_of(operator.add, max),
}

_VECTORS = {"": [(6,), (5,), (1,)]}
_MATRICES = {"": [(3, 4), (4, 3), (3, 3), (2, 3, 3)]}
_SQUARES = {"": [(3, 3), (3, 3), (2, 2, 2), (1, 1)], "a": lambda d: d.pick(d.square(), wrong=[d.plain((2, 3))])}
_ONE_AXIS = {"axis": lambda d: d.pick(d.axis(), d.axis(), None)}
_RIGHT_FACTOR = _shaped(lambda s: s[-1:], lambda s: (*s[-1:], 2), lambda s: (2, *s[-1:], 3))
_LAST_AXIS = _shaped(lambda s: s, lambda s: s[-1:])
_FLOAT = {"": [()], "x": lambda d: d.number()}
_INTEGER = one_of(0, 1, 5, 12, 20, wrong=[-3, 2.5])
_ITERABLE = {"": [(5,), (1,)]}
_TYPES = {"arguments": lambda d: [d.dtype, d.pick(*DTYPES)]}
_TYPE = {"arguments": lambda d: [d.dtype]}

# The first array's shapes are under the empty name.
BY_ENTRY = {
    "np.arange": {"start": one_of(0, 3, -2.5, np.int8(2), np.float32(1.5)), "stop": one_of(7, 0, 4.25, np.uint8(9)),
                  "step": one_of(1, 2, -1, 0.75, wrong=[0])},
    "np.linspace np.logspace np.geomspace": {"": [(), (), (2,)], "start": lambda d: d.pick(d.array(), d.number()),
                                             "axis": one_of(0, -1)},
    "np.array np.asarray np.asanyarray": {
        name: lambda d: d.pick(d.array(), d.array(), d.array().T, d.number(), _several(d)) for name in ("object", "a")
    },
    "np.fromfunction": {"function": one_of(operator.add, operator.sub), "shape": one_of((2, 3), (0, 1))},
    "np.ix_": {"args": lambda d: [d.indices(3), d.mask((3,))]},
    "np.meshgrid": _VECTORS,
    "np.mgrid[...] and np.ogrid[...]": {
        "key": one_of(slice(1, 5), slice(0, 1, 4j), (slice(3), slice(0.5, 2, 0.5)), (slice(0, 2), slice(0, 1, 3j)))
    },
    "np.r_[...] and np.c_[...]": {"key": lambda d: d.pick(tuple(_several(d)), (d.array(), d.number()), slice(1, 4))},
    "np.block": {"arrays": lambda d: d.pick(_several(d), [[d.array(), d.other()], [d.other(), d.array()]])},
    "np.broadcast_shapes": {"args": lambda d: [d.shape, d.pick((1,), (2, 1, 1), wrong=[(7,)])]},
    "np.broadcast_to": {"shape": lambda d: d.pick(d.shape, (2, *d.shape), wrong=[(7,)])},
    "np.reshape x.reshape": {
        name: lambda d: d.pick((-1,), d.shape[::-1], (1, -1), (2, -1), wrong=[(7,), (-1, -1)])
        for name in ("shape", "newshape")
    },
    "np.choose x.choose": {"a": lambda d: d.indices(3, d.shape, d.pick(0, 2))},
    "np.compress": {"condition": lambda d: d.mask(d.pick((2,), (3,), wrong=[(2, 2)])), "a": Draw.array, **_ONE_AXIS},
    "np.extract": {"arr": Draw.array},
    "np.diag_indices_from np.tril_indices_from np.triu_indices_from np.fill_diagonal": _MATRICES,
    "np.tril_indices np.triu_indices": {"m": _COUNT},
    "np.lib.stride_tricks.sliding_window_view": {"window_shape": one_of(2, (2, 2), (1,), (2, 1, 3), wrong=[9])},
    "np.pad": {"mode": one_of("constant", "edge", "wrap", "reflect", "symmetric", wrong=["other"])},
    "np.put_along_axis np.take_along_axis": {"indices": lambda d: d.indices(min(d.shape, default=1), d.shape),
                                             **_ONE_AXIS},
    "np.repeat x.repeat": {"repeats": lambda d: d.pick(_COUNT(d), d.indices(3, d.shape[-1:])), **_ONE_AXIS},
    "np.rollaxis": {"start": Draw.axis},
    "np.roll": {"shift": one_of(1, -2, 9, (1, 2))},
    "np.squeeze x.squeeze": {"": [(1, 3), (3, 1, 1), (1,), (3,)]},
    "np.trim_zeros np.vander np.bincount": _VECTORS,
    "np.bincount ": {"x": lambda d: d.pick(d.indices(6, d.shape), wrong=[d.plain()])},
    "np.where": {"x": Draw.array},
    "x.view": {"dtype": lambda d: d.dtype},
    "np.convolve np.correlate": {**_VECTORS, "mode": one_of("full", "same", "valid", wrong=["other"])},
    "np.gradient": {"varargs": lambda d: d.pick([0.5], [2], [np.cumsum(np.arange(1, 1 + (d.shape or [0])[0]))])},
    "np.interp": {"xp": lambda d: np.array([-2, -0.5, 1, 2.5]), "fp": _shaped((4,)), "period": one_of(2.0, 5)},
    "np.polyval": {**_VECTORS, "x": lambda d: d.pick(d.other((2, 3)), d.number())},
    "np.trapezoid": {"y": Draw.array, "x": _LAST_AXIS},
    "np.cov np.corrcoef": {"": [(6,), (3, 4)], "y": _LAST_AXIS},
    "sdflow.reduce": {"x": Draw.array},
    "np.digitize": {"bins": lambda d: _edges(d)[:: d.pick(1, -1)]},
    "np.histogram2d": {**_VECTORS, "y": Draw.other, "range": one_of(((-1, 2), (0, 3)))},
    "np.lexsort": {"keys": lambda d: d.pick(d.array(), tuple(_several(d)))},
    "np.ravel_multi_index": {"multi_index": lambda d: (d.indices(3), d.indices(100, beyond=d.pick(0, 9))),
                             "dims": one_of((3, 100), (4, 300))},
    "np.unravel_index": {"indices": lambda d: d.indices(100, d.shape), "shape": one_of((5, 20), (2, 300), (100,))},
    "np.searchsorted x.searchsorted": {**_VECTORS, "a": lambda d: np.sort(d.array()), "v": Draw.operand,
                                       "sorter": lambda d: np.arange(d.size)},
    "sdflow.distinct": {"indices": lambda d: d.rng.permutation(5)},
    "np.cross": {"": [(3,), (4, 3), (3, 3), (2,)], "b": _LAST_AXIS},
    "np.dot x.dot np.matmul operator.matmul": {"b": _RIGHT_FACTOR, "x2": _RIGHT_FACTOR,
                                               "operands": lambda d: [d.array(), _RIGHT_FACTOR(d)]},
    "np.inner np.vecdot": {"b": _LAST_AXIS, "x2": _LAST_AXIS},
    "np.tensordot": {"b": _shaped(lambda s: s[::-1], lambda s: s[-2:]), "axes": one_of(0, 1, 2, (0, -1), ([-1], [0]))},
    "np.einsum": {
        "": [(3, 3)],
        "subscripts": one_of("ij,jk,kl", "ij,ij,i...->...j", "ii,ij,jk->ki", "ij,kl,lj->ik", wrong=["ij,j", "i,i,i"]),
        "operands": lambda d: [d.array(), d.other(), d.array()],
    },
    "np.linalg.multi_dot": {
        "": [(3, 4), (4,)],
        "arrays": lambda d: [d.array(), d.other((d.shape[-1], 2)), d.array(d.pick((2, 5), (2,)))][: d.pick(2, 3)],
    },
    "np.linalg.cholesky np.linalg.det np.linalg.inv np.linalg.slogdet": _SQUARES,
    "np.linalg.matrix_power": {**_SQUARES, "n": one_of(0, 1, 1, 2, 3, 5, -1, -2)},
    "np.linalg.solve scipy.linalg.solve_triangular": {**_SQUARES, "b": _RIGHT_FACTOR},
    "scipy.linalg.* np.linalg.cond np.linalg.eig* np.linalg.lstsq np.linalg.matrix_rank np.linalg.pinv np.linalg.qr"
    " np.linalg.svd*": {
        **_SQUARES,
        **dict.fromkeys(("x", "A"), Draw.square),
        "b": lambda d: d.plain(d.pick(d.shape[-1:], (d.shape[-1], 2))),
        "UPLO": one_of("L", "U", wrong=["X"]),
        **dict.fromkeys(("rcond", "tol", "atol", "rtol"), one_of(1e-3, 0.99)),
        "p": one_of(1, "fro", 2),
        "mode": one_of("reduced", "complete", "r", "economic"),
        "subset_by_index": one_of((0, 0), [0, 1]),
        "assume_a": one_of("gen", "pos"),
        "trans": one_of(1, 2),
        "c_and_lower": lambda d: (d.square(), d.pick(True, False)),
        "lu_and_piv": lambda d: (d.square(), np.arange(d.shape[-1], dtype=np.int32)),
        "l_and_u": one_of((1, 1), (2, 0)),
        "ab": lambda d: 1 + abs(d.plain((3, d.shape[-1]), float)),
    },
    "np.linalg.lstsq np.linalg.pinv np.linalg.qr np.linalg.svd scipy.linalg.lu scipy.linalg.qr scipy.linalg.svd": {
        **_MATRICES,
        "a": Draw.plain,
        "b": lambda d: d.plain(d.pick(d.shape[:1], (d.shape[0], 2))),
    },
    "scipy.linalg.eigh scipy.linalg.eigvalsh": {"b": Draw.square},
    "np.fft.fftfreq np.fft.rfftfreq": {"n": one_of(1, 4, 5, wrong=[0, 2.5])},
    "ufunc.at": {"indices": lambda d: d.indices((d.shape or [1])[0]), "b": lambda d: d.pick(d.number(), d.other(()))},
    "ufunc.reduceat": {"indices": lambda d: d.indices(min(d.shape, default=1))},
    "scipy.ndimage.*": {
        "": [(6,), (5, 4), (2, 3, 4), (1, 3)],
        # SciPy leaves open what a filter makes of a NaN.
        "input": lambda d: d.array(flavour="plain" if d.dtype.kind == "f" or d.dtype.itemsize > 2 else None),
        "weights": lambda d: d.pick(d.plain((3,) * d.ndim, float), d.plain((2,) * d.ndim), d.plain((4,)), [1, 2, 1]),
        "output": lambda d: d.pick(float, np.float32, np.int16, d.plain(dtype=float)),
        "mode": one_of("reflect", "constant", "nearest", "mirror", "wrap", wrong=["other"]),
        "cval": one_of(0, 1.5, -2.0),
        "origin": one_of(0, -1, wrong=[9]),
        "size": lambda d: d.pick(2, 3, 30 if d.ndim == 1 else 3),
        "sigma": one_of(1, 0.7, 2),
        "order": one_of(0, 1, 2, 3, wrong=[-1]),
        "truncate": one_of(2.0, 3),
        "radius": one_of(1, 4),
        "axis": Draw.axis,
        "axes": one_of((0,), (-1, 0)),
    },
    "scipy.signal.*": {
        "": [(6,), (5, 4), (4, 4), (2, 3, 4)],
        "in1": lambda d: d.plain([n or 1 for n in d.shape]),  # an empty one crashes SciPy's convolve2d
        "in2": lambda d: d.plain(d.pick((3, 2, 2), (2, 3, 2), (7, 6, 5))[: d.ndim]),
        "mode": one_of("full", "same", "valid", wrong=["other"]),
        "method": one_of("direct", "fft", wrong=["other"]),
        "boundary": one_of("fill", "wrap", "symm", wrong=["other"]),
        "fillvalue": one_of(0, 2),
    },
    "scipy.spatial.distance.cdist": {
        "": [(4, 3), (1, 5)],
        "XB": _shaped(lambda s: (5, s[1])),
        "metric": one_of("euclidean", "sqeuclidean", "cityblock", "chebyshev", "minkowski", "cosine"),
        "p": one_of(1, 3, 1.5),
    },
    "ufunc.outer": {"b": _VECTOR},
}  # fmt: skip

_ONE = {"operands": lambda d: [d.pick(d.array(), d.number())]}
_TWO = {"operands": lambda d: [d.pick(d.array(), d.array(), d.number()), d.operand()]}
_NUMBERS = {name: lambda d: d.number() for name in ("x", "z", "a", "b", "r", "phi", "number", "real", "imag", "base")}

# Python's own functions
BY_ENTRY |= {
    "operator.*": _TWO,
    "operator.neg operator.pos operator.invert": _ONE,
    "operator.matmul ": {"operands": lambda d: [d.array(), _RIGHT_FACTOR(d)]},
    "math.* cmath.* bool int float complex round divmod pow x.bit_length x.is_integer": _NUMBERS,
    "math.atan2 math.copysign math.fmod math.gcd math.lcm math.nextafter math.pow math.hypot": {
        name: lambda d: [d.number(), d.number()] for name in ("x", "coordinates")
    },
    "math.comb math.factorial math.isqrt math.ldexp": {"n": _INTEGER, "k": _INTEGER, "i": _OFFSET},
    "x.is_integer": {"x": lambda d: d.number(float)},
    "x.bit_length": {"n": _INTEGER},
    "math.dist": {**_VECTORS, "q": Draw.other},
    "pow": {"exp": one_of(0, 2, 3, -1, 0.5), "mod": one_of(7, -5, wrong=[0])},
    "round": {"ndigits": _OFFSET},
    "all any sum sorted list tuple reversed enumerate math.prod np.fromiter itertools.* functools.reduce": {
        **_ITERABLE,
        "iterable": Draw.array,
        "iterables": _several,
        "start": one_of(0, 2),
        "initial": lambda d: [d.number()],
        "count": one_of(-1, 1),
        "r": one_of(1, 2),
        "repeat": one_of(1, 2),
        "step": one_of(1, 3),
        "key": one_of(abs),
    },
    "max min": {**_ITERABLE, "others": _nothing, "key": one_of(abs)},
    "map": {**_ITERABLE, "function": one_of(_double), "iterables": lambda d: [d.array()]},
    "zip": {**_ITERABLE, "iterables": _several},
    "range slice": {"bounds": one_of([3], [1, 4], [5, 0, -2], wrong=[[1, 2, 0]])},
    "dict": {"pairs": lambda d: {"a": d.array()}},
    "getattr hasattr": {"obj": Draw.array, "name": one_of("ndim", "size", wrong=["other"]), "default": one_of([7])},
    "callable len type": {"obj": Draw.array},
    "isinstance": {"obj": lambda d: d.pick(d.array(), d.number()), "classes": one_of(int, float, np.ndarray)},
    "np.apply_along_axis": {
        "func1d": one_of(np.sum, np.cumsum),
        "axis": Draw.axis,
        "arr": Draw.array,
        "args": _nothing,
    },
    "np.can_cast np.promote_types np.issubdtype": _TYPES,
    "np.dtype np.finfo np.iinfo": _TYPE,
    "np.result_type": {"arrays_and_dtypes": lambda d: [d.array(), d.operand(), d.pick(*DTYPES)]},
    "np.ndindex": {"shape": one_of((2, 2), (3,), (0, 2))},
    "np.vectorize": {"pyfunc": one_of(_double), "otypes": one_of([float], [np.int16])},
    "x.item": {"": [(), (1,), (3,)], "args": one_of([], [0], wrong=[[9]])},
    "sdflow.map[...]": {"key": one_of(slice(0, 3))},
}

_SAMPLE = np.arange(3.0)
AS_DATA = {
    "enumerate map zip range reversed np.ndenumerate np.ndindex itertools.*": list,
    "itertools.count": lambda items: list(zip(range(3), items, strict=False)),
    "slice": lambda part: _SAMPLE[part] * 1,
    "type": lambda kind: kind is np.ndarray,
    "x.dtype np.dtype np.promote_types np.result_type": lambda dtype: np.zeros(1, dtype),
    "np.finfo np.iinfo": lambda limits: limits.bits,
    "np.vectorize": lambda function: function(_SAMPLE),
    "np.empty np.empty_like np.ndarray": np.zeros_like,
    "x.flat": list,
}  # fmt: skip
"""What to compare, for the entries whose results are no data, or are not defined in full."""

UFUNC_OPERANDS = {1: _ONE, 2: _TWO}


def _subscript(owner):
    return lambda key: owner[key]


def _squares(key):
    squares = np.zeros(3)
    for i in sdflow.map[key]:
        squares[i] = i * i
    return squares


OBJECTS = {
    "np.mgrid[...] and np.ogrid[...]": [_subscript(np.mgrid), _subscript(np.ogrid)],
    "np.r_[...] and np.c_[...]": [_subscript(np.r_), _subscript(np.c_)],
    "sdflow.map[...]": [_squares],
}


NOT_IN_NUMPY = {
    "np.any np.all x.any x.all": ["initial"],
    "np.astype": ["order", "casting"],
    "np.bitwise_count": ["dtype"],
    "np.reshape": ["newshape"],
    "x.T": ["axes"],
    "x.conj x.conjugate": ["out"],
    "x.std x.var": ["correction"],
}
"""Keywords that an entry has for another spelling's sake, or for another version of NumPy."""
