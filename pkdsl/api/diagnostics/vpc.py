"""`pkdsl vpc` and `pkdsl.vpc`."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Annotated, Any

from pkdsl.api.declaration import (
    FollowUp,
    Force,
    LogScale,
    LogTime,
    Option,
    Replicates,
    Reply,
    Seed,
    XLabel,
    YLabel,
)

if TYPE_CHECKING:
    from pkdsl.inputs.arguments import FitLike
    from pkdsl.output.files import PathLike
    from pkdsl.results.diagnostics.bins import Bins
    from pkdsl.tools.vpc import Vpc


def _read_bins(text: str) -> "Bins":
    if text == "auto":
        return None
    try:
        return [float(edge) for edge in text.split(",")] if "," in text else int(text)
    except ValueError:
        raise ValueError(f"write a number, or edges as in 0,2,8,24, not {text!r}") from None


def vpc(
    fit: "FitLike",
    out: Annotated["PathLike | None", Option("Or .svg, .pdf.", "FILE.png", required=True)] = None,
    *,
    corrected: Annotated[bool, Option("Scale each value to its bin's median PRED.")] = False,
    by: Annotated[str | None, Option("A panel for each value, or each third.", "COLUMN")] = None,
    bins: Annotated[
        "Bins", Option("By default, found from the data.", "N|EDGES", read=_read_bins)
    ] = None,
    against: Annotated[
        str | None, Option("TIME (the default), TAD, PRED or a column.", "NAME")
    ] = None,
    endpoint: Annotated[
        object, Option("One DVID or CMT. By default, all of them.", "VALUE")
    ] = None,
    follow_up: FollowUp = None,
    percentiles: Annotated[
        str | Sequence[float] | None, Option("By default, 5,50,95.", "P[,P...]")
    ] = None,
    log: LogScale = None,
    log_time: LogTime = False,
    xlabel: XLabel = None,
    ylabel: YLabel = None,
    replicates: Replicates = None,
    seed: Seed = None,
    force: Force = False,
) -> "Vpc":
    """A visual predictive check. With `out`, the figure is written, and its table beside it as CSV.

    `against` is TIME, TAD, PRED or a column, and `by` a column to stratify by. `bins` is their
    number or their edges. `corrected` scales each value to the median PRED of its bin.
    """
    from pkdsl.drawing.look import Look
    from pkdsl.tools.vpc import make_vpc

    return make_vpc(
        fit,
        out,
        look=Look(log, log_time, xlabel, ylabel),
        percentiles=percentiles,
        force=force,
        corrected=corrected,
        by=by,
        bins=bins,
        against=against,
        endpoint=endpoint,
        follow_up=follow_up,
        replicates=replicates,
        seed=seed,
    )


def command(out: str, **given: Any) -> Reply:
    """Set the observed percentiles against those of studies simulated from a fit.

    Categories and counts are checked by their frequencies, and events by a Kaplan-Meier curve.
    The numbers are written beside the figure, as FILE.csv.
    """
    from pathlib import Path

    table = vpc(out=out, **given).table.dropna()
    inside = table["observed"].between(table["lower"], table["upper"])
    return Reply(
        f"{inside.sum()} of {len(table)} observed figures lie within their 95% intervals",
        f"{out} and {Path(out).with_suffix('.csv')}",
    )
