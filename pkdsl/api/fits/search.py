"""`pkdsl search` and `pkdsl.search`."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Annotated, Any

from pkdsl.api.declaration import Argument, Force, Option, Reply, Scheduler, Threads

if TYPE_CHECKING:
    from pkdsl.output.files import PathLike
    from pkdsl.tools.search.outcome import Search


def search(
    model: Annotated[Any, Argument("[MODEL]")] = None,
    data: Annotated[Any, Argument("DATA")] = None,
    *,
    route: Annotated[
        str | None,
        Option(
            "Without a model: how the drug was given.", choices=("oral", "iv"), ignores_case=True
        ),
    ] = None,
    covariates: Annotated[str | Sequence[str] | None, Option("The columns to try.", "A,B")] = None,
    occasion: Annotated[str | None, Option("Try variability between its values.", "COLUMN")] = None,
    columns: Annotated[
        str | Mapping[str, str] | None,
        Option("Without a model: the data's headers, as in DV=conc,ID=Subject.", "NAME=HEADER,..."),
    ] = None,
    units: Annotated[
        str | Mapping[str, str] | None,
        Option("Without a model: labels, as in TIME=h,DV=mg/L.", "NAME=UNIT,..."),
    ] = None,
    on: Annotated[
        str | Sequence[str] | None,
        Option("With a model: the parameters that may get covariates and etas.", "CL,V"),
    ] = None,
    only: Annotated[
        str | None,
        Option("With a model: search nothing else.", choices=("covariates", "etas", "error")),
    ] = None,
    forward: Annotated[
        float, Option("A covariate enters at this level. By default, 0.01.", "P")
    ] = 0.01,
    backward: Annotated[float, Option("It stays at this level. By default, 0.001.", "P")] = 0.001,
    networks: Annotated[
        str,
        Option(
            "How far networks check the winner. By default, distill.",
            choices=("distill", "check", "skip"),
        ),
    ] = "distill",
    scheduler: Scheduler = None,
    threads: Threads = None,
    seed: Annotated[
        int | None, Option("For the held-out groups and the report. By default, 0.", "N", least=0)
    ] = None,
    out: Annotated[
        "PathLike | None", Option("By default, DATA.search or MODEL.search.", "DIR")
    ] = None,
    force: Force = False,
) -> "Search":
    """Build a population PK model from data alone, or improve a model.

    `search(data, route="oral")` chooses the structure too. `search(model, data)` keeps the
    equations, and searches the etas, the residual error and the covariates. With `out` the results
    are written there, and the same call resumes an interrupted search.
    """
    from pkdsl.tools.search.run import requested, run_search

    request = requested(
        route, covariates, occasion, on, only, forward, backward, seed, networks, columns, units
    )
    return run_search(
        model, data, request, scheduler=scheduler, threads=threads, out=out, force=force
    )


def command(model: str | None = None, out: str | None = None, **given: Any) -> Reply:
    """Build a population PK model from data alone, or improve a model.

    With DATA and --route it chooses the compartments, the elimination, the absorption, the etas,
    the residual error and the covariates. With MODEL and DATA it keeps your equations, and
    searches the rest. The best becomes the fit folder DIR/best, and DIR/report.html shows the way
    there. The same command resumes a search that was interrupted.
    """
    from pathlib import Path

    if model and not out:
        path = Path(model) if Path(model).name not in ("", "..") else Path(model).resolve()
        out = str(
            path.with_suffix(".search") if path.is_file() else path.with_name(f"{path.name}.search")
        )
    found = search(model, out=out, **given)
    return Reply(repr(found), out, found.converged)
