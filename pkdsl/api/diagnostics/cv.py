"""`pkdsl cv` and `pkdsl.cv`."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Annotated, Any

from pkdsl.api.declaration import Argument, Force, Option, Reply, Scheduler, Threads

if TYPE_CHECKING:
    from pkdsl.inputs.arguments import FitLike
    from pkdsl.output.files import PathLike
    from pkdsl.results.analyses.cross_validation import CrossValidation


def cv(
    *fits: Annotated["FitLike | list[FitLike] | Mapping[str, FitLike]", Argument("FIT...")],
    folds: Annotated[int | None, Option("Groups of subjects. By default, 5.", "N")] = None,
    seed: Annotated[int | None, Option("Chooses the groups. By default, 0.", "N", least=0)] = None,
    scheduler: Scheduler = None,
    threads: Threads = None,
    out: Annotated["PathLike | None", Option("By default, cv in the first FIT.", "DIR")] = None,
    force: Force = False,
) -> "CrossValidation":
    """Refit without each group of subjects in turn, and give the OFV of those held out.

    Fits may be given one by one, as a list, or as a dict by name. Each is set against the first.
    The results go to `out`, by default `cv` in the first fit's folder, and the same call resumes an
    interrupted run. `scheduler` is the address of a Dask scheduler, or a `distributed.Client`.
    """
    from pkdsl.tools.resampling.cv import run_cv

    return run_cv(
        fits, folds=folds, seed=seed, scheduler=scheduler, threads=threads, out=out, force=force
    )


def command(fits: Sequence[str], **given: Any) -> Reply:
    """Refit without each group of subjects in turn, and score those held out.

    With several fits, give each one's difference from the first, with its standard error. The same
    command resumes a run that was interrupted.
    """
    from pathlib import Path

    found = cv(*fits, **given)
    return Reply(repr(found), given.get("out") or Path(fits[0]) / "cv", found.converged)
