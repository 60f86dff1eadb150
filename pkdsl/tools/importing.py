"""`pkdsl import`: a NONMEM control stream to a folder with a model and its data."""

from pathlib import Path

from pkdsl.data import read_study, write_csv
from pkdsl.nonmem import named_data, translate
from pkdsl.output.files import PathLike, check_folder, new_folder
from pkdsl.output.messages import show_notes
from pkdsl.output.seals import write_sealed
from pkdsl.results.storage.ownership import imported_files

FILES = ("model.pkm", "data.csv")


def import_run(
    path: PathLike, out: PathLike, method: str | None, estimates: PathLike | None, force: bool
) -> Path:
    inputs = [path, named_data(path), estimates]
    check_folder(out, FILES, force=force, inputs=inputs, earlier=imported_files)
    translation = translate(path, method=method, estimates=estimates)
    study = read_study(translation.data, translation.model, design=True)
    show_notes(translation.notes, study.notes)
    with new_folder(out, FILES, force=force, inputs=inputs, earlier=imported_files) as folder:
        write_csv(translation.data, folder / "data.csv")
        text = _with_notes(translation.text, translation.notes, path)
        write_sealed(folder / "model.pkm", text, [folder / "data.csv"])
    return Path(out) / "model.pkm"


def _with_notes(text: str, notes: tuple[str, ...], path: PathLike) -> str:
    stream = Path(path)
    lines = [
        f"Translated from {stream.name}.",
        *(n.replace(str(stream), stream.name) for n in notes),
    ]
    return text + "\n" + "".join(f"; {' '.join(line.split())}\n" for line in lines)
