"""import-linter holds the layers. This holds the files within them."""

import grimp
import networkx as nx

NOTEBOOK = "sdflow.ir.graph", "sdflow.files.pictures"
"""A notebook asks the graph itself for its picture."""


def test_no_files_import_each_other_in_a_circle():
    found = grimp.build_graph("sdflow", exclude_type_checking_imports=True, cache_dir=None)
    imports = nx.DiGraph({module: found.find_modules_directly_imported_by(module) for module in found.modules})
    imports.remove_edge(*NOTEBOOK)
    circles = [sorted(group) for group in nx.strongly_connected_components(imports) if len(group) > 1]
    assert circles == []
