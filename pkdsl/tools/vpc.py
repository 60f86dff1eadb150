"""A visual predictive check's figure and table, and their files."""

from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd
from matplotlib.figure import Figure

from pkdsl.data import write_csv
from pkdsl.drawing import style
from pkdsl.drawing.look import Look
from pkdsl.errors import UsageError
from pkdsl.inputs.arguments import FitLike, input_files, read_fit
from pkdsl.output.files import PathLike, check_file, new_files
from pkdsl.plots.predictive import check_figure
from pkdsl.results.diagnostics.measurements import measurements_of
from pkdsl.results.diagnostics.predictive import predictive_check
from pkdsl.results.storage.ownership import is_own


class Vpc(NamedTuple):
    table: pd.DataFrame
    """A row for each bin and statistic: the observed figure, and the replicates' 95% interval."""
    figure: Figure


def make_vpc(fit: FitLike, out: PathLike | None, *, look: Look, force: bool, **choices: Any) -> Vpc:
    """`choices` are those of `predictive_check`."""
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
    check = predictive_check(found, **choices)
    result = Vpc(check.table, check_figure(measurements_of(found), check, look))
    if targets:
        with new_files(targets, force=force, inputs=inputs) as (figure_draft, table_draft):
            style.save(result.figure, figure_draft)
            write_csv(result.table, table_draft)
    return result


def _check_is_no_other_table(table: Path) -> None:
    """The user named only the figure, so `force` does not allow replacing another file."""
    if table.exists() and table.stat().st_size and not is_own(table, "vpc"):
        raise UsageError(
            f"the figure's numbers would go to {table}, which is no table of an earlier VPC, so"
            " even --force does not replace it: choose another --out"
        )
