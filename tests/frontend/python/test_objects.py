"""A program leaves its caller's objects as plain Python does, and makes objects of its own."""

import copy
import dataclasses
import sys
import types

import numpy as np
import pytest

import sdflow
from sdflow.errors import Unsupported
from sdflow.ir import MatMul
from tests.frontend.python.plain import Calls
from tests.support import NATIVE_TARGETS, assert_matches

case = Calls()
X = np.array([0.5, -1.0, 2.0, 0.25])


def assert_alike(ours, theirs):
    assert type(ours) is type(theirs) or (isinstance(ours, np.number | float | int) and ours == theirs)
    if isinstance(theirs, dict) or (hasattr(theirs, "__dict__") and not isinstance(theirs, type)):
        ours, theirs = (x if isinstance(x, dict) else vars(x) for x in (ours, theirs))
        assert ours.keys() == theirs.keys()
        assert_alike([ours[key] for key in theirs], [*theirs.values()])
    elif isinstance(theirs, tuple | list):
        for pair in zip(ours, theirs, strict=True):
            assert_alike(*pair)
    elif isinstance(theirs, np.ndarray | np.void) and theirs.dtype.names:
        assert ours.dtype == theirs.dtype and np.array_equal(ours, theirs)
    elif isinstance(theirs, str | type):
        assert ours == theirs
    else:
        assert_matches(ours, theirs, length=1000)


def assert_same_course(function, arguments, target="interpreter"):
    """Three calls on the same objects, each of which may raise."""
    program, ours, theirs = sdflow.program(function, target=target), *map(copy.deepcopy, [arguments] * 2)

    def outcome(one, given):
        try:
            return one(*given)
        except (ArithmeticError, LookupError, ValueError, Diverged) as error:
            return type(error)

    for _ in range(3):
        assert_alike(outcome(program, ours), outcome(function, theirs))
        assert_alike(ours, theirs)
    return program


class Diverged(Exception):
    pass


@dataclasses.dataclass
class Oscillator:
    x: np.ndarray
    v: np.ndarray
    t: float = 0.0
    dt: float = 0.01
    steps: int = 0
    energies: list = dataclasses.field(default_factory=list)

    @property
    def energy(self):
        return (self.v**2 / 2 - np.cos(self.x)).sum()

    def advance(self):
        self.v = self.v - self.dt * np.sin(self.x)
        self.x += self.dt * self.v
        self.t += self.dt
        self.steps += 1
        self.dt = 0.01 / (1 + float(np.abs(self.v).max()))


@case((Oscillator(X, X / 2), 0.05))
def runs_for(state, span):
    until = state.t + span
    while state.t < until:
        state.advance()
        state.energies.append(state.energy)
    return dataclasses.replace(state, dt=0.0, energies=[])


@case(Oscillator(X, X, energies=[1.0]))
def reads_what_it_appends(state):
    state.energies.append(state.x[0])
    return np.mean(state.energies)


@case(X)
def makes_its_own(x):
    state = Oscillator(x.copy(), np.zeros_like(x))
    for step in range(12):
        state.advance()
        if state.v[0] < -0.02:
            state.energies.append(state.energy * step)
    return state


@case(({"u": X, "steps": 0}, 5))
def fields_in_a_dict(state, steps):
    for _ in range(steps):
        state["u"] = 0.5 * (state["u"] + np.roll(state["u"], 1))
        state["steps"] += 1
    state.update(mean=state["u"].mean())
    state.pop("old", None)
    return state.setdefault("first", state["mean"])


@case(([X, X * 2, 0], X))
def members_of_a_list(members, x):
    for v in x:
        if v > 0:
            members[0], members[1] = members[1] * v, members[0]
            members[-1] += 1
    members.insert(2, x.sum())


@case((types.SimpleNamespace(best=None, name="", pair=(X * 3, 1)), X))
def attributes_that_come_and_change_kind(state, x):
    for v in x:
        if state.best is None or v > state.best:
            state.best = v
        if v > 5:
            state.huge = v
    state.name, state.pair = "seen", (state.pair[0] * 2, state.pair[1] + 1)
    x *= 2


@case((Oscillator(X, X), X))
def raises_halfway(state, x):
    for _ in x:
        state.steps += 1
        state.v = state.v * 2
        if state.steps == 3:
            raise Diverged("too fast")
        state.t += 1 / (state.steps - 5) + x[state.steps // 2]
    return state.steps


@dataclasses.dataclass(frozen=True)
class Vector:
    x: float
    y: float = 0.0

    def __add__(self, other):
        return Vector(self.x + other.x, self.y + other.y)

    def __rmul__(self, factor):
        return Vector(factor * self.x, factor * self.y)

    def __abs__(self):
        return (self.x**2 + self.y**2) ** 0.5

    def __getitem__(self, axis):
        return (self.x, self.y)[axis]


@case((Vector(1.0, 2.0), X))
def operators(start, x):
    p = start
    for v in x:
        p += 0.5 * Vector(v, p[0]) if v > 0 else Vector(1.0)
    return p, abs(p), p == start, p != Vector(p.x, p.y), isinstance(p, Vector)


class Layer:
    calls = 0

    def __init__(self, w):
        self.w = w

    def __call__(self, x):
        return np.tanh(x @ self.w)


class Counting(Layer):
    def __init__(self, w, *, scale):
        super().__init__(w * scale)
        self.seen = 0

    def __call__(self, x):
        self.seen += len(x)
        return super().__call__(x)


@case(X)
def inheritance(x):
    layers = [Counting(np.outer(x, x), scale=k) for k in range(5)]
    layers[0].next, layers[1].previous = 1, "first"
    for layer in layers:
        x = layer(x)
    return x, layers[1], layers[3].seen + layers[3].calls


@case(X)
def counts_with_nonlocal(x):
    total, count = 0.0, 0

    def add(v):
        nonlocal total, count
        if v > 0:
            total += v
            count += 1
        return count

    return [add(v) for v in x], add(x[0]) if x[1] > 0 else 0, total


@case(X)
def builds_dicts(x):
    totals = {"positive": 0.0, "other": 0.0}
    for v in x:
        totals["positive"] += v
        if v > 1:
            totals["other"] = totals["other"] * 0.5 + v
    return totals


@case((np.arange(12.0).view([("x", "f8"), ("v", "f8")]), 0.5))
def structured(p, dt):
    p["x"] += dt * p["v"]
    p["v"][p["x"] > 4] *= -1
    p[0] = p[len(p) - 1]
    for one in p[1:3]:
        one["x"] -= one["v"]
    return p[p["v"] < 0]["x"], p[1]["v"], p.shape, p


@case(np.zeros(4, [("id", "i4"), ("mass", "f4"), ("at", "f8", 3)]))
def structured_of_several_types(p):
    made = np.zeros(len(p), dtype=p.dtype)
    made["at"][:, 1] = p["id"] + 1
    made[2] = (7, 0.5, p["at"][0] + 1)
    p[1:] = made[:-1]
    return made, made[2].copy()


@case.each()
def test_takes_the_course_that_python_does(function, calls):
    assert_same_course(function, *calls)


@pytest.mark.parametrize("target", NATIVE_TARGETS)
def test_a_changing_object_is_compiled_once(target):
    assert len(assert_same_course(runs_for, *case[runs_for], target).variants) == 1


def test_new_objects_share_one_trace(monkeypatch):
    program = sdflow.program(runs_for, target="interpreter")
    for size in range(2, 7):
        ours, theirs = (Oscillator(np.full(size, 0.5), np.ones(size), t=size / 7) for _ in range(2))
        assert_alike((program(ours, 0.03), ours), (runs_for(theirs, 0.03), theirs))
        if size == 3:
            monkeypatch.delattr("sdflow.api.call_traces.trace")


STEPS, FIELD = 0, X


def test_globals_closures_and_classes_are_assigned(monkeypatch):
    total = 0.0

    @sdflow.program(target="cpu")
    def step(x):
        global STEPS, FIELD
        nonlocal total
        STEPS, FIELD = STEPS + 1, FIELD + x
        total += FIELD[0]
        Layer.calls += 2
        return Layer(x).calls

    for owner, name in ((sys.modules[__name__], "STEPS"), (sys.modules[__name__], "FIELD"), (Layer, "calls")):
        monkeypatch.setattr(owner, name, getattr(owner, name))
    assert [step(X) for _ in range(4)] == [2, 4, 6, 8]
    assert (STEPS, total, FIELD.tolist(), len(step.variants)) == (4, 7.0, (5 * X).tolist(), 1)


def test_objects_and_arrays_keep_their_identity():
    @sdflow.program(target="cpu")
    def swap(state, box):
        state.x, state.v = state.v, state.x
        box["made"] = state.partner = Layer(state.x * 2)
        return state, box, state.partner

    x, v, box = X.copy(), -X, {}
    state = Oscillator(x, v)
    for now in (v, x, v):
        returned = swap(state, box)
        assert returned[0] is state and returned[1] is box and returned[2] is box["made"] is state.partner
        assert state.x is now


def test_arrays_that_become_one_are_noticed():
    @sdflow.program(target="cpu")
    def step(state):
        state.x += 1
        state.t, state.v = state.v[0], state.x

    state = Oscillator(np.zeros(2), np.zeros(2))
    assert [(step(state), state.t)[1] for _ in range(3)] == [0, 2, 3]


def test_a_loop_over_objects_stays_a_loop():
    def forward(x, layers):
        for layer in layers:
            x = layer(x)
        return x

    layers = [Layer(np.eye(4) * k) for k in range(1, 30)]
    assert len(assert_same_course(forward, (X, layers)).to_graph(X, layers).all(MatMul)) <= 1


def test_a_change_to_one_of_two_objects_is_right_or_refused():
    def either(a, b, x):
        chosen = a if x[0] > 0 else b
        chosen.t += 1

    def searches(a, b, x):
        chosen = a
        while x[0] > 0:
            chosen, x[0] = b, x[0] - 1
        return chosen

    def changes(a, b, x):
        searches(a, b, x).w += 1

    assert_same_course(either, (Oscillator(X, X * 2), Oscillator(X * 3, X * 4), X))
    with pytest.raises(Unsupported, match="may or may not stand for"):
        sdflow.program(changes, target="interpreter")(Layer(1.0), Layer(2.0), X.copy())


def test_a_loop_whose_first_trip_fills_a_dict_stays_a_loop():
    def remember(means, x):
        if "x" not in means:
            means["x"] = np.zeros_like(x)
        means["x"] = 0.9 * means["x"] + x

    def averages(x):
        means = {}
        for _ in range(3000):
            remember(means, x)
        return means["x"]

    assert_matches(sdflow.program(averages, target="cpu")(X), averages(X))


def test_numba_functions_are_read_as_python():
    numba = pytest.importorskip("numba")

    @numba.njit(parallel=True)
    def total(x):
        s = 0.0
        for i in numba.prange(len(x)):
            s += x[i]
        return s

    assert sdflow.program(total, target="interpreter")(X) == X.sum()
    assert sdflow.program(lambda x: total(x) + 1, target="interpreter")(X) == X.sum() + 1
