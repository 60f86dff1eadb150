"""The shape of the package's imports."""

import subprocess
import sys
from graphlib import TopologicalSorter

import grimp
import pytest


def test_no_modules_import_each_other():
    """Imports inside functions, and those for type checking, count too."""
    graph = grimp.build_graph("pkdsl", cache_dir=None)
    imports = {name: graph.find_modules_directly_imported_by(name) for name in graph.modules}
    order = list(TopologicalSorter(imports).static_order())  # a CycleError names the modules
    assert order.index("pkdsl.data.reading.cells") < order.index("pkdsl.results.fit")


@pytest.mark.parametrize(
    ("module", "heavy"),
    [
        ("tools.library", "sympy"),
        ("inputs.checking", "numba"),
        ("results.analyses.comparison", "numba"),
        ("estimation.methods.maximum_likelihood", "scipy.linalg"),
    ],
)
def test_a_command_starts_without_the_heavy_libraries_that_it_does_not_use(module, heavy):
    code = f"import sys, pkdsl.{module}; sys.exit({heavy!r} in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
