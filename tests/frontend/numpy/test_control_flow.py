"""Loops, branches, calls and containers do what they do in Python."""

import collections
import functools
import itertools
import math

import numpy as np

from tests.frontend.numpy.operands import Cases, assert_same_as_numpy, on_targets

case = Cases()


@case
def index_after_a_loop(x):
    for i in range(len(x)):
        if x[i] > 0.5:
            break
    else:
        i = -1
    return i


@case
def changes_index(x):
    t = 0
    for i in range(len(x)):
        i += 2
        t += i
    return (t, i)


@case
def bound_once(bins):
    t = 0
    for i in range(bins[0]):
        bins[0] += 1
        t += 1
    return t


@case
def halving_view(x):
    v = x.copy()
    while v.size > 1:
        h = v.size // 2
        v = v[:h] + v[h : 2 * h]
    return v[0]


@case
def none_until_found(a):
    best = None
    score = -np.inf
    for row in a:
        if row.sum() > score:
            best, score = (row, row.sum())
    return best


@case
def none_first(x):
    prev = None
    t = 0.0
    for v in x:
        if prev is not None:
            t += v * prev
        prev = v
    return t


@case
def none_best(x):
    best = None
    for v in x:
        if best is None or v > best:
            best = v
    return best


@case
def late_binding(x):
    fs = [lambda: i for i in range(3)]
    k = 1
    g = lambda: k
    k = 2
    return (fs[0](), g())


@case
def error_not_taken(x):
    if x[0] > 99:
        raise RuntimeError("diverged")
    return x


@case
def dict_state(x):
    st = {"sum": 0.0, "v": np.zeros(7)}
    for v in x:
        st["sum"] += v
        st["v"] = st["v"] + v
    return (st["sum"], st["v"])


@case
def list_state(x, y, n):
    ps = [x, y]
    for _ in range(n):
        for i in range(2):
            ps[i] = ps[i] * 0.5
    return ps


@case
def layers(a, c, n):
    ws = [a, c]
    h = a[:, 0]
    for i in range(len(ws)):
        h = np.tanh(h @ ws[i])
    return h


@case
def stack_dfs(bins):
    st = [0]
    seen = np.zeros(7, bool)
    while st:
        k = st.pop()
        if not seen[k]:
            seen[k] = True
            st.append(bins[k])
            st.append((k + 2) % 7)
    return seen


@case
def queue_bfs(bins):
    q = [0]
    d = np.full(7, -1)
    d[0] = 0
    while q:
        k = q.pop(0)
        for m in (bins[k], (k + 2) % 7):
            if d[m] < 0:
                d[m] = d[k] + 1
                q.append(m)
    return d


@case
def list_that_grows_in_its_loop():
    q = [0]
    t = 0
    for k in q:
        t += 1
        if len(q) < 5:
            q.append(k + 1)
    return t


@case
def path_back(bins):
    path = []
    k = 6
    while k > 0:
        path.append(k)
        k -= bins[k] + 1
    path.reverse()
    return (np.array(path), np.array(path[::-1]))


@case
def append_array(x):
    r = np.array([])
    for v in x:
        if v > 0:
            r = np.append(r, v)
    return r


@case
def vstack_grow(a):
    r = np.empty((0, 5))
    for row in a:
        r = np.vstack([r, row])
    return r


@case
def rank_changes(cube):
    v = cube
    while v.ndim > 1:
        v = v.sum(0)
    return v


@case
def one_selected_element(x, y):
    v = x[x == x.max()]
    return y * v


@case
def one_selected_element_stored(x, y):
    y[:] = x[x == x.max()]


@case
def neg_zero_slice(x):
    t = 0.0
    for i in range(3):
        t += x[:-i].sum() + x[-i:].sum() + x[i - 1 : i + 2].sum()
    return t


@case
def and_or(x, n):
    return ((n > 5 and x[99]) or x[0], (x[0] and n) * 1.0, not x[1])


@case
def index_guarded_by_and(x):
    j = 6
    while j >= 0 and x[j] < 99:
        j -= 1
    return j


@case
def is_same(x):
    y = x
    z = x[:]
    return (y is x, z is x, x[0] is None)


@case
def is_true(x):
    f = bool(x[0] > -99)
    return 1 if f is True else 0


@case
def del_item(x):
    v = [1, 2, 3]
    del v[0]
    return v


@case
def star(x):
    p, *q = x
    return p + q[-1]


@case
def walrus(x):
    t = 0.0
    i = 0
    while (v := x[i]) < 99 and i < 5:
        t += v
        i += 1
    return (t, v)


@case
def nested_break(a):
    for i in range(4):
        for j in range(5):
            if a[i, j] > 1:
                break
        else:
            continue
        break
    return (i, j)


@case
def endless_count(x):
    for k in itertools.count():
        x *= 0.5
        if abs(x).max() < 0.01:
            break
    return k


@functools.lru_cache
def _cached(k):
    return k * 2


@case
def uses_cached(x):
    return x * _cached(2)


def _deco(f):

    @functools.wraps(f)
    def w(*a, **k):
        return f(*a, **k) + 1

    return w


@_deco
def _wrapped(v):
    return v * 2


@case
def uses_wrapped(x):
    return _wrapped(x)


@case
def shape_by_branch(a, x):
    v = a if x[0] > 0 else a[0]
    return v.sum()


@case
def rank_by_if(a, x):
    if x[0] > 0:
        v = a
    else:
        v = 0
    return (v + a).sum()


@case
def func_by_branch(x):
    f = np.sin if x[0] > 0 else np.cos
    return f(x)


@case
def loop_axis(a):
    for ax in range(a.ndim):
        a = np.roll(a, 1, axis=ax) + np.cumsum(a, ax)
    return a


Pair = collections.namedtuple("Pair", "u v")


@case
def named_tuple_in_a_loop(x, n):
    state = Pair(x, v=0.0)
    for _ in range(n):
        state = Pair(state.u * 2, state.v + state.u[0])
    return state.u + state.v


@case
def assigned_on_the_path_that_is_taken(ints, x):
    if x[0] > -9:
        shift, ints = x[1], ints / 2
    return ints + shift


@case
def raise_after_a_search(x):
    for i in range(len(x)):
        if x[i] > 0:
            return i
    raise ValueError("nothing is positive")


def _find(x):
    for i, v in enumerate(x):
        if v > 0:
            return i
    raise RuntimeError("nothing is positive")


@case
def ranges_of_any_step(x, n, bins):
    total = 0.0
    for i in range(6, -1, -n):
        for j in range(i, 7, bins[2]):
            total += x[j] * i
    for k in range(5, 0, bins[2] - 3):
        total -= x[k]
    return total, _find(x)


@case
def enumerate_and_zip(a, x, y):
    for i, (row, v) in enumerate(zip(a, reversed(x), strict=False), 1):
        if v < -0.5:
            continue
        y[i] = row @ row + math.exp(v)


@case
def list_and_number_in_a_test(bins):
    waiting, steps = [0], 0
    while waiting and steps < 5:
        waiting.append(int(bins[waiting.pop()]))
        steps += 1
    return waiting[-1], steps


@on_targets(case)
def test_runs_as_python_does(function, target):
    assert_same_as_numpy(function, target)
