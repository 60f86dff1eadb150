import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest
from click.testing import CliRunner

import pkdsl
from pkdsl.cli import main
from pkdsl.cli.commands import make_command
from pkdsl.engines.contract import ENGINES
from pkdsl.engines.export.standalone import TARGETS

REGIMEN = "simulate t/model.pkm --dose 300 --times 1:24:1 --set WT=70"

EVERY_HELP = """
from pkdsl.cli import main
for words in [[], *([name] for name in main.commands)]:
    main([*words, "--help"], standalone_mode=False)
"""

NEW_COMMAND = """
from typing import Annotated
from pkdsl.api.declaration import Option, Reply

def double(
    fit,
    *,
    top_dose: Annotated[float | None, Option("The highest.", "AMT")] = 1.5,
    cov: Annotated[bool, Option("With errors.")] = True,
):
    return fit, top_dose, cov

def command(**given):
    return Reply(repr(double(**given)))
"""


@pytest.fixture
def run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    pkdsl.examples("theophylline", out="t")

    def invoke(line, status=0):
        result = CliRunner().invoke(main, line, catch_exceptions=False)
        assert result.exit_code == status, result.output
        assert "\x1b" not in result.output and "\r" not in result.output
        return result

    return invoke


def test_help_imports_nothing_heavy():
    command = [sys.executable, "-X", "importtime", "-c", EVERY_HELP]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "click" in imported
    assert not imported & {"numpy", "sympy", "pandas", "lark", "rich", "matplotlib", "numba"}


def test_the_choices_are_those_that_the_functions_take():
    def choices(command, option):
        options = main.commands[command].params
        return next(set(p.type.choices) for p in options if p.name == option)

    assert choices("fit", "engine") == set(ENGINES)
    assert choices("export", "to") == {*TARGETS, "nonmem"}


def test_a_module_becomes_a_command_by_its_signature(tmp_path, monkeypatch):
    (tmp_path / "double.py").write_text(NEW_COMMAND)
    monkeypatch.syspath_prepend(tmp_path)
    command = make_command("double", "double")

    def run(line):
        return CliRunner().invoke(command, line)

    assert run("run1").stdout == "('run1', 1.5, True)\n"
    assert run("run1 --top-dose 2 --no-cov").stdout == "('run1', 2.0, False)\n"
    assert run("run1 --top-dose much").exit_code == run("").exit_code == 2
    assert "--top-dose AMT" in run("--help").stdout


def test_examples_are_listed_and_copied(run):
    assert "Theophylline: one compartment" in run("examples").stdout
    run("examples saturable")
    assert sorted(p.name for p in Path("saturable").iterdir()) == ["data.csv", "model.pkm"]
    assert "--force" in run("examples saturable", 2).stderr
    assert "did you mean theophylline" in run("examples theophyline", 2).stderr


def test_check_shows_the_model_and_counts_the_data(run):
    assert "subjects" not in run("check t/model.pkm").stdout
    with Path("t/model.pkm").open("a") as file:
        file.write("$IGNORE WT > 86\n$THETA SPARE = 1\n")
    result = run("check t/model.pkm t/data.csv")
    assert "DADT(depot) = -KA*depot" in result.stdout
    assert " ".join(result.stdout.split()).endswith(
        "subjects 11 doses 11 observations 121 rows dropped 12"
    )
    assert result.stderr.startswith("warning: t/model.pkm: the theta SPARE has no effect")


def test_check_reports_all_errors_at_once(run):
    text = Path("t/model.pkm").read_text().replace("TVKA *", "TVAK *").replace("C + ADD", "C + AD")
    Path("bad.pkm").write_text(text)
    result = run("check bad.pkm", 2)
    assert (result.stderr.count("error:"), result.stdout) == (2, "")


@pytest.mark.parametrize(
    "line, message",
    [
        ("check absent.pkm", "absent.pkm"),
        ("check t/model.pkm absent.csv", "absent.csv"),
        (REGIMEN, "Say what to make"),
        (f"{REGIMEN} --summary --set WT", "NAME=VALUE"),
        (f"{REGIMEN} --summary --set WT=80", "set twice"),
        ("simulate t/model.pkm t/data.csv --out t/data.csv --force", "is an input"),
        ("predict t/model.pkm t/data.csv --out t/model.pkm --force", "is an input"),
    ],
)
def test_bad_input_is_a_message_and_status_2(run, line, message):
    assert message in run(line, 2).stderr


def test_simulate_prints_results_and_notes_apart(run):
    result = run(f"{REGIMEN} --subjects 20 --summary --out s.csv --plot s.png")
    assert "Wrote s.csv and s.png" in result.stderr
    assert [line.split()[0] for line in result.stdout.splitlines()][1:3] == ["AUC", "Cmax"]
    seed = result.stderr.split("--seed ")[1].split()[0]
    run(f"{REGIMEN} --subjects 20 --seed {seed} --threads 1 --out again.csv")
    assert Path("again.csv").read_bytes() == Path("s.csv").read_bytes()
    assert Path("s.png").read_bytes().startswith(b"\x89PNG")
    assert "480" in run("check t/model.pkm s.csv").stdout


def test_predict_writes_every_row(run):
    run("predict t/model.pkm t/data.csv --out p.csv --samples 200")
    rows = pd.read_csv("p.csv", na_values=".")
    assert len(rows) == 144
    samples = rows.query("EVID == 0")
    assert 0.85 < samples.DV.between(samples.DV_LOW, samples.DV_HIGH).mean() < 1


def test_an_interruption_is_one_line_and_leaves_nothing(run, monkeypatch):
    def interrupt(*arguments, **options):
        raise KeyboardInterrupt

    monkeypatch.setattr("pkdsl.tools.simulate.write_csv", interrupt)
    assert run(f"{REGIMEN} --seed 1 --out s.csv", 130).stderr == "interrupted\n"
    assert [path.name for path in Path().iterdir()] == ["t"]


def test_a_closed_pipe_ends_quietly():
    command = [sys.executable, "-m", "pkdsl", "examples"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        process.stdout.close()
        assert process.stderr.read() == b""


@pytest.mark.parametrize("lines", [1, 300])
def test_a_models_text_in_place_of_its_path_points_to_parse(lines):
    with pytest.raises(pkdsl.UsageError, match="use pkdsl.parse"):
        pkdsl.fit("$PROBLEM text\n" * lines, {"ID": [1], "TIME": [0], "DV": [1]})
