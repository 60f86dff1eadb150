"""An exported module stands alone, is clean code, and keeps users' text as text."""

import ast
import runpy
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from click.testing import CliRunner
from hard_models import CASES
from numpy.testing import assert_allclose

import pkdsl
from pkdsl.cli import main

TITLE = r'''A "title" with \N, \x, """, C:\users\ and {{ braces }} ''' + "that goes on and on " * 9
NAMES = [
    "lambda",
    "np",
    "torch",
    "self",
    "y0",
    "math",
    "where",
    "I",
    "keys",
    "rates",
    "dose_age",
    "Partials",
    "exp_2",
    "_keys",
]

AWKWARD = (
    f"$PROBLEM {TITLE}\n"
    + "".join(
        f'$THETA {name} = {k + 1} ; noqa """ \\ {"wide " * 30}\n' for k, name in enumerate(NAMES)
    )
    + r"""
$INPUT class = "Weight's \ (kg)"
$COMPARTMENTS def, output
$OMEGA None = 0.1
$DES
  DADT(def) = -lambda*EXP(None)*def/10
  DADT(output) = 0
$ERROR Y = def*class + """
    + " + ".join(f"{name}**2" for name in NAMES[1:])
)


def test_any_name_and_any_title(exported, target):
    module = exported(AWKWARD, target)
    records = {"TIME": [0, 2], "AMT": [100, 0], "Weight's \\ (kg)": [3, 3]}
    expected = 300 * np.exp(-0.4) + sum(k**2 for k in range(2, len(NAMES) + 1))
    assert TITLE.strip() == module.TITLE
    assert list(module.PARAMETERS) == [*NAMES, "None"]
    assert_allclose(module.predict(records, {"lambda": 2})[1], expected, rtol=1e-7)
    if target == "torch":
        found = module.Model().predict(records, {"None": np.log(2)})
        assert_allclose(found[1].item(), expected, rtol=1e-7)


@pytest.mark.parametrize("settings", [["--isolated"], ["--config", "pyproject.toml"]])
def test_it_passes_ruff(exported, tmp_path, settings):
    for k, text in enumerate([AWKWARD, *(text for text, _ in CASES.values())]):
        sources = [exported(text, target).SOURCE for target in ("scipy", "torch")]
        sources.append(pkdsl.export(pkdsl.parse(text), to="torch", bare=True))
        for kind, source in enumerate(sources):
            (tmp_path / f"model_{k}_{kind}.py").write_text(source, encoding="utf-8")
    command = [
        sys.executable,
        "-m",
        "ruff",
        "check",
        "--no-cache",
        "--output-format=concise",
        *settings,
        tmp_path,
    ]
    done = subprocess.run(command, cwd=Path(__file__).parents[2], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout


def test_it_imports_only_its_own_libraries(exported, target):
    tree = ast.parse(exported(CASES["networks of amounts"][0], target).SOURCE)
    modules = {node.module for node in ast.walk(tree) if isinstance(node, ast.ImportFrom)}
    modules |= {
        a.name for node in ast.walk(tree) if isinstance(node, ast.Import) for a in node.names
    }
    libraries = {module.partition(".")[0] for module in modules} - sys.stdlib_module_names
    assert libraries == {"numpy", *{"scipy": ["scipy"], "torch": ["torch", "torchdiffeq"]}[target]}


def test_it_checks_itself_and_notices_a_change(exported, target, tmp_path, capsys):
    source, path = exported(CASES["a timer"][0], target).SOURCE, tmp_path / "model.py"
    for text, status in (source, 0), (source.replace("0.1 * b", "0.1001 * b"), 1):
        path.write_text(text, encoding="utf-8")
        with pytest.raises(SystemExit) as stop:
            runpy.run_path(path, run_name="__main__")
        assert stop.value.code == status
    assert "DIFFER" in capsys.readouterr().out


def test_the_command_writes_a_module_that_runs_without_pkdsl(tmp_path):
    model, out = tmp_path / "model.pkm", tmp_path / "module.py"
    model.write_text(CASES["a timer"][0])
    arguments = ["export", str(tmp_path), "--to", "scipy", "--out", str(out)]
    assert CliRunner().invoke(main, arguments).exit_code == 0
    assert CliRunner().invoke(main, arguments).exit_code == 2
    assert out.read_text() == pkdsl.export(model, to="scipy")
    code = f"import sys; sys.modules['pkdsl'] = None\n{out.read_text()}"
    (tmp_path / "alone.py").write_text(code)
    subprocess.run([sys.executable, "alone.py"], cwd=tmp_path, check=True)


def test_refusals():
    untrained = pkdsl.parse("$COMPARTMENTS a\n$DES DADT(a) = -NN(a)\n$ERROR Y = a")
    with pytest.raises(pkdsl.ModelError, match="fit the model first"):
        pkdsl.export(untrained, to="scipy")
    with pytest.raises(pkdsl.UsageError, match="scipy, torch"):
        pkdsl.export(untrained, to="jax")
