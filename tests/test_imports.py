"""The shape of the package's imports."""

from graphlib import TopologicalSorter

import grimp


def test_no_modules_import_each_other():
    """Imports inside functions, and those for type checking, count too."""
    graph = grimp.build_graph("pkdsl", cache_dir=None)
    imports = {name: graph.find_modules_directly_imported_by(name) for name in graph.modules}
    order = list(TopologicalSorter(imports).static_order())  # a CycleError names the modules
    assert order.index("pkdsl.data.reading.cells") < order.index("pkdsl.results.fit")
