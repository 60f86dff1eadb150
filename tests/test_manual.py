"""The manual is true: its examples run, its links lead somewhere, and its references are whole.

A page's fenced blocks run in order, in one empty folder and one Python namespace of its own.

- `python`: run. Use `assert` for what the text claims, or `>>>` lines, which run as a doctest.
- `sh`: each line is a command, and must exit with 0. A `\\` at its end continues it.
- `console`: the lines that start with `$ ` are commands. The others show output, and are not
  compared; a command whose shown output holds `error:` must exit with 2, not 0.
- Any other language is not run.

`pkdsl ...` and `cd` run in this process, for speed; other commands, and lines with a pipe, a
redirection or `&&`, go to the shell. A comment on the line before a fence, which readers do not
see, changes what happens:

- `<!-- skip: why -->`: the block is not run (installing, running the tests, a benchmark).
- `<!-- file: model.pkm -->`: the block is saved under that name.

A page gets its data from `pkdsl examples NAME`, from `pkdsl simulate`, or from a `file:` block.
"""

import doctest
import json
import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest
from click.testing import CliRunner

import pkdsl
from pkdsl.cli import main
from pkdsl.results.storage.checksums import FILES
from pkdsl.results.storage.ownership import DERIVED

ROOT = Path(__file__).resolve().parents[1]
PAGES = sorted([ROOT / "README.md", *ROOT.glob("docs/*.md")])
DOCUMENTS = sorted({*PAGES, *ROOT.glob("*.md"), *ROOT.glob("benchmarks/*.md")})

BLOCK = re.compile(
    r"^(?:<!-- (?P<directive>skip|file): (?P<argument>[^\n]+?) -->\n+)?"
    r"```(?P<language>\w*)\n(?P<body>.*?)^```$",
    re.MULTILINE | re.DOTALL,
)


def commands(language, body):
    """Each command of a block, with the exit status that it must have."""
    body = body.replace("\\\n", " ")
    if language == "sh":
        return [(line, 0) for line in body.splitlines() if line.strip()]
    entries = (entry.partition("\n") for entry in re.split(r"(?m)^\$ ", body)[1:])
    return [(line, 2 if "error:" in shown else 0) for line, _, shown in entries]


def run_command(line):
    words = shlex.split(line, comments=True)
    plain = words and not {"|", ">", ">>", "<", "&&", ";"} & set(words)
    if plain and words[0] == "cd":
        os.chdir(words[1])
        return 0, ""
    if plain and words[0] == "pkdsl":
        result = CliRunner().invoke(main, words[1:], catch_exceptions=False)
        return result.exit_code, result.output
    done = subprocess.run(line, shell=True, capture_output=True, text=True, timeout=300)
    return done.returncode, done.stdout + done.stderr


def run_python(body, namespace, page, line):
    if body.startswith(">>>"):
        test = doctest.DocTestParser().get_doctest(body, namespace, page.name, str(page), line)
        runner = doctest.DocTestRunner(optionflags=doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE)
        assert not runner.run(test, clear_globs=False).failed
        namespace.update(test.globs)
    else:
        exec(compile("\n" * line + body, page, "exec"), namespace)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=os.pathsep)
    text, namespace = page.read_text(encoding="utf-8"), {"__name__": "__main__"}
    for block in BLOCK.finditer(text):
        line = text.count("\n", 0, block.start("body"))
        if block["directive"] == "skip":
            continue
        if block["directive"] == "file":
            Path(block["argument"]).parent.mkdir(parents=True, exist_ok=True)
            Path(block["argument"]).write_text(block["body"], encoding="utf-8")
        elif block["language"] == "python":
            run_python(block["body"], namespace, page, line)
        elif block["language"] in ("sh", "console"):
            for command, expected in commands(block["language"], block["body"]):
                status, output = run_command(command)
                assert status == expected, f"{page.name}:{line}: {command}\n{output}"


def prose(page):
    return BLOCK.sub("", (ROOT / page).read_text(encoding="utf-8"))


def anchors(page):
    """As GitHub makes them from the headings."""
    headings = re.findall(r"(?m)^#+ (.+)$", prose(page))
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def links(page):
    """The file and the anchor of each link within the repository."""
    for link in re.findall(r"\]\((?!https?:)([^)\s]+)\)", prose(page)):
        path, _, anchor = link.partition("#")
        yield (page.parent / path).resolve() if path else page, anchor


@pytest.mark.parametrize("page", DOCUMENTS, ids=lambda page: str(page.relative_to(ROOT)))
def test_links_lead_somewhere(page):
    broken = [
        f"{target}#{anchor}"
        for target, anchor in links(page)
        if not target.exists() or (anchor and anchor not in anchors(target))
    ]
    assert not broken


def test_the_readme_lists_every_page():
    assert set(ROOT.glob("docs/*.md")) <= {target for target, _ in links(ROOT / "README.md")}


def test_every_picture_is_shown():
    shown = {target for page in DOCUMENTS for target, _ in links(page)}
    assert set(ROOT.glob("docs/images/*")) <= shown


@pytest.mark.parametrize("name", main.commands)
def test_a_commands_options_are_listed(name):
    (row,) = re.findall(rf"(?m)^\| `{name} .*", prose("docs/commands.md"))
    listed = set(re.findall(r"--[\w-]+", row.split("|")[3])) | {"--force"}
    spellings = [{*option.opts, *option.secondary_opts} for option in main.commands[name].params]
    options = [names for names in spellings if min(names).startswith("--")]
    assert all(names & listed for names in options)
    assert listed <= {"--force"}.union(*options)


def test_every_public_name_is_listed():
    named = re.findall(r"`(?:pkdsl\.)?(\w+)", prose("docs/python.md"))
    assert set(pkdsl.__all__) <= set(named)


def test_the_fit_folder_is_described(tmp_path):
    example = pkdsl.examples("theophylline", out=tmp_path / "theo")
    pkdsl.fit(example / "model.pkm", example / "data.csv", starts=2, out=tmp_path / "fit")
    result = json.loads((tmp_path / "fit" / "result.json").read_bytes())
    keys = {*result, *result["omega"]["ETA_CL"], *result["starts"], *result["seconds"]}
    files = {name.removesuffix("*") for name in (*FILES, *DERIVED)}
    assert keys | files <= set(re.findall(r"`([^`]+)`", prose("docs/fitting.md")))
