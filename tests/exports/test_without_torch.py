"""torch is an extra: only running its engine or its modules needs it."""

import runpy
import subprocess
import sys

import pytest
import torch
from click.testing import CliRunner
from hard_models import CASES

import pkdsl
from pkdsl.cli import main
from pkdsl.engines.torch.bare import entry_key

EXPORTS = """
import sys
sys.modules["torch"] = sys.modules["torchdiffeq"] = None
import pkdsl
pkdsl.export("model.pkm", to="torch", out="whole.py")
pkdsl.export("model.pkm", to="torch", out="bare.py", bare=True)
"""


def test_both_torch_modules_are_written_without_it(tmp_path):
    (model := tmp_path / "model.pkm").write_text(CASES["networks of amounts"][0])
    command = [sys.executable, "-c", EXPORTS]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=True)
    assert done.stderr.count("tried with SciPy's solver") == 1
    assert (tmp_path / "bare.py").read_text() == pkdsl.export(model, to="torch", bare=True)
    with pytest.raises(SystemExit) as stop:
        runpy.run_path(tmp_path / "whole.py", run_name="__main__")
    assert stop.value.code == 0


@pytest.mark.parametrize(
    ("command", "library"), [("fit", "torch"), ("simulate", "torchdiffeq"), ("predict", "torch")]
)
def test_the_engine_names_the_install_command_before_anything_is_read(
    command, library, monkeypatch, tmp_path
):
    monkeypatch.setitem(sys.modules, library, None)
    (broken := tmp_path / "broken").write_text("$NONSENSE")
    files = [str(broken), str(broken), "--out", str(tmp_path / "out")]
    result = CliRunner().invoke(main, [command, *files, "--engine", "torch"])
    assert result.exit_code == 2 and 'pip install "pkdsl[torch]"' in result.output
    assert not (tmp_path / "out").exists()


def test_the_bare_module_avoids_every_attribute_of_the_containers():
    taken = {*dir(torch.nn.ParameterDict()), *dir(torch.nn.ModuleDict())}
    names = taken | {name.rstrip("_") for name in taken}
    keys = set(map(entry_key, names))
    assert not keys & taken and len(keys) == len(names)
