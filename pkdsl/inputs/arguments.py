"""The one way in: every command's model, fit and data, from an object, a file or a fit folder."""

import logging
import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from pkdsl.data import Study, read_study
from pkdsl.errors import ModelError, UsageError
from pkdsl.language import load
from pkdsl.model.ir import Model
from pkdsl.model.methods import LAPLACE
from pkdsl.nonmem import is_control_stream, named_data, translate
from pkdsl.output.files import PathLike
from pkdsl.output.messages import show_notes
from pkdsl.output.swap import settle
from pkdsl.results.fit import Fit
from pkdsl.results.loading import checked_result, load_fit, load_fitted_model
from pkdsl.results.storage.checksums import FILES

if TYPE_CHECKING:
    from pkdsl.nonmem.translation.recursion.other_rows import KeptColumns

log = logging.getLogger("pkdsl")

ModelLike = Model | Fit | PathLike
FitLike = Fit | PathLike


def _path(given: object, what: str) -> Path:
    if not isinstance(given, str | os.PathLike):
        raise UsageError(f"expected {what} or its path, not a {type(given).__name__}")
    if isinstance(given, str) and "\n" in given:
        raise UsageError(f"expected {what} or its path; for a model's text, use pkdsl.parse")
    return Path(given)


class Inputs(NamedTuple):
    model: Model
    data: Any
    """For `read_study`: a control stream's `$INPUT` and filters have been applied."""
    notes: tuple[str, ...] = ()
    kept: "KeptColumns | None" = None
    """A control stream's way to work out the columns that its translation added."""


def read_fit(fit: FitLike) -> Fit:
    return fit if isinstance(fit, Fit) else load_fit(_path(fit, "a fit"))


def read_named_fits(
    fits: Iterable[FitLike | list[FitLike] | Mapping[str, FitLike]],
) -> dict[str, Fit]:
    """Each under its key in a dict, or else its path, or else its number."""
    named: dict[str, Fit] = {}
    for given in fits:
        group = given if isinstance(given, list | tuple) else [given]
        pairs = given.items() if isinstance(given, Mapping) else ((None, fit) for fit in group)
        for name, fit in pairs:
            number = len(named) + 1
            name = str(name or (f"fit {number}" if isinstance(fit, Fit) else fit))
            named[f"{name} ({number})" if name in named else name] = read_fit(fit)  # type: ignore[arg-type]
    return named


def read_pair(
    model: ModelLike, data: Any, method: str | None = None
) -> tuple[Model, Study, list[str]]:
    """A model, the data to fit, and what the user should know of how they were read.

    A control stream, a fit and a fit folder bring their own data.
    """
    if data is None and is_fit(model):
        fit = read_fit(model)  # type: ignore[arg-type]
        return fit.model, fit.study, list(fit.study.notes)
    if _is_stream(model):
        translation = translate(_path(model, "a model"), data, method)
        inputs = Inputs(translation.model, translation.data, translation.notes)
    else:
        if data is None and _is_folder(model):
            data = _path(model, "a model") / "data.csv"
        inputs = Inputs(_stored_model(model), data)
    if inputs.data is None:
        raise UsageError(f"{inputs.model.source}: give the data to go with this model")
    study = read_study(inputs.data, inputs.model)
    return inputs.model, study, [*inputs.notes, *study.notes]


def read_inputs(model: ModelLike, data: Any = None) -> Inputs:
    """A model whose parameters are taken as known, and the table that it is to be used on."""
    if _is_stream(model):
        return _stream_inputs(_path(model, "a model"), data)
    found = _stored_model(model)
    return Inputs(found, data, _convergence_notes(model, found) if is_fit(model) else ())


def read_model(model: ModelLike) -> Model:
    inputs = read_inputs(model)
    show_notes(inputs.notes)
    return inputs.model


def is_fit(given: object) -> bool:
    """Whether it is a fit or its folder. A folder with only a model and data is not."""
    if isinstance(given, str | os.PathLike):
        settle(Path(given))
        return (Path(given) / "result.json").is_file()
    return isinstance(given, Fit)


def has_own_data(model: ModelLike) -> bool:
    with_data = _is_folder(model) and (_path(model, "a model") / "data.csv").is_file()
    return with_data or is_fit(model) or _is_stream(model)


def _is_stream(given: object) -> bool:
    return isinstance(given, str | os.PathLike) and is_control_stream(given)


def _is_folder(given: object) -> bool:
    return isinstance(given, str | os.PathLike) and Path(given).is_dir()


def _stored_model(given: ModelLike) -> Model:
    if isinstance(given, Model | Fit):
        return given if isinstance(given, Model) else given.model
    path = _path(given, "a model")
    if is_fit(path):
        return load_fitted_model(path)
    return load(path / "model.pkm" if path.is_dir() else path)


def _result_of(folder: Path) -> dict[str, Any]:
    """`result.json`, if the estimates are the fit's. The data may have been taken out since."""
    return checked_result(folder, ("model.pkm", "result.json"))


def _convergence_notes(fit: ModelLike, model: Model) -> tuple[str, ...]:
    result = fit.result if isinstance(fit, Fit) else _result_of(_path(fit, "a fit"))
    if result.get("estimated") and not result.get("converged"):
        return (f"{model.source}: these estimates are from a fit that had {result['message']}",)
    return ()


def _stream_inputs(path: Path, data: Any) -> Inputs:
    from pkdsl.inputs import streams
    from pkdsl.nonmem.stream.datafile import read_cells
    from pkdsl.nonmem.stream.records import read_stream

    stream = read_stream(path)
    named = None if data is None else streams.table_by_name(stream, data)
    by_position = None if named else streams.as_frame(data)
    try:
        translation = translate(path, by_position)
    except ModelError:  # nothing is estimated here, so a method that pkdsl lacks does not matter
        translation = translate(path, by_position, LAPLACE.name)
    if named:
        log.info(f"{named.source} is not laid out as $INPUT says, so it is read by its header.")
        data = streams.filtered(stream, named)
    elif data is not None:
        data = streams.without_null_values(translation.data, read_cells(stream, by_position))
    return Inputs(translation.model, data, translation.notes, translation.kept)


def input_files(model: object) -> list[object]:
    """The files that a model or fit was given as, which no output may replace."""
    if not isinstance(model, str | os.PathLike):
        return []
    if is_control_stream(model):
        return [model, named_data(model)]
    path = _path(model, "a model")
    return [path / name for name in FILES] if path.is_dir() else [model]
