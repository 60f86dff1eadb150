"""Checks of a fit by simulation: `pkdsl vpc`, and the NPDE."""

from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from pkdsl.data import write_csv
from pkdsl.drawing import style
from pkdsl.errors import UsageError
from pkdsl.inputs.arguments import FitLike, input_files, read_fit
from pkdsl.output.files import PathLike, check_file, new_files
from pkdsl.plots.predictive import check_figure
from pkdsl.results.diagnostics.bins import Bins
from pkdsl.results.diagnostics.measurements import measurements_of
from pkdsl.results.diagnostics.predictive import predictive_check
from pkdsl.results.ownership import is_own


class Vpc(NamedTuple):
    table: pd.DataFrame
    """A row for each bin and statistic: the observed figure, and the replicates' 95% interval."""
    figure: Figure


def vpc(
    fit: FitLike,
    out: PathLike | None = None,
    *,
    endpoint: object = None,
    corrected: bool = False,
    by: str | None = None,
    against: str | None = None,
    bins: Bins = None,
    log: bool | None = None,
    replicates: int | None = None,
    seed: int | None = None,
    force: bool = False,
) -> Vpc:
    """A visual predictive check. With `out`, the figure is written, and its table beside it as CSV.

    `against` is TIME, TAD, PRED or a column, and `by` a column to stratify by. `bins` is their
    number or their edges. `corrected` scales each value to the median PRED of its bin.
    """
    inputs = input_files(fit)
    targets = []
    if out is not None:
        style.check_format(Path(out))
        targets = [Path(out), Path(out).with_suffix(".csv")]
    for target in targets:
        check_file(target, force=force, inputs=inputs)
    for table in targets[1:]:
        _check_is_no_other_table(table)
    found = read_fit(fit)
    check = predictive_check(
        found,
        endpoint=endpoint,
        by=by,
        against=against,
        bins=bins,
        corrected=corrected,
        replicates=replicates,
        seed=seed,
    )
    result = Vpc(check.table, check_figure(measurements_of(found), check, log))
    if targets:
        with new_files(targets, force=force, inputs=inputs) as (figure_draft, table_draft):
            style.save(result.figure, figure_draft)
            write_csv(result.table, table_draft)
    return result


def _check_is_no_other_table(table: Path) -> None:
    """The user named only the figure, so `force` is no leave to replace a file of theirs."""
    if table.exists() and table.stat().st_size and not is_own(table, "vpc"):
        raise UsageError(
            f"the figure's numbers would go to {table}, which is no table of an earlier VPC, so"
            " even --force does not replace it: choose another --out"
        )


def npde(fit: FitLike, *, replicates: int | None = None, seed: int | None = None) -> pd.Series:
    """Normalised prediction distribution errors, by the rows of `fit.table`."""
    from pkdsl.results.diagnostics.npde import sample_npde

    found = read_fit(fit)
    samples, values = measurements_of(found), np.full(len(found.study.records), np.nan)
    samples.chosen(None)
    values[samples.rows] = sample_npde(found, replicates, seed)
    return pd.Series(values, name="NPDE")
