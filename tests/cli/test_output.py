import os
import stat
from pathlib import Path

import pytest

from pkdsl import UsageError
from pkdsl.output.files import NextFree, check_file, check_folder, new_file, new_folder

NAMES = ("a.csv", "b.csv", "best/*.csv")


def contents(folder):
    return {str(p.relative_to(folder)): p.read_text() for p in folder.rglob("*") if p.is_file()}


def test_output_appears_only_at_the_end_with_normal_permissions(tmp_path):
    target = tmp_path / "new" / "run"
    with new_folder(target, NAMES) as draft:
        (draft / "a.csv").write_text("a")
        assert not target.exists()
    with new_file(target / "b.csv") as draft:
        draft.write_text("b")
        assert not (target / "b.csv").exists()
    assert contents(tmp_path) == {"new/run/a.csv": "a", "new/run/b.csv": "b"}
    mask = os.umask(0)
    os.umask(mask)
    assert stat.S_IMODE(target.stat().st_mode) == 0o777 & ~mask
    assert stat.S_IMODE((target / "b.csv").stat().st_mode) == 0o666 & ~mask


def test_an_interruption_leaves_the_old_output_and_nothing_else(tmp_path):
    (tmp_path / "a.csv").write_text("old")
    with pytest.raises(KeyboardInterrupt), new_file(tmp_path / "a.csv", force=True) as draft:
        draft.write_text("half")
        raise KeyboardInterrupt
    with pytest.raises(KeyboardInterrupt), new_folder(tmp_path / "x" / "run", NAMES) as draft:
        (draft / "a.csv").write_text("half")
        raise KeyboardInterrupt
    assert [p.name for p in tmp_path.iterdir()] == ["a.csv"]
    assert contents(tmp_path) == {"a.csv": "old"}


def test_force_replaces_and_removes_only_what_the_command_writes(tmp_path):
    (tmp_path / "best").mkdir()
    for name in ("a.csv", "b.csv", "notes.txt", "best/c.csv", "best/mine.txt"):
        (tmp_path / name).write_text("old")
    with pytest.raises(UsageError, match="--force"):
        check_folder(tmp_path, NAMES)
    with new_folder(tmp_path, NAMES, force=True) as draft:
        (draft / "a.csv").write_text("new")
    assert contents(tmp_path) == {"a.csv": "new", "notes.txt": "old", "best/mine.txt": "old"}


def test_an_input_is_never_replaced_even_through_a_link(tmp_path):
    (tmp_path / "a.csv").write_text("data")
    (tmp_path / "link").symlink_to(tmp_path / "a.csv")
    with pytest.raises(UsageError, match="is an input"):
        check_file(tmp_path / "link", force=True, inputs=[None, str(tmp_path / "a.csv")])
    with pytest.raises(UsageError, match="is an input"):
        check_folder(tmp_path, NAMES, force=True, inputs=[tmp_path / "link"])


def test_an_empty_folder_is_filled_in_place(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with new_folder(".", NAMES) as draft:
        (draft / "a.csv").write_text("a")
    assert [p.name for p in Path().iterdir()] == ["a.csv"]


def test_output_that_another_run_wrote_meanwhile_is_kept(tmp_path):
    with pytest.raises(UsageError, match="meanwhile"), new_folder(tmp_path / "run", NAMES):
        (tmp_path / "run").mkdir()
        (tmp_path / "run" / "a.csv").write_text("theirs")
    assert contents(tmp_path) == {"run/a.csv": "theirs"}


def test_targets_of_the_wrong_kind_are_refused_before_any_work(tmp_path):
    (tmp_path / "file").write_text("x")
    with pytest.raises(UsageError, match="not a plain file"):
        check_file(tmp_path, force=True)
    with pytest.raises(UsageError, match="is a file, not a folder"):
        check_folder(tmp_path / "file", NAMES, force=True)
    with pytest.raises(UsageError, match="is a file, not a folder"):
        check_file(tmp_path / "file" / "below.csv")


def test_next_free_of_the_present_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert Path(NextFree(".")) == tmp_path.resolve() / "model.fit1"


def test_next_free_counts_up(tmp_path):
    (tmp_path / "theo.v2.fit1").mkdir()
    assert Path(NextFree(tmp_path / "theo.v2.pkm")) == tmp_path / "theo.v2.fit2"
