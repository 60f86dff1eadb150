"""The model library."""

import difflib
from collections.abc import Collection
from functools import partial
from importlib.resources import files
from importlib.resources.abc import Traversable
from pathlib import Path

from pkdsl.errors import UsageError
from pkdsl.output.files import Earlier, PathLike, new_folder
from pkdsl.results.storage.ownership import fit_files

FILES = ("model.pkm", "data.csv", "truth.pkm")
"""The last is the mechanism that a neural model has to learn. Other models have none."""


def titles() -> dict[str, str]:
    folders = _folders()
    return {name: _title((folders[name] / FILES[0]).read_text("utf-8")) for name in sorted(folders)}


def copy_example(name: str, out: PathLike, force: bool) -> Path:
    folders, target = _folders(), Path(out)
    if name not in folders:
        near = difflib.get_close_matches(name.lower(), folders, 1)
        hint = f"did you mean {near[0]}?" if near else "`pkdsl examples` lists them"
        raise UsageError(f"there is no example {name!r}\nhelp: {hint}")
    names = [file for file in FILES if (folders[name] / file).is_file()]
    copies = partial(_copied_files, folders.values())
    with new_folder(target, names, force=force, earlier=copies) as draft:
        for file in names:
            (draft / file).write_bytes((folders[name] / file).read_bytes())
    return target


def _folders() -> dict[str, Traversable]:
    return {f.name: f for f in files("pkdsl.models").iterdir() if (f / FILES[0]).is_file()}


def _copied_files(library: Collection[Traversable], folder: Path) -> Earlier:
    """A folder holds an earlier copy if one of its files is still the library's."""
    present = [folder / name for name in FILES if (folder / name).is_file()]
    found = []
    for example in () if fit_files(folder).files else library:
        copies = frozenset(file for file in present if (example / file.name).is_file())
        edited = frozenset(f for f in copies if f.read_bytes() != (example / f.name).read_bytes())
        if edited != copies:
            found.append(Earlier(copies, edited))
    return min(found, key=lambda copy: len(copy.edited), default=Earlier())


def _title(text: str) -> str:
    return text.partition("$PROBLEM")[2].partition("\n")[0].strip()
