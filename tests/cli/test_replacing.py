"""What `--force` may replace, and what a failure or a second command leaves."""

import json
import os
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from itertools import count
from pathlib import Path

import pytest

import pkdsl
from pkdsl.output.files import NextFree, check_folder, new_file, new_files, new_folder
from pkdsl.output.seals import write_sealed
from pkdsl.results.storage.folder import save_fit
from pkdsl.results.storage.ownership import imported_files, run_files

RELEASED = Path(__file__).parents[1] / "released"
NAMES = ("a", "b", "c", "inner/d")
OLD = {"a": "old", "b": "old", "inner/d": "old", "mine": "mine"}
NEW = {"a": "new", "c": "new", "mine": "mine"}


def contents(folder):
    return {
        str(p.relative_to(folder)): p.read_bytes().decode("latin-1")
        for p in folder.rglob("*")
        if p.is_file()
    }


def fill(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)
    return folder


def replace(folder, text="new"):
    with new_folder(folder, NAMES, force=True) as draft:
        fill(draft, {"a": text, "c": text})


@pytest.fixture(scope="module")
def fit():
    return pkdsl.load_fit(RELEASED / "plain")


def before_move(monkeypatch, number, action):
    """Call `action` before a file or folder is moved for the `number`th time."""
    moves = count(1)

    def hooked(real):
        return lambda *paths: (next(moves) == number and action(), real(*paths))[1]

    for name in ("rename", "replace"):
        monkeypatch.setattr(os, name, hooked(getattr(os, name)))


@pytest.mark.parametrize("error", [KeyboardInterrupt(), PermissionError(13, "in use")])
@pytest.mark.parametrize("move", range(1, 8))
def test_a_failure_at_any_move_leaves_the_old_files(tmp_path, monkeypatch, move, error):
    def fail():
        raise error

    before_move(monkeypatch, move, fail)
    with pytest.raises(type(error)):
        replace(fill(tmp_path, OLD))
    assert contents(tmp_path) == OLD


@pytest.mark.parametrize("move", range(1, 8))
def test_a_kill_at_any_move_leaves_the_old_files_or_the_new(tmp_path, monkeypatch, move):
    folder, killed = fill(tmp_path / "run", OLD), tmp_path / "killed"
    before_move(monkeypatch, move, lambda: shutil.copytree(folder, killed))
    replace(folder)
    assert contents(folder) == NEW and not (folder / "inner").exists()
    check_folder(killed, NAMES, force=True)
    shown = {name: text for name, text in contents(killed).items() if not name.startswith(".")}
    assert shown in (OLD, NEW)


def test_a_fit_whose_replacement_was_killed_opens(fit, tmp_path, monkeypatch):
    folder = fit.save(tmp_path / "fit")
    before_move(monkeypatch, 6, lambda: shutil.copytree(folder, tmp_path / "killed"))
    fit.save(folder, force=True)
    assert pkdsl.load_fit(tmp_path / "killed").result == fit.result


def test_writers_at_once_never_mix_their_files(tmp_path):
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda k: replace(tmp_path / "run", str(k)), range(24)))
    files = contents(tmp_path / "run")
    assert set(files) == {"a", "c"} and files["a"] == files["c"]


def test_a_pair_of_files_arrives_together_or_not_at_all(tmp_path, monkeypatch):
    fill(tmp_path, OLD)
    before_move(monkeypatch, 8, sys.exit)
    with pytest.raises(SystemExit), new_files([tmp_path / n for n in "ab"], force=True) as drafts:
        for draft in drafts:
            draft.write_text("new")
    assert contents(tmp_path) == OLD


def test_a_full_disk_is_reported_with_the_name_that_was_given(tmp_path):
    with pytest.raises(OSError, match=r"rows\.csv"), new_file(tmp_path / "rows.csv"):
        raise OSError(28, "No space left on device")


def test_two_fits_that_want_the_next_folder_get_one_each(fit, tmp_path):
    first, second = NextFree(tmp_path / "m.pkm"), NextFree(tmp_path / "m.pkm")
    names = [save_fit(fit, folder, force=True).name for folder in (first, second)]
    assert names == ["m.fit1", "m.fit2"]


def test_force_takes_all_of_a_fit_and_none_of_the_users_files(fit, tmp_path):
    folder = shutil.copytree(RELEASED / "network", tmp_path / "fit")
    shutil.copytree(RELEASED / "bootstrapped/bootstrap", folder / "bootstrap")
    names = "report.html network_sketch.png bootstrap/plot.R bootstrap/bands.png sir/samples.csv"
    mine = dict.fromkeys(
        [*names.split(), "distill/best/notes", "distill/models/candidate99.pkm"], "mine"
    )
    unsealed = {  # without checksums, nothing shows that they were not edited
        f"distill/models/{file.stem}.edited.pkm": file.read_text()
        for file in folder.glob("distill/models/*")
    }
    fit.save(fill(folder, mine), force=True)
    assert contents(folder) == contents(fit.save(tmp_path / "fresh")) | mine | unsealed


@pytest.mark.parametrize("name", ["model.pkm", "data.csv", "result.json", "table.csv"])
def test_a_file_of_the_users_in_the_way_is_refused_even_with_force(fit, tmp_path, name):
    with pytest.raises(pkdsl.UsageError, match=f"{name} is not this command's"):
        fit.save(fill(tmp_path, {name: "mine"}), force=True)
    assert contents(tmp_path) == {name: "mine"}


def test_other_commands_keep_the_users_files_too(fit, tmp_path):
    mine = dict.fromkeys(["model.pkm", "samples.csv", "study.csv", "candidates.csv"], "mine")
    fill(tmp_path, mine)
    for command in (
        lambda: pkdsl.examples("saturable", out=tmp_path, force=True),
        lambda: pkdsl.bootstrap(fit, samples=2, out=tmp_path, force=True),
        lambda: pkdsl.sir(fit, samples=2, out=tmp_path, force=True),
        lambda: pkdsl.distill(RELEASED / "network", out=tmp_path, force=True),
        lambda: pkdsl.vpc(fit, tmp_path / "study.png", force=True),
    ):
        with pytest.raises(pkdsl.UsageError, match="even --force"):
            command()
    assert contents(tmp_path) == mine


def test_a_vpc_replaces_its_own_table(fit, tmp_path):
    for bins in (2, 3):
        pkdsl.vpc(fit, tmp_path / "vpc.svg", bins=bins, replicates=40, force=True)
    assert len((tmp_path / "vpc.csv").read_text().splitlines()) == 1 + 3 * 3
    assert set(contents(tmp_path)) == {"vpc.svg", "vpc.csv"}


def test_an_edited_model_is_kept_under_another_name(fit, tmp_path):
    for write in (
        lambda: fit.save(tmp_path / "fit", force=True),
        lambda: pkdsl.examples("saturable", out=tmp_path / "example", force=True),
    ):
        before = contents(write())
        fill(write(), {"model.pkm": "mine", "model.edited.pkm": "older"})
        kept = {"model.edited.pkm": "older", "model.edited2.pkm": "mine"}
        assert contents(write()) == before | kept


def test_a_fit_with_a_damaged_result_is_replaced(fit, tmp_path):
    fit.save(fill(fit.save(tmp_path / "fit"), {"result.json": "{"}), force=True)
    assert pkdsl.load_fit(tmp_path / "fit").result == fit.result


def test_force_does_not_reach_through_links(fit, tmp_path):
    other = shutil.copytree(RELEASED / "bootstrapped", tmp_path / "other")
    before, folder = contents(other), fit.save(tmp_path / "fit")
    (folder / "bootstrap").symlink_to(other / "bootstrap")
    (folder / "table.csv").unlink()
    (folder / "table.csv").symlink_to(other / "data.csv")
    fit.save(folder, force=True)
    assert contents(other) == before and pkdsl.load_fit(folder).result == fit.result


@pytest.mark.parametrize("change", [{"converged": False}, {"ofv": 0.0}, {"warnings": ["x"]}])
def test_any_edit_of_the_result_shows_but_its_layout_is_free(fit, tmp_path, change):
    path = fit.save(tmp_path / "fit") / "result.json"
    result = json.loads(path.read_text())
    path.write_text(json.dumps(result, sort_keys=True))
    assert pkdsl.load_fit(path.parent).result == fit.result
    path.write_text(json.dumps(result | change))
    with pytest.raises(pkdsl.UsageError, match=r"result\.json has been edited"):
        pkdsl.load_fit(path.parent)


@pytest.mark.parametrize("encoding", ["cp1252", "cp437", "ascii"])
def test_any_console_encoding_prints(tmp_path, encoding):
    model = tmp_path / "model.pkm"
    model.write_text("$PROBLEM ∝ 体重\n$THETA A = 1\n$SIGMA E = 1\n$ERROR Y = A + E", "utf-8")
    command = [sys.executable, "-m", "pkdsl", "check", model]
    done = subprocess.run(
        command, capture_output=True, env=os.environ | {"PYTHONIOENCODING": encoding}
    )
    assert done.returncode == 0 and b"Y = " in done.stdout


def test_a_report_never_lands_beside_a_fit_that_replaced_its_own(fit, tmp_path, monkeypatch):
    def replace_the_fit(*_):
        pkdsl.load_fit(RELEASED / "network/distill/best").save(tmp_path, force=True)
        return "page"

    monkeypatch.setattr("pkdsl.tools.report.gallery", lambda *_: {})
    monkeypatch.setattr("pkdsl.tools.report.page", replace_the_fit)
    with pytest.raises(pkdsl.UsageError, match="has replaced the fit"):
        pkdsl.report(fit.save(tmp_path), replicates=40)
    assert not (tmp_path / "report.html").exists()


def test_an_import_is_told_from_a_fit_of_it_and_from_the_users_model(fit, tmp_path):
    imported = {"model.pkm": "$THETA A = 1\n; Translated from run1.ctl.\n", "data.csv": "ID"}
    assert len(imported_files(fill(tmp_path / "import", imported)).files) == 2
    assert not imported_files(fill(fit.save(tmp_path / "fit"), imported)).files
    assert not imported_files(fill(tmp_path / "own", imported | {"model.pkm": "mine"})).files


def test_an_edited_candidate_model_is_known(tmp_path):
    (tmp_path / "models").mkdir()
    models = [tmp_path / f"models/candidate{k}.pkm" for k in (1, 2)]
    rows = "".join(f",models/{model.name},\n" for model in models)
    (tmp_path / "candidates.csv").write_text(f"network,form,formula,parameters,\n{rows}")
    for model in models:
        write_sealed(model, "$THETA CL = 1")
    models[1].write_text(models[1].read_text().replace("CL = 1", "CL = 2"))
    found = run_files(tmp_path)
    assert found.files > set(models) and found.edited == {models[1]}
