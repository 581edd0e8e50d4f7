"""A large graph for the benchmarks of files and the editor."""

from sdflow import ir
from sdflow.errors import Location


def large_graph(nodes: int) -> ir.Graph:
    """One state of stencils and row sums, each reading the results of earlier ones, with at least `nodes` nodes."""
    build = ir.GraphBuilder("large")
    m, n = build.symbol("M", 64), build.symbol("N", 64)
    made = [build.argument("x", "float32", m, n)]
    count = 1
    while count < nodes:
        step = len(made)
        build.location = Location("large.py", step)
        near, far = made[-1], made[max(step - 1 - step % 4, 0)]
        made.append(build.tensor(f"t{step}", "float32", m, n))
        if step % 3:
            with build.map(i=m, j=n) as (i, j):
                build.assign(made[-1][i, j], near[i, j] * (step / 8) + far[i, (j + step) % n])
        else:
            with build.map(i=m) as i:
                total = build.register("total", "float32", 0)
                with build.map(j=n) as j:
                    build.assign(total, near[i, j], "add")
                with build.map(j=n) as j:
                    build.assign(made[-1][i, j], far[i, j] / total)
        count += len(build.statements[-1].all(ir.Node)) + 1
    return build.finish(made[-1])
