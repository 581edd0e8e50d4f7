"""Names, views and copies share memory exactly where they do in NumPy."""

import numpy as np

from tests.frontend.numpy.operands import Cases, assert_same_as_numpy, on_targets

case = Cases()


@case
def ravel_of_symmetric(square):
    b = square + square.T
    b.ravel()[::5] = 0
    return b


@case
def rows_swapped_as_views(a):
    a[0], a[1] = (a[1], a[0])


@case
def rows_swapped_by_a_gather(a):
    a[[0, 1]] = a[[1, 0]]


@case
def targets_from_left_to_right(bins):
    i = 0
    i, bins[i] = (2, 9)
    bins[bins[0]], bins[0] = (bins[0], bins[bins[0]])


@case
def chained_assignment(x):
    p = q = np.zeros(3)
    p[0] = 1
    i = x[0] = x[1]
    return (q, i)


@case
def update_or_rebinding(x):
    y = x
    y += 1
    y = y + 1
    y += 1
    return y


@case
def array_without_axes(point):
    p = point
    p += 1
    q = point[()]
    q += 1
    return (p, q)


@case
def view_after_rebind(x):
    v = x[1:]
    x = x * 2
    v[0] = 9
    return x


@case
def previous_row(a):
    prev = a[0]
    for i in range(1, len(a)):
        a[i] += prev
        prev = a[i]
    return prev


@case
def previous_row_written(a):
    prev = a[0]
    for i in range(1, len(a)):
        cur = a[i]
        cur += prev
        prev[0] = 5
        prev = cur


@case
def shrinking_view(x):
    v = x
    while len(v) > 1:
        v[0] += v[-1]
        v = v[1:]


@case
def best_row(a):
    best = a[0]
    for row in a:
        if row.sum() > best.sum():
            best = row
    best[:] = 0


@case
def buffers_by_parity(x, y, n):
    for t in range(n):
        src = x if t % 2 == 0 else y
        dst = y if t % 2 == 0 else x
        dst[1:] = src[:-1] + 1


@case
def buffers_in_a_list(x, y, n):
    bufs = [x, y]
    for t in range(n):
        bufs[(t + 1) % 2][1:] = bufs[t % 2][:-1] + 1


@case
def buffers_as_a_pair(x, y, n):
    for t in range(n):
        src, dst = (x, y) if t % 2 == 0 else (y, x)
        dst[1:] = src[:-1] + 1


@case
def three_levels_in_time(x, y, n):
    z = np.zeros_like(x)
    for _ in range(n + 1):
        z[1:] = x[1:] + y[:-1]
        x, y, z = (y, z, x)
    return y


@case
def swap_then_write(x, y, n):
    for _ in range(n):
        x, y = (y, x)
    x[0] = 100


@case
def old_name_keeps_old_values(x, n):
    for _ in range(n):
        old = x
        x = x * 0.5
        x[0] = old[1]
    return (x, old)


@case
def old_name_sees_updates(x, n):
    for _ in range(n):
        old = x
        x += 1
    return x - old


def _bump(v):
    v += 1
    return v[0]


@case
def operands_before_effects(x):
    return (x * 1 + _bump(x), x + _bump(x), x[0] + _bump(x))


@case
def update_around_an_effect(x):
    x[0] += _bump(x)
    x[1:] += _bump(x)


@case
def out_overlap(x):
    np.add(x[:-1], x[1:], out=x[1:])
    np.multiply(x[::-1], 2, out=x)


@case
def product_into_its_operand(square):
    square[:] = square @ square
    square @= square
    square += square.T
    np.dot(square, square, out=square)


@case
def mask_of_the_target(x):
    m = x > 0
    x[m] = -x[m]
    x[x < 0] += x[x < 0].sum()
    x[m] = x[::-1][m]
    return m


@case
def mask_changed(x):
    m = x > 0
    v = x[m]
    m[0] = ~m[0]
    return (v, x[m])


@case
def repeated_indices(x, bins):
    x[bins] += 1
    x[bins] = x[::-1]
    bins[bins] = bins[::-1]


@case
def gathers_are_copies(a, picks):
    a[picks][0] = 5
    a[1][picks] = 6
    v = a[picks]
    v += 1


@case
def diag_write(square):
    np.einsum("ii->i", square)[:] = 0


@case
def functions_that_give_views(x):
    np.asarray(x)[0] = 1
    np.array(x)[1] = 1
    x.astype(float, copy=False)[2] = 1
    (+x)[3] = 1
    x.conj()[4] = 1
    x.real[5] = 1
    np.squeeze(x)[6] = 1


@case
def split_alias(x):
    p, q = np.split(x, [3])
    p += 1
    q[:] = 0


@case
def flat_write(a):
    a.T.flat[2] = 5
    a.flat[::6] = 1
    a[:, 1:].reshape(-1)[0] = 9
    a[1:].reshape(-1)[0] = 8


@case
def flat_slice_copy(a):
    v = a.flat[2:5]
    v[0] = 9
    return v


@case
def flat_cycle(a):
    a.flat = [1, 2]


@case
def mesh_write(x, w):
    p, q = np.meshgrid(x, w)
    p[0, 0] = 9
    return p


@case
def functions_that_might_give_views(x):
    np.diff(x, 0)[0] = 5
    np.roll(x, 0)[1] = 5
    np.tile(x, 1)[2] = 5
    np.clip(x, None, None)[3] = 5
    np.round(x)[4] = 5
    np.sum(x, ())[5] = 5


@case
def set_shape(a):
    b = a.copy()
    b.shape = (20,)
    return b


@case
def iteration_sees_writes(x):
    for i, v in enumerate(x[:-1]):
        x[i + 1] += v


@case
def list_inplace(x, a, n):
    ps = [x, a]
    for _ in range(n):
        for p in ps:
            p -= 0.1 * p


@case
def rebound_on_some_trips(x, y):
    for v in y:
        x[0] += 1
        if v > 0:
            x = x * 2
    return x


@case
def write_after_uncounted_swaps(x, y):
    while x[0] < 3:
        y[:] = x + 1
        x, y = (y, x)
    x[1] = 100


@case
def three_levels_until_a_break(x, y):
    z, steps = np.zeros_like(x), 0
    while True:
        z[:] = abs(x) + abs(y)
        x, y, z = y, z, x
        steps += 1
        if y[0] > 9:
            break
    y[1] = steps
    return z.sum(), steps


@case
def window_from_data(x, bins):
    part = x[:2]
    for k in bins:
        if k > 2:
            part = x[k - 2 : k]
        part += 1
    return part.sum()


@case
def swap_in_a_loop_that_breaks(x, y, n):
    for _ in range(n):
        y[1:] = x[:-1] + 1
        x, y = y, x
        if x[1] > 1:
            break
    return x.copy()


@case
def list_returned_early(x):
    found = [x[0]]
    if x[0] < 9:
        return found
    found[0] = x[1]
    return found


@on_targets(case)
def test_shares_memory_as_numpy_does(function, target):
    assert_same_as_numpy(function, target)


def _row_from_column(a, n):
    for i in range(4):
        a[i, :4] = a[:, (i + n) % 4]
        a[:, i] = a[n - i, 1:]


def _spread_and_packed(x, y):
    x[::2] = x[:4]
    x[1:5] = x[::2]
    y[6::-2] = y[3::-1]
    y[:4] = y[::2]


@on_targets([_row_from_column, _spread_and_packed], native_share=2)
def test_a_vector_is_copied_onto_itself_in_numpys_order(function, target):
    assert_same_as_numpy(function, target)
