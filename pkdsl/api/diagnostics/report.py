"""`pkdsl report` and `pkdsl.report`."""

from typing import TYPE_CHECKING, Annotated, Any

from pkdsl.api.declaration import (
    Force,
    LogScale,
    Option,
    Replicates,
    Reply,
    Seed,
)

if TYPE_CHECKING:
    from pkdsl.inputs.arguments import FitLike
    from pkdsl.output.files import PathLike
    from pkdsl.tools.report import Report


def report(
    fit: "FitLike",
    out: Annotated["PathLike | None", Option("By default, FIT/report.html.", "FILE.html")] = None,
    *,
    log: LogScale = None,
    replicates: Replicates = None,
    seed: Seed = None,
    force: Force = False,
) -> "Report":
    """A self-contained page, written to `out`.

    For a fit folder that is by default its `report.html`, where an earlier report is replaced.
    `log` chooses the scale of the plots. `replicates` and `seed` serve the NPDE and the VPC.
    """
    from pkdsl.tools.report import make_report

    return make_report(fit, out, log=log, replicates=replicates, seed=seed, force=force)


def command(**given: Any) -> Reply:
    """Write a page with a fit's parameters, equations and plots, and print what needs attention."""
    found = report(**given)
    return Reply("\n".join(found.attention), found.path)
