"""`pkdsl sir` and `pkdsl.sir`."""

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


def sir(
    fit: "FitLike",
    *,
    samples: SampleCount = 1000,
    draws: Annotated[int | None, Option("To weigh. By default, four for each sample.", "N")] = None,
    seed: Seed = None,
    scheduler: Scheduler = None,
    threads: Threads = None,
    out: Annotated["PathLike | None", Option("By default, FIT/sir.", "DIR")] = None,
    force: Force = False,
) -> "Samples":
    """Intervals for a fit's parameters, by sampling importance resampling.

    The OFV is evaluated at `draws` parameter vectors (by default four for each sample, and at least
    1,000), and `samples` of them are kept. The other options are those of `bootstrap`.
    """
    from pkdsl.tools.resampling.run import SamplingRun
    from pkdsl.tools.resampling.sir import run_sir
    from pkdsl.tools.runner import Runner

    run = SamplingRun("sir", fit, samples, seed, out, force)
    return run_sir(run, Runner(scheduler, threads), draws)


def command(fit: str, **given: Any) -> Reply:
    """Intervals by sampling importance resampling.

    The same command resumes a run that was interrupted.
    """
    from pathlib import Path

    found = sir(fit, **given)
    return Reply(repr(found), given.get("out") or Path(fit) / "sir")
