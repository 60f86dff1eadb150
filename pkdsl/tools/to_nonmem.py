"""`pkdsl export --to nonmem`: a model with its data, or a fit, to a folder that NONMEM can run."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from pkdsl.data import Study, write_csv
from pkdsl.inputs.arguments import ModelLike, input_files, is_fit, read_fit, read_pair
from pkdsl.language import check_text
from pkdsl.likelihood.jobs import open_job, typical_values
from pkdsl.likelihood.options import Options
from pkdsl.likelihood.problem import approximation_for, with_default_method
from pkdsl.model.ir import Block, Model
from pkdsl.model.methods import POOLED, Method, steps
from pkdsl.model.parameters import parameter_vector
from pkdsl.model.stages.program import MEAN
from pkdsl.nonmem.export.data.columns import subject_numbers
from pkdsl.nonmem.export.exporter import export
from pkdsl.nonmem.export.model.observations import LOSS_ERROR
from pkdsl.nonmem.export.stream import DATA_FILE
from pkdsl.output.files import Earlier, PathLike, check_folder, new_folder
from pkdsl.output.messages import show_notes
from pkdsl.output.seals import edited_files, write_sealed
from pkdsl.version import VERSION

STREAM_FILE, SUBJECTS_FILE = "model.ctl", "subjects.csv"
FILES = (STREAM_FILE, DATA_FILE, SUBJECTS_FILE)
_WRITTEN_BY = "Written by pkdsl"


def to_nonmem(given: ModelLike, data: Any, out: PathLike | None, force: bool) -> str:
    """Returns the control stream."""
    inputs = [*input_files(given), data]
    if out is not None:
        check_folder(out, FILES, force=force, inputs=inputs, earlier=_exported_files)
    fit = read_fit(given) if is_fit(given) else None  # type: ignore[arg-type]
    model, study, notes = read_pair(fit or given, data)
    check_text(model)
    methods = _methods(model, study, fit.result["method"] if fit else None)
    remark = f"{_WRITTEN_BY} {VERSION}, for NONMEM 7.4 or later."
    if fit and data is None and not model.settings.loss:
        remark += (
            f" At these initial values, the data's OFV by {methods[-1].name} is {fit.ofv:.3f}."
        )
    if fit and fit.result.get("estimated") and not fit.converged:
        notes.append(f"these estimates are from a fit that had {fit.result['message']}")
    written = export(_with_loss_as_error(model, study), study, methods, remark)
    numbers = subject_numbers(study)
    is_renumbered = [f"{number:.0f}" for number in numbers] != list(study.ids)
    notes += [f"the subjects have new IDs, which {SUBJECTS_FILE} lists"] * is_renumbered
    show_notes(notes, written.notes)
    if out is not None:
        with new_folder(out, FILES, force=force, inputs=inputs, earlier=_exported_files) as folder:
            (folder / DATA_FILE).write_text(written.data, encoding="ascii", newline="\n")
            if is_renumbered:
                write_csv({"ID": numbers, "original": study.ids}, folder / SUBJECTS_FILE)
            write_sealed(folder / STREAM_FILE, written.text, _companions(folder))
    return written.text


def _methods(model: Model, study: Study, of_fit: str | None) -> list[Method]:
    if of_fit and model.settings.method and steps(model.settings.method)[-1:] == steps(of_fit):
        of_fit = None  # the model also has the steps before
    names = of_fit or model.settings.method or with_default_method(model, study, Options()).method
    chosen = steps(names) if names else [approximation_for(model, study, Options())]
    is_pooled = model.settings.loss or not (model.etas or chosen[-1].is_sampled)
    return [POOLED] if is_pooled else chosen


def _with_loss_as_error(model: Model, study: Study) -> Model:
    """A loss has the minimum of a normal likelihood, whose variance is the loss itself."""
    if not model.settings.loss:
        return model
    variance = 1.0
    if all(network.weights for network in model.networks):
        engine = open_job(model, study, Options(), [MEAN], study.observed)
        dv, predicted = (
            study.dv[study.observed],
            typical_values(engine, parameter_vector(model))[:, 0],
        )
        variance = float(
            np.mean((dv - predicted) ** 2 / (dv if model.settings.loss == "WMSE" else 1))
        )
    unused = (
        replace(b, rows=tuple((0.0,) * len(r) for r in b.rows), fixed=True, per=None)
        for b in model.sigmas
    )
    return replace(model, sigmas=(*unused, Block((LOSS_ERROR,), ((variance,),))))


def _companions(folder: Path) -> list[Path]:
    return [folder / name for name in FILES[1:] if (folder / name).is_file()]


def _exported_files(folder: Path) -> Earlier:
    stream = folder / STREAM_FILE
    if not stream.is_file() or f"\n; {_WRITTEN_BY} ".encode() not in stream.read_bytes():
        return Earlier()
    return Earlier(
        frozenset([stream, *_companions(folder)]), edited_files(stream, _companions(folder))
    )
