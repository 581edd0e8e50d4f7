"""A transformation of your own. Importing it puts it in `catalog()`, the editor's menus and recipes.

A package can offer it to every program with an entry point:

    [project.entry-points."sdflow.transformations"]
    ReverseMap = "my_package:ReverseMap"
"""

from dataclasses import dataclass

import numpy as np

import sdflow
from sdflow import Refusal
from sdflow.ir import Axis, Graph, Map
from sdflow.symbolic import Range
from sdflow.transformations import Transformation, catalog


@dataclass(frozen=True)
class ReverseMap(Transformation[Map]):
    """Run one parameter of a map from its last value to its first, to start where the cache is still warm.

    before: map i in 0:N: body
    after:  map i in N - 1:-1:-1: body

    position  which parameter
    """

    position: int = 0

    def sites(self, graph: Graph) -> list[Map]:
        return [node for node in graph.all(Map) if 0 <= self.position < len(node.params)]

    def check(self, graph: Graph, site: Map) -> Refusal | None:
        if site not in self.sites(graph):
            return Refusal(f"the map has no parameter at position {self.position}.")
        axis = site.params[self.position]
        if any(axis.name in derivation.sources for node in site.all(Map) for derivation in node.derived):
            return Refusal(f"an index is derived from {axis.name}, which therefore counts from zero.")
        return None if axis.range.step.is_constant else Refusal(f"the step of {axis} is not a constant.")

    def rewrite(self, graph: Graph, site: Map) -> Map:
        axis = site.params[self.position]
        start, step = axis.range.start, axis.range.step
        backwards = Axis(axis.name, Range(axis.range.at(axis.length - 1), start - step, -step))
        site.params = tuple(backwards if param is axis else param for param in site.params)
        return site


def double(x):
    return 2 * x


def main():
    x = np.arange(5.0)
    graph = sdflow.program(double).to_graph(x)
    catalog()["ReverseMap"]().apply(graph)
    print(graph)
    np.testing.assert_array_equal(sdflow.compile(graph)(x), double(x))


if __name__ == "__main__":
    main()
