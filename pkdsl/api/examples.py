"""The model library."""

import difflib
from collections.abc import Collection
from functools import partial
from importlib.resources import files
from importlib.resources.abc import Traversable
from pathlib import Path
from typing import overload

from pkdsl.errors import UsageError
from pkdsl.output.files import Earlier, PathLike, new_folder
from pkdsl.results.ownership import fit_files

FILES = ("model.pkm", "data.csv", "truth.pkm")
"""The last is the mechanism that a neural model has to learn. Other models have none."""


@overload
def examples(name: None = None) -> dict[str, str]: ...
@overload
def examples(name: str, *, out: PathLike | None = None, force: bool = False) -> Path: ...
def examples(
    name: str | None = None, *, out: PathLike | None = None, force: bool = False
) -> dict[str, str] | Path:
    """The library's names, each with its model's title; or copy one, and give its folder.

    The copy is `out/model.pkm` and `out/data.csv`. By default `out` is the model's name.
    """
    folders = {f.name: f for f in files("pkdsl.models").iterdir() if (f / FILES[0]).is_file()}
    if name is None:
        if out is not None:
            raise UsageError("say which example to copy; `pkdsl examples` lists them")
        return {
            key: _title((folders[key] / FILES[0]).read_text("utf-8")) for key in sorted(folders)
        }
    if name not in folders:
        near = difflib.get_close_matches(name.lower(), folders, 1)
        hint = f"did you mean {near[0]}?" if near else "`pkdsl examples` lists them"
        raise UsageError(f"there is no example {name!r}\nhelp: {hint}")
    target = Path(name if out is None else out)
    names = [file for file in FILES if (folders[name] / file).is_file()]
    copies = partial(_copied_files, folders.values())
    with new_folder(target, names, force=force, earlier=copies) as draft:
        for file in names:
            (draft / file).write_bytes((folders[name] / file).read_bytes())
    return target


def _copied_files(library: Collection[Traversable], folder: Path) -> Earlier:
    """A folder holds an earlier copy if one of its files is still the library's."""
    present = [folder / name for name in FILES if (folder / name).is_file()]
    found = []
    for example in () if fit_files(folder).files else library:
        copies = frozenset(file for file in present if (example / file.name).is_file())
        edited = frozenset(f for f in copies if f.read_bytes() != (example / f.name).read_bytes())
        found += [Earlier(copies, edited)] * (edited != copies)
    return min(found, key=lambda copy: len(copy.edited), default=Earlier())


def _title(text: str) -> str:
    return text.partition("$PROBLEM")[2].partition("\n")[0].strip()
