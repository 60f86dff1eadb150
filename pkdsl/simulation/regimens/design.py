"""What is simulated: the user's design, and the values that `set` changes."""

import difflib
import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from itertools import product
from typing import Any

import numpy as np

from pkdsl.data import Study, read_study
from pkdsl.data.reading.cells import read_number
from pkdsl.data.reading.sources import FileColumns, read_table
from pkdsl.data.records.dataset import Dataset, wanted_by
from pkdsl.data.records.ignore import drop_commented, drop_ignored
from pkdsl.data.records.notes import note_unmatched_text
from pkdsl.data.records.usage import usage_of
from pkdsl.engines.contract import Integers
from pkdsl.errors import UsageError
from pkdsl.model.ir import Block, Mixture, Model, Theta, entry_name
from pkdsl.model.parameters import covariance_matrix, named_parameters
from pkdsl.output.messages import show_notes
from pkdsl.simulation.regimens.lists import listed_arms, refuse_decimal_comma

ENDPOINTS = ("DVID", "CMT")


@dataclass(frozen=True, eq=False)
class Design:
    study: Study
    subjects: Integers
    """For each subject of a replicate, the subject of `study` whose rows it has."""
    numbered: bool = False
    """Whether the subjects' IDs are 1, 2, ... and not those of `study`."""
    arms: tuple[str, ...] = ()
    """The columns that tell the arms apart: that of the doses, and those of `--set`."""


class Values(tuple[Any, ...]):
    """The several values of a covariate, each of which makes an arm."""


def arms_of(covariates: Mapping[str, Any]) -> list[dict[str, Any]]:
    """The covariates of each arm: every combination of those that have several values."""
    choices = (given if isinstance(given, Values) else [given] for given in covariates.values())
    return [dict(zip(covariates, chosen, strict=True)) for chosen in product(*choices)]


def varied(covariates: Mapping[str, Any]) -> tuple[str, ...]:
    return tuple(name for name, given in covariates.items() if isinstance(given, Values))


def read_design(data: Any, model: Model, covariates: Mapping[str, Any]) -> Design:
    """A data file or table, with each of `covariates` in place of its column."""
    if varied(covariates):
        return _in_arms(data, model, covariates)
    if covariates:
        table = kept_rows(Dataset(read_table(data, wanted_by(model)), model), model).table
        headers = (header_of(model, name) for name in covariates)
        changed = zip((table.find(h) or h for h in headers), covariates.values(), strict=True)
        data = FileColumns(table.columns | dict(changed), table.source, table.lines)
        model = replace(model, ignore=())  # it has tested the data's own values
    study = read_study(data, model, design=True)
    return Design(study, np.arange(len(study.ids)))


def _in_arms(data: Any, model: Model, covariates: Mapping[str, Any]) -> Design:
    """All of the design's subjects in each arm. They keep their IDs, unless arms would run on."""
    arms, names = arms_of(covariates), varied(covariates)
    first = read_design(data, model, arms[0]).study
    columns = {h: np.tile(c, len(arms)) for h, c in first.columns.items() if h != first.date_header}
    for name in names:
        values = np.array([arm[name] for arm in arms], object)
        columns[first.headers.get(name, name)] = values.repeat(len(first.records))
    subjects = np.arange(len(arms) * len(first.ids))
    if first.ids[0] == first.ids[-1]:
        numbers = (subjects + 1).repeat(np.tile(np.diff(first.starts), len(arms)))
        header = first.headers.get("ID", header_of(model, "ID"))
        columns = {header: numbers, **columns} | {header: numbers}
    table = FileColumns(columns, first.source, np.tile(first.lines, len(arms)))
    study = read_study(table, replace(model, ignore=()), design=True)
    return Design(replace(study, notes=first.notes), subjects, arms=names)


def with_columns(design: Design, model: Model, columns: Mapping[str, np.ndarray]) -> Design:
    """The design with other values in these columns."""
    study = design.study
    changed = {study.headers[name]: column for name, column in columns.items()}
    kept = {h: c for h, c in study.columns.items() if h != study.date_header}
    data = FileColumns(kept | changed, study.source, study.lines)
    return replace(design, study=read_study(data, replace(model, ignore=()), design=True))


def kept_rows(dataset: Dataset, model: Model) -> Dataset:
    """Without the rows that a fit would drop. What a fit would say of that is logged."""
    drop_commented(dataset, model)
    note_unmatched_text(dataset, usage_of(model).by_ignore - {"DV"}, design=True)
    drop_ignored(dataset, model)
    show_notes(dataset.notes)
    return dataset


def header_of(model: Model, name: str) -> str:
    """What the model's data call one of its columns, or a standard one."""
    return next((column.header for column in model.columns if column.name == name), name)


def apply_settings(model: Model, settings: Mapping[str, Any]) -> tuple[Model, dict[str, Any]]:
    """The model with the parameters that `settings` name, and the rest by their columns' names.

    A covariate that was given several values has them as `Values`.
    """
    columns = {name.upper(): name for column in model.columns for name in column.sources}
    columns |= {column.name.upper(): column.name for column in model.columns}
    parameters = {p.name.upper(): p.name for p in named_parameters(model)}
    covariates, values = {}, {}
    for name, value in settings.items():
        if name.upper() in columns:
            column = columns[name.upper()]
            covariates[column] = covariate_value(model, column, value)
        elif model.mixture and name.upper() == model.mixture.name.upper():
            model = replace(model, mixture=_in_class(model.mixture, value))
        elif name.upper() in parameters:
            if len(listed_arms(value, f"--set {name}")) > 1:
                raise UsageError(
                    f"--set {name} needs a number, not {value!r}: only a covariate makes arms, so"
                    " simulate once for each value of a parameter, with the same --seed"
                )
            values[parameters[name.upper()]] = finite_number(value, f"--set {name}")
        else:
            raise UsageError(_unknown(name, [*columns.values(), *parameters.values()]))
    if values:
        model = replace(
            model,
            thetas=tuple(_with_theta(theta, values) for theta in model.thetas),
            omegas=tuple(_with_variances(block, values) for block in model.omegas),
            sigmas=tuple(_with_variances(block, values) for block in model.sigmas),
        )
    return model, covariates


def covariate_value(
    model: Model, name: str, given: Any, *, may_be_text: bool = False, option: str = "--set"
) -> Any:
    """What `--set` gives a column: one value, or the `Values` of its arms."""
    option = f"{option} {name}"
    levels = next((column.levels for column in model.columns if column.name == name), ())
    if name in ENDPOINTS or (isinstance(given, str) and given in levels):
        return given
    refuse_decimal_comma(given, option)
    values = listed_arms(given, option) or [given]
    if not (levels or may_be_text or name in model.occasion_columns):
        values = [finite_number(value, option) for value in values]
    if "" in values[1:] or len(set(values)) < len(values):
        raise UsageError(f"{option}={given}: each arm needs a value of its own")
    return Values(values) if len(values) > 1 else values[0]


def _in_class(mixture: Mixture, value: Any) -> Mixture:
    keys, key = [name.upper() for name in mixture.classes], str(value).strip().upper()
    if key not in keys:
        classes = ", ".join(mixture.classes)
        raise UsageError(f"--set {mixture.name} needs one of {classes}, not {value!r}")
    return mixture.only(keys.index(key))


def finite_number(value: Any, option: str) -> float:
    number = read_number(str(value).strip())
    if number is None or not math.isfinite(number):
        raise UsageError(f"{option} needs a number, not {value!r}")
    return number


def _unknown(name: str, known: list[str]) -> str:
    spellings = {candidate.upper(): candidate for candidate in known}
    near = difflib.get_close_matches(name.upper(), spellings, 1)
    hint = f"did you mean {spellings[near[0]]}?" if near else f"it has {', '.join(known)}"
    return f"--set {name}: the model has no covariate or parameter of that name\nhelp: {hint}"


def _with_theta(theta: Theta, values: Mapping[str, float]) -> Theta:
    value = values.get(theta.name, theta.value)
    if not theta.lower <= value <= theta.upper:
        bounds = f"{theta.lower:g} and {theta.upper:g}"
        raise UsageError(f"--set {theta.name}: {value:g} is not between its bounds, {bounds}")
    return replace(theta, value=value)


def _with_variances(block: Block, values: Mapping[str, float]) -> Block:
    """A new variance keeps its correlations, unless a covariance is set too."""
    matrix, names = covariance_matrix(block), block.names
    entries = {(i, j): entry_name(names[i], names[j]) for i, j in block.entries()}
    changed = {place: name for place, name in entries.items() if name in values}
    if not changed:
        return block
    for (i, j), name in changed.items():
        if i == j and values[name] >= 0 and matrix[i, i] > 0:
            ratio = math.sqrt(values[name] / matrix[i, i])
            matrix[i] *= ratio
            matrix[:, i] *= ratio
    for (i, j), name in changed.items():
        matrix[i, j] = matrix[j, i] = values[name]
    if np.linalg.eigvalsh(matrix)[0] < -1e-12 * np.abs(matrix).max():
        raise UsageError(
            f"--set {', '.join(changed.values())}: a variance cannot be negative, nor a"
            " correlation beyond -1 and 1"
        )
    return replace(block, rows=tuple(tuple(row[: i + 1]) for i, row in enumerate(matrix.tolist())))
