"""Writing a fit folder."""

import json
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any, Protocol

from pkdsl.data import write_csv, write_data
from pkdsl.data.study import Columns, Study
from pkdsl.language import check_text
from pkdsl.model.ir import Model
from pkdsl.model.units import labelled
from pkdsl.output.files import FolderTaken, NextFree, PathLike, check_folder, new_folder
from pkdsl.results.result import Result
from pkdsl.results.storage.checksums import FILES, PARAMETERS, checksums
from pkdsl.results.storage.ownership import fit_files, network_files
from pkdsl.results.summary import parameter_sheet

FORMAT = 1
"""The version of the folder's format."""


class Savable(Protocol):
    """The parts of a `Fit` that its folder stores."""

    @property
    def model(self) -> Model: ...
    @property
    def study(self) -> Study: ...
    @property
    def result(self) -> Result: ...
    @property
    def sheets(self) -> dict[str, Columns]: ...
    @property
    def curves(self) -> dict[str, Columns]: ...
    @property
    def views(self) -> dict[str, Any]: ...
    @property
    def trajectories(self) -> Columns: ...


def check_fit_folder(
    path: PathLike,
    model: Model,
    *,
    force: bool = False,
    inputs: Sequence[object] = (),
    has_draws: bool = False,
) -> None:
    """Refuse, before the work, a folder that `save_fit` would."""
    if isinstance(path, NextFree):
        path.advance()
    check_folder(path, _names(model, has_draws), force=force, inputs=inputs, earlier=fit_files)


def save_fit(
    fit: Savable, path: PathLike, *, force: bool = False, inputs: Sequence[object] = ()
) -> Path:
    names, force = (
        _names(fit.model, "draws" in fit.sheets),
        force and not isinstance(path, NextFree),
    )
    while True:
        try:
            with new_folder(path, names, force=force, inputs=inputs, earlier=fit_files) as folder:
                write_fit(fit, folder)
            return Path(path)
        except FolderTaken:
            if not isinstance(path, NextFree):
                raise
            path.advance()


def _names(model: Model, has_draws: bool) -> list[str]:
    return [*(name for name in FILES if has_draws or name != "draws.csv"), *network_files(model)]


def write_fit(fit: Savable, folder: Path) -> None:
    check_text(fit.model)
    (folder / "model.pkm").write_text(fit.model.text, encoding="utf-8", newline="")
    write_data(fit.study, folder / "data.csv")
    for name, columns in fit.sheets.items():
        write_csv(columns, folder / f"{name}.csv")
    write_csv(parameter_sheet(fit.model, fit.result), folder / PARAMETERS)
    stored = {**fit.result, "checksums": checksums(folder, fit.result)}
    text = json.dumps(stored, indent=2, allow_nan=False)
    (folder / "result.json").write_text(text + "\n", encoding="utf-8")
    if fit.model.networks:
        _write_networks(fit, folder)


def _write_networks(fit: Savable, folder: Path) -> None:
    from pkdsl.drawing import style
    from pkdsl.drawing.networks import curves_figure, derivatives_figure
    from pkdsl.results.networks import as_sheet

    label = partial(labelled, fit.model)
    write_csv(as_sheet(fit.curves), folder / "networks.csv")
    for name, view in fit.views.items():
        style.save(curves_figure({name: view}, label), folder / f"network_{name}.png")
    for name in fit.model.compartments:
        style.save(
            derivatives_figure(fit.trajectories, [name], label), folder / f"derivative_{name}.png"
        )
