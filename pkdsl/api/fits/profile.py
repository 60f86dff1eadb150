"""`pkdsl profile` and `pkdsl.profile`."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Annotated, Any

from pkdsl.api.declaration import Argument, Force, Option, Reply, Scheduler, Threads

if TYPE_CHECKING:
    from pkdsl.inputs.arguments import FitLike
    from pkdsl.output.files import PathLike
    from pkdsl.results.analyses.profiles import ProfileLikelihood


def profile(
    fit: "FitLike",
    *names: Annotated[str | Sequence[str], Argument("[NAMES]...")],
    scheduler: Scheduler = None,
    threads: Threads = None,
    out: Annotated["PathLike | None", Option("By default, FIT/profile.", "DIR")] = None,
    plot: Annotated["PathLike | None", Option("The plot as PDF or SVG too.", "FILE")] = None,
    force: Force = False,
) -> "ProfileLikelihood":
    """95% intervals for the named parameters of a fit, or for all, from the profile likelihood.

    An interval ends where the OFV, with the other parameters estimated again, has risen by 3.84.
    The other options are those of `bootstrap`.
    """
    from pkdsl.tools.profile import run_profile

    return run_profile(
        fit,
        [name for given in names for name in ([given] if isinstance(given, str) else given)],
        scheduler=scheduler,
        threads=threads,
        out=out,
        plot=plot,
        force=force,
    )


def command(fit: str, names: Sequence[str], **given: Any) -> Reply:
    """Intervals from the profile likelihood, for the parameters NAMES or for all.

    The same command resumes a run that was interrupted.
    """
    from pathlib import Path

    return Reply(repr(profile(fit, *names, **given)), given.get("out") or Path(fit) / "profile")
