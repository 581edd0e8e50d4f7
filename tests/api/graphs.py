"""Small graphs for the tests of calling."""

from sdflow.ir import GraphBuilder, Result, op
from sdflow.symbolic import Range


def scaled(dtype="float32", **more):
    """y = a * x"""
    build = GraphBuilder("scaled")
    m, n = build.symbol("M"), build.symbol("N")
    x, a = build.argument("x", dtype, m, n, **more), build.argument("a", dtype)
    y = build.tensor("y", dtype, m, n)
    with build.map(i=m, j=n) as (i, j):
        build.assign(y[i, j], a[()] * x[i, j])
    return build.finish(y)


def accumulate():
    """y += x, returning y and the sum of x"""
    build = GraphBuilder("accumulate")
    n = build.symbol("N")
    y, x = build.argument("y", "float64", n), build.argument("x", "float64", n)
    total = build.tensor("total", "float64")
    build.assign(total[()], 0)
    with build.map(i=n) as i:
        build.assign(y[i], y[i] + x[i])
        build.assign(total[()], x[i], "add")
    return build.finish(y, Result("total", "scalar"))


def gather(**facts):
    """y = x[at]"""
    build = GraphBuilder("gather")
    n, k = build.symbol("N"), build.symbol("K")
    x = build.argument("x", "float64", n)
    at = build.argument("at", "int32", k, **{name: make(n) for name, make in facts.items()})
    y = build.tensor("y", "float64", k)
    with build.map(i=k) as i:
        build.assign(y[i], x[build.bind("j", at[i], None if facts else n)])
    return build.finish(y)


def element():
    """x[k], for an integer argument k"""
    build = GraphBuilder("element")
    x = build.argument("x", "float64", build.symbol("N"))
    k = build.symbol("k")
    build.arguments.append("k")
    y = build.tensor("y", "float64")
    build.assign(y[()], x[k])
    return build.finish(Result("y", "python"))


def smoothing():
    """`steps` three-point sweeps over x, through a temporary"""
    build = GraphBuilder("smoothing")
    n = build.symbol("N")
    x, steps = build.argument("x", "float64", n), build.symbol("steps")
    build.arguments.append("steps")
    old = build.tensor("old", "float64", n)
    with build.loop(t=steps):
        with build.map(i=n) as i:
            build.assign(old[i], x[i])
        with build.map(i=Range.of(1, n - 1)) as i:
            build.assign(x[i], (old[i - 1] + old[i + 1]) * 0.5)
    return build.finish()


def smoothed(x, steps):
    x = x.copy()
    for _ in range(steps):
        x[1:-1] = (x[:-2] + x[2:]) * 0.5
    return x


def halving():
    """Halves x while its first element exceeds 1"""
    build = GraphBuilder("halving")
    n = build.symbol("N")
    x = build.argument("x", "float64", n)
    with build.while_(op("greater", x[0], 1.0)), build.map(i=n) as i:
        build.assign(x[i], x[i] * 0.5)
    return build.finish()


def wasteful():
    """x[0], by way of a temporary of N elements"""
    build = GraphBuilder("wasteful")
    x, n = build.argument("x", "float64", 1), build.symbol("N")
    temporary, y = build.tensor("temporary", "float64", n + 1), build.tensor("y", "float64", 1)
    with build.map(i=n + 1) as i:
        build.assign(temporary[i], x[0])
    with build.map(i=1) as i:
        build.assign(y[i], temporary[n])
    return build.finish(y)
