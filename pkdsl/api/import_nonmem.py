"""`pkdsl import`: a NONMEM control stream to a folder with a model and its data."""

import logging
from os import PathLike
from pathlib import Path

from pkdsl.data import read_study, write_csv
from pkdsl.nonmem import named_data, translate
from pkdsl.output.files import check_folder, new_folder
from pkdsl.results.ownership import imported_files

logger = logging.getLogger(__name__)
FILES = ("model.pkm", "data.csv")


def import_nonmem(
    path: str | PathLike[str],
    *,
    out: str | PathLike[str],
    method: str | None = None,
    force: bool = False,
) -> Path:
    """Write `out/model.pkm` and `out/data.csv`, which give NONMEM's objective function value.

    `method` replaces the stream's own, and is needed where pkdsl lacks that one. What was skipped
    or rewritten is logged, and listed at the end of the model. Returns the model's path.
    """
    inputs = [path, named_data(path)]
    check_folder(out, FILES, force=force, inputs=inputs, earlier=imported_files)
    translation = translate(path, method=method)
    study = read_study(translation.data, translation.model, design=True)
    for note in (*translation.notes, *study.notes):
        logger.warning(note)
    with new_folder(out, FILES, force=force, inputs=inputs, earlier=imported_files) as folder:
        (folder / "model.pkm").write_text(
            _with_notes(translation.text, translation.notes, path), encoding="utf-8"
        )
        write_csv(translation.data, folder / "data.csv")
    return Path(out) / "model.pkm"


def _with_notes(text: str, notes: tuple[str, ...], path: str | PathLike[str]) -> str:
    stream = Path(path)
    lines = [
        f"Translated from {stream.name}.",
        *(n.replace(str(stream), stream.name) for n in notes),
    ]
    return text + "\n" + "".join(f"; {' '.join(line.split())}\n" for line in lines)
