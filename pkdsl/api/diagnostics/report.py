"""`pkdsl report` and `pkdsl.report`."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Annotated, Any

from pkdsl.api.declaration import (
    Force,
    LogScale,
    LogTime,
    Option,
    Replicates,
    Reply,
    Seed,
    Threads,
)

if TYPE_CHECKING:
    from pkdsl.inputs.arguments import FitLike
    from pkdsl.output.files import PathLike
    from pkdsl.tools.report import Report


def report(
    fit: "FitLike",
    out: Annotated["PathLike | None", Option("By default, FIT/report.html.", "FILE.html")] = None,
    *,
    percentiles: Annotated[
        str | Sequence[float] | None, Option("Of the VPC. By default, 5,50,95.", "P[,P...]")
    ] = None,
    log: LogScale = None,
    log_time: LogTime = False,
    replicates: Replicates = None,
    seed: Seed = None,
    threads: Threads = None,
    force: Force = False,
) -> "Report":
    """A self-contained page, written to `out`.

    For a fit folder that is by default its `report.html`, where an earlier report is replaced.
    `log` and `log_time` choose the scales. `replicates` and `seed` serve the NPDE and the VPC,
    and `threads` the refits that score a network on held-out subjects.
    """
    from pkdsl.drawing.look import Look
    from pkdsl.tools.report import make_report

    return make_report(
        fit,
        out,
        look=Look(log, log_time),
        percentiles=percentiles,
        replicates=replicates,
        seed=seed,
        threads=threads,
        force=force,
    )


def command(**given: Any) -> Reply:
    """Write a page with a fit's parameters, equations and plots, and print what needs attention."""
    found = report(**given)
    return Reply("\n".join(found.attention), found.path)
