"""What is simulated: the user's design, and the values that `set` changes."""

import difflib
import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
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

ENDPOINTS = ("DVID", "CMT")


@dataclass(frozen=True, eq=False)
class Design:
    study: Study
    subjects: Integers
    """For each subject of a replicate, the subject of `study` whose rows it has."""
    numbered: bool = False
    """Whether the subjects' IDs are 1, 2, ... and not those of `study`."""
    arms: str | None = None
    """The column that tells a regimen's several doses apart."""


def read_design(data: Any, model: Model, covariates: Mapping[str, Any]) -> Design:
    """A data file or table, with each of `covariates` in place of its column."""
    if covariates:
        table = kept_rows(Dataset(read_table(data, wanted_by(model)), model), model).table
        headers = (header_of(model, name) for name in covariates)
        changed = zip((table.find(h) or h for h in headers), covariates.values(), strict=True)
        data = FileColumns(table.columns | dict(changed), table.source, table.lines)
        model = replace(model, ignore=())  # it has tested the data's own values
    study = read_study(data, model, design=True)
    return Design(study, np.arange(len(study.ids)))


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
    """The model with the parameters that `settings` name, and the rest by their columns' names."""
    columns = {name.upper(): name for column in model.columns for name in column.sources}
    columns |= {column.name.upper(): column.name for column in model.columns}
    parameters = {p.name.upper(): p.name for p in named_parameters(model)}
    texts = {*ENDPOINTS, *model.occasion_columns, *(c.name for c in model.columns if c.levels)}
    covariates, values = {}, {}
    for name, value in settings.items():
        if name.upper() in columns:
            column = columns[name.upper()]
            covariates[column] = value if column in texts else finite_number(value, f"--set {name}")
        elif model.mixture and name.upper() == model.mixture.name.upper():
            model = replace(model, mixture=_in_class(model.mixture, value))
        elif name.upper() in parameters:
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
