"""Repeated calls give what calls in full give, and are not bound again."""

from collections import namedtuple
from dataclasses import dataclass

import numpy as np
import pytest

import sdflow
from sdflow.ir import GraphBuilder, IndexFacts
from sdflow.runtime.calling.call import Call
from sdflow.symbolic import Range
from tests.api import graphs
from tests.support import assert_matches

Pair = namedtuple("Pair", "low high")
RNG = np.random.default_rng(0)
WEIGHTS = np.arange(3.0)


@pytest.fixture
def full_calls(monkeypatch):
    calls, run = [], Call.run
    monkeypatch.setattr(Call, "run", lambda call: calls.append(1) or run(call))
    return calls


def test_containers_in_and_out(full_calls):
    def layers(x, stack, options, *, scale=2.0):
        for w, b in stack:
            x = x * w + b
        return {"y": x * WEIGHTS * scale, "range": Pair(x.min() + options["shift"], options["count"] + 1)}

    program = sdflow.program(layers)
    for count in range(5):
        stack = [Pair(RNG.random(3), RNG.random()) for _ in range(2)]
        arguments = RNG.random(3), stack, {"".join("shift"): RNG.random(), "count": count}
        (y, ends), expected = program(*arguments).values(), layers(*arguments)
        assert_matches((y, ends), tuple(expected.values()))
        assert (type(ends), type(ends.low), type(ends.high)) == (Pair, np.float64, int)
    assert len(full_calls) == 2
    swapped = (*arguments[:2], dict(reversed(arguments[2].items())))
    assert_matches(program(*swapped)["range"], expected["range"])


def test_a_call_changes_its_own_containers(full_calls):
    def record(x, totals, others):
        totals["sum"] += x.sum() + others["sum"]

    program, earlier = sdflow.program(record), []
    for count in range(2, 8):
        earlier.append({"sum": 0.5})
        program(np.ones(count), earlier[-1], others={"sum": 1.0})
    assert [totals["sum"] for totals in earlier] == [count + 1.5 for count in range(2, 8)]
    assert len(full_calls) <= 3
    with pytest.raises(sdflow.SdflowError, match="hold the same dict"):
        program(np.ones(7), shared := {"sum": 1.0}, others=shared)


def test_a_list_that_is_only_added_to_may_grow(full_calls):
    def logged(x, history, sizes, mode="all"):
        history["loss"].append(float(x.sum()))
        if mode != "loss":
            sizes.append(x[0])
        return len(sizes * 2) if mode == "read" else -1

    program, history, sizes = sdflow.program(logged), {"loss": []}, []
    for step in range(200):
        assert program(np.full(2, float(step)), history, sizes) == -1
    assert (history, sizes) == ({"loss": [*range(0, 400, 2)]}, [*range(200)])
    assert len(full_calls) == len(program.variants) + 1 == 2
    program(np.ones(2), history, sizes, "loss")
    assert (len(history["loss"]), len(sizes)) == (201, 200)
    assert program(np.ones(2), {"loss": []}, [1.0, 2.0], "read") == 6
    with pytest.raises(sdflow.SdflowError, match="hold the same list"):
        program(np.ones(2), {"loss": (shared := [])}, shared)


@dataclass
class Spring:
    stiffness: float


@dataclass
class Body:
    x: np.ndarray
    spring: Spring
    steps: int = 0


def moved(a, b):
    b.spring.stiffness += 1
    return Body(a.x * a.spring.stiffness + b.x, Spring(a.spring.stiffness / 2), a.steps + 1)


def test_new_objects_are_read_as_their_attributes(full_calls):
    def assert_same_for(make):
        ours, theirs = make(), make()
        assert repr((program(*ours), ours)) == repr((moved(*theirs), theirs))

    def body(seed):
        return Body(np.arange(4.0) + seed, Spring(seed / 4), seed)

    def reordered():
        first = body(3)
        first.x = vars(first).pop("x")
        return first, body(2)

    def with_one_spring():
        first, second = body(3), body(2)
        first.spring = second.spring
        return first, second

    program = sdflow.program(moved)
    for seed in range(2, 9):
        assert_same_for(lambda seed=seed: (body(seed), body(2 * seed)))
    assert len(full_calls) <= 3
    for make in (with_one_spring, reordered, lambda: [body(5)] * 2):
        assert_same_for(make)


class Exported:
    def __init__(self, array):
        self.__dlpack__, self.__dlpack_device__ = array.__dlpack__, array.__dlpack_device__


def test_an_array_that_is_written_in_python_is_not_opened():
    program = sdflow.program(lambda x: np.arange(3.0) + x, target="interpreter")
    for x in RNG.random((3, 3)):
        assert_matches(np.asarray(program(Exported(x))), np.arange(3.0) + x)


def test_fields_and_columns_do_not_overlap(full_calls):
    def drift(p, dt):
        p["x"] += dt * p["v"]

    def add(a, b):
        a += b[::-1]

    def assert_same_writes(program, array, parts):
        expected = array.copy()
        program(*parts(array)), program.__wrapped__(*parts(expected))
        np.testing.assert_array_equal(array, expected)

    drifts, adds = sdflow.program(drift), sdflow.program(add)
    for fields in ["xv"] * 4 + ["vx"] * 3:
        assert_same_writes(drifts, np.arange(12.0).view([(name, "f8") for name in fields]), lambda p: (p, 0.5))
    assert len(full_calls) == 3
    for shift in (2, 2, 2, 2, 1, 2):  # with 1 they do
        assert_same_writes(adds, RNG.random((5, 4)), lambda m, shift=shift: (m[:, :2], m[:, shift : shift + 2]))
    assert len(full_calls) == 6


def test_slices_and_ranges_are_known_by_their_bounds(full_calls):
    def picked(x, part, counted):
        return x[part] * counted.step

    program, x = sdflow.program(picked), np.arange(6.0)
    for stop, step in [(4, 2)] * 4 + [(4, 3), (None, 3)] * 2:
        assert_matches(program(x, slice(1, stop), range(0, 1, step)), x[1:stop] * step)
    assert len(full_calls) == 4


def test_a_dataclass_is_known_by_its_identity(full_calls):
    program, spring, x = sdflow.program(lambda spring, x: spring.stiffness * x), Spring(2.0), np.arange(3.0)
    for stiffness in (2.0, 2.0, 2.0, 3.0, 4.0, 5.0, 6.0, 7.0):
        spring.stiffness = stiffness
        assert_matches(program(spring, x), stiffness * x)
    assert len(full_calls) <= 4


@pytest.mark.parametrize("name", ["numpy", "torch", "jax.numpy"])
def test_sizes_from_data(full_calls, name):
    convert = pytest.importorskip(name).asarray
    program, x, results = sdflow.program(lambda x, limit: x[x > limit], target="cpu"), RNG.random(90_000, "f4"), {}
    for limit in (0.5, 0.4, 2.0, 0.999, 0.1, -1.0, 0.6):
        results[limit] = program(convert(x), limit)
    for limit, result in results.items():
        assert type(result) is type(convert(x))
        np.testing.assert_array_equal(result, x[x > limit])
    assert len(full_calls) == 2 or "cuda" in str(result.device)
    assert name != "numpy" or all(result.flags.owndata for result in results.values())


def test_one_shortcut_serves_all_sizes_that_the_graph_does(full_calls):
    scaled, element = sdflow.compile(graphs.scaled()), sdflow.compile(graphs.element())
    for rows in range(2, 9):
        x = RNG.random((rows, 11 - rows), np.float32)
        assert_matches(scaled(x, rows), x * rows)
        assert element(np.arange(2.0 * rows), rows) == rows
    assert len(full_calls) == 4
    for shape in [(0, 3), (1, 3), (3, 1), (3, 0)] * 2:
        assert_matches(scaled(np.ones(shape, np.float32), 2), np.full(shape, 2, np.float32))
    with pytest.raises(sdflow.SdflowError, match="strides"):
        scaled(x[::2], 1)
    for index in (-9, 8):
        with pytest.raises((IndexError, sdflow.SdflowError)):
            element(np.arange(8.0), index)


def test_index_tensors_are_still_checked(full_calls):
    build = GraphBuilder("gather")
    x, y = build.argument("x", "float64", n := build.symbol("N")), build.tensor("y", "float64", 2)
    index = build.argument("index", "int64", 2, facts=IndexFacts(within=Range.of(n)))
    with build.map(i=2) as i:
        build.assign(y[i], x[build.bind("k", index[i])])
    gather = sdflow.compile(build.finish(y))
    for first in range(4):
        assert gather(np.arange(5.0), np.array([first, 4])).tolist() == [first, 4]
    assert len(full_calls) == 2
    for size, last in [(5, 5), (4, 4)]:
        with pytest.raises(IndexError, match=f"holds the index {last}"):
            gather(np.arange(float(size)), np.array([0, last]))


@pytest.mark.parametrize("first", [1, 100])
def test_a_growing_slice_settles_after_two_compiles(full_calls, first):
    def attend(query, keys):
        return (keys * query).sum(axis=2).max(axis=1)

    program, query, cache = sdflow.program(attend), RNG.random(4), RNG.random((2, 3000, 4))
    for length in (*range(first, first + 40), 257, 2999):
        assert_matches(program(query, cache[:, :length]), attend(query, cache[:, :length]), length=4)
    assert (len(program.variants), len(full_calls)) == (2, 2)
