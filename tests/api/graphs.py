"""Small graphs for the tests of calling."""

from sdflow.ir import GraphBuilder, Result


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
