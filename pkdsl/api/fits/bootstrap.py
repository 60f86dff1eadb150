"""`pkdsl bootstrap` and `pkdsl.bootstrap`."""

from typing import TYPE_CHECKING, Annotated, Any

from pkdsl.api.declaration import (
    Force,
    Option,
    Reply,
    SampleCount,
    Scheduler,
    Seed,
    Threads,
)

if TYPE_CHECKING:
    from pkdsl.inputs.arguments import FitLike
    from pkdsl.output.files import PathLike
    from pkdsl.results.analyses.samples import Samples


def bootstrap(
    fit: "FitLike",
    *,
    samples: SampleCount = 1000,
    stratify: Annotated[
        str | None, Option("Resample within each value of this column.", "COLUMN")
    ] = None,
    seed: Seed = None,
    scheduler: Scheduler = None,
    threads: Threads = None,
    out: Annotated["PathLike | None", Option("By default, FIT/bootstrap.", "DIR")] = None,
    force: Force = False,
) -> "Samples":
    """Intervals for parameters, and bands for networks, from refits to resampled subjects.

    With `stratify`, each value of that column keeps its number of subjects. The results go to
    `out`, by default `bootstrap` in the fit's folder, and the same call resumes an interrupted run.
    `scheduler` is the address of a Dask scheduler, or a `distributed.Client`.
    """
    from pkdsl.tools.resampling.bootstrap import run_bootstrap
    from pkdsl.tools.resampling.run import SamplingRun
    from pkdsl.tools.runner import Runner

    run = SamplingRun("bootstrap", fit, samples, seed, out, force)
    return run_bootstrap(run, Runner(scheduler, threads), stratify)


def command(fit: str, **given: Any) -> Reply:
    """Intervals from refits to resampled subjects.

    The same command resumes a run that was interrupted.
    """
    from pathlib import Path

    found = bootstrap(fit, **given)
    return Reply(
        repr(found), given.get("out") or Path(fit) / "bootstrap", found.result["converged"] >= 2
    )
