from sdflow.analysis import cost_of, value_at
from sdflow.ir import Axis, Edge, GraphBuilder, IndexFacts, Map, MatMul, Split
from sdflow.symbolic import Range, ceil_div, expr, sym

M, N, i, j = map(sym, "MNij")
SIZES = {"M": 10, "N": 100}


def builder():
    build = GraphBuilder()
    build.symbol("M"), build.symbol("N")
    return build


def test_a_matrix_product_moves_each_operand_once():
    build = builder()
    a, b, c = (
        build.argument("a", "float32", M, N),
        build.argument("b", "float32", N, M),
        build.tensor("c", "float32", M, M),
    )
    build.call(MatMul(), a=a, b=b, out=c)
    graph = build.finish(c)
    whole = cost_of(graph)
    assert (whole.bytes_read, whole.bytes_written, whole.operations) == (8 * M * N, 4 * M * M, 2 * M * M * N)
    assert [cost_of(edge).bytes for edge in graph.all(Edge)] == [4 * M * N, 4 * M * N, 4 * M * M]


def test_loops_repeat_and_neighbours_come_from_cache():
    build = builder()
    a, b = (build.argument(name, "float64", N) for name in "ab")
    with build.loop(t=M), build.map(i=Range.of(1, N - 1)):
        build.assign(b[i], a[i - 1] + a[i] + a[i + 1])
    whole = cost_of(build.finish())
    assert (whole.bytes_read, whole.bytes_written, whole.operations) == (8 * M * N, 8 * M * (N - 2), 2 * M * (N - 2))


def test_gaps_and_triangles():
    build = builder()
    a, b = build.argument("a", "float32", 4 * N), build.argument("b", "float32", N)
    with build.map(i=N):
        build.assign(b[i], a[4 * i])
    with build.map(i=N), build.map(j=i):
        build.assign(b[i], 1, "add")
    strided, triangular = (cost_of(scope) for scope in build.finish().body.statements())
    assert value_at(strided.bytes_read, SIZES) == 400
    assert value_at(triangular.operations, SIZES) == sum(range(100))


def test_skipped_iterations_cost_nothing():
    build = builder()
    a = build.argument("a", "float32", N)
    tile = Map((Axis("t", Range.of(32)),), (Split(Axis("i", Range.of(N)), "o", "t", expr(32)),))
    with build.map(o=ceil_div(N, 32)), build.inside(tile):
        build.assign(a[i], a[i] * 2)
    whole = cost_of(build.finish())
    assert (whole.bytes, whole.operations) == (8 * N, N)


def test_work_that_depends_on_data_has_no_number():
    build = builder()
    x, y = build.argument("x", "float32", N), build.argument("y", "float32", M)
    offsets = build.argument("pos", "int32", M + 1, facts=IndexFacts(Range.of(N + 1), sorted=True))
    with build.map(i=M), build.map(p=Range(build.bind("lo", offsets[i]), build.bind("hi", offsets[i + 1]))) as p:
        build.assign(y[i], x[p], "add")
    whole = cost_of(build.finish())
    assert value_at(whole.operations, SIZES) is None
    assert value_at(whole.bytes, SIZES) == 4 * (100 + 11 + 2 * 10)
