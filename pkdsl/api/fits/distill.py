"""`pkdsl distill` and `pkdsl.distill`."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Annotated, Any

from pkdsl.api.declaration import (
    Force,
    Option,
    Reply,
    Scheduler,
    Threads,
)

if TYPE_CHECKING:
    from pkdsl.inputs.arguments import FitLike
    from pkdsl.output.files import PathLike
    from pkdsl.tools.distill.outcome import Distillation


def distill(
    fit: "FitLike",
    *,
    forms: Annotated[
        Sequence[str],
        Option(
            'Also try this, such as "plateau: TOP*(1 - EXP(-X/SCALE))". May be repeated.',
            "TEXT",
            repeated=True,
            flags="--form",
        ),
    ] = (),
    scheduler: Scheduler = None,
    threads: Threads = None,
    out: Annotated["PathLike | None", Option("By default, FIT/distill.", "DIR")] = None,
    force: Force = False,
) -> "Distillation":
    """Replace a fit's networks by formulas, refit each candidate, and rank them by BIC.

    `forms` adds to the built-in ones; each is written like `"plateau: TOP*(1 - EXP(-X/SCALE))"`.
    The results go to `out`, by default `distill` in the fit's folder. The other options are those
    of `bootstrap`.
    """
    from pkdsl.tools.distill.run import run_distill

    return run_distill(fit, forms=forms, scheduler=scheduler, threads=threads, out=out, force=force)


def command(fit: str, **given: Any) -> Reply:
    """Replace networks by formulas, and rank the refits.

    The best becomes the fit folder DIR/best.
    """
    from pathlib import Path

    found = distill(fit, **given)
    return Reply(repr(found), given.get("out") or Path(fit) / "distill", found.best.converged)
