"""The shape of the package's imports."""

import re
import subprocess
import sys
from graphlib import TopologicalSorter
from pathlib import Path

import grimp
import pytest

import pkdsl


def test_no_modules_import_each_other():
    """Imports inside functions, and those for type checking, count too."""
    graph = grimp.build_graph("pkdsl", cache_dir=None)
    imports = {name: graph.find_modules_directly_imported_by(name) for name in graph.modules}
    order = list(TopologicalSorter(imports).static_order())  # a CycleError names the modules
    assert order.index("pkdsl.data.reading.cells") < order.index("pkdsl.results.fit")


def test_modules_that_are_imported_by_name_lie_in_the_same_package():
    """The contracts cannot see `import_module`."""
    root = Path(pkdsl.__file__).parent
    for file in root.glob("*/**/*.py"):
        named = re.findall(r'import_module\(\s*f?"pkdsl\.(\w+)', file.read_text(encoding="utf-8"))
        assert set(named) <= {file.relative_to(root).parts[0]}, file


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
