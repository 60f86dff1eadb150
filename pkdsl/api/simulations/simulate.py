"""`pkdsl simulate` and `pkdsl.simulate`."""

from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Annotated, Any

from pkdsl.api.declaration import (
    Engine,
    Extrapolate,
    FollowUp,
    Force,
    LogTime,
    Option,
    Reply,
    Seed,
    Threads,
    XLabel,
    YLabel,
    read_settings,
    table_and_plot,
)
from pkdsl.errors import UsageError

if TYPE_CHECKING:
    import pandas as pd

    from pkdsl.inputs.arguments import ModelLike
    from pkdsl.output.files import PathLike


def simulate(
    model: "ModelLike",
    design: Any = None,
    *,
    out: Annotated["PathLike | None", Option("Where the rows go.", "FILE.csv")] = None,
    dose: Annotated[
        float | Sequence[float | str] | str | None,
        Option("The dose, or one for each arm: a number, or as in 5*WT.", "AMT[,AMT...]"),
    ] = None,
    every: Annotated[float | None, Option("The time between doses.", "II")] = None,
    doses: Annotated[int | None, Option("How many doses; by default 1.", "N", least=1)] = None,
    ss: Annotated[bool, Option("The first dose is given at steady state.")] = False,
    cmt: Annotated[
        str | int | None, Option("The compartment that takes the doses.", "NAME")
    ] = None,
    duration: Annotated[float | None, Option("Infuse each dose over this time.", "TIME")] = None,
    times: Annotated[
        str | Iterable[float] | None,
        Option("Samples, as START:STOP:STEP or 1,2,4, or both.", "TIMES"),
    ] = None,
    subjects: Annotated[int | None, Option("In each arm; by default 1.", "N", least=1)] = None,
    covariates: Annotated[Any, Option("A row for each subject.", "FILE")] = None,
    set: Annotated[
        Mapping[str, Any] | None,
        Option(
            "A covariate, a theta or a variance; WT=50,70 makes arms. May be repeated.",
            "NAME=VALUE",
            repeated=True,
            read=read_settings,
        ),
    ] = None,
    typical: Annotated[bool, Option("Leave out etas and residual errors.")] = False,
    replicates: Annotated[int, Option("Repeat the design; by default once.", "N", least=1)] = 1,
    uncertainty: Annotated[bool, Option("Draw a fit's estimates for each replicate.")] = False,
    seed: Seed = None,
    summary: Annotated[bool, Option("Print percentiles of AUC, Cmax, Tmax and trough.")] = False,
    by: Annotated[
        str | None, Option("Group the summary and the plot by this column.", "COLUMN")
    ] = None,
    plot: Annotated[
        "PathLike | None", Option("Draw percentile bands, as .png, .svg or .pdf.", "FILE")
    ] = None,
    percentiles: Annotated[
        str | Sequence[float] | None, Option("By default, 5,25,50,75,95.", "P[,P...]")
    ] = None,
    log: Annotated[bool, Option("A log scale for the predictions.")] = False,
    log_time: LogTime = False,
    xlabel: XLabel = None,
    ylabel: YLabel = None,
    follow_up: FollowUp = None,
    extrapolate: Extrapolate = False,
    engine: Engine = "native",
    threads: Threads = None,
    force: Force = False,
) -> "pd.DataFrame | None":
    """Simulate a model or a fit (or the path of one) on a design, or on a regimen.

    A `design` is a data file or a DataFrame. Without one, `dose` to `covariates` describe a
    regimen. `set` gives covariates or parameters other values. The options are those of
    `pkdsl simulate --help`.

    The result has the design's columns, then `REP`, `PRED`, `IPRED`, `DV` and those of `$TABLE`,
    and the seed in `attrs["seed"]`. With `out` the rows stream to that file and are not returned.
    With `summary` the result is the table of exposure.
    """
    from pkdsl.drawing.look import Look
    from pkdsl.engines.installed import check_installed
    from pkdsl.simulation.regimens.shorthand import Regimen
    from pkdsl.tools.simulate import run_simulation

    check_installed(engine)
    regimen = Regimen(dose, every, doses, ss or None, cmt, duration, times, subjects, covariates)
    return run_simulation(
        model,
        design,
        regimen,
        set or {},
        typical=typical,
        replicates=replicates,
        uncertainty=uncertainty,
        seed=seed,
        out=out,
        summary=summary,
        by=by,
        plot=plot,
        percentiles=percentiles,
        look=Look(log, log_time, xlabel, ylabel),
        follow_up=follow_up,
        extrapolate=extrapolate,
        engine=engine,
        threads=threads,
        force=force,
    )


def command(**given: Any) -> Reply:
    """Simulate MODEL, a model file or a fit folder.

    DESIGN is a data file, which needs no DV. Without one, describe a regimen:

    \b
      pkdsl simulate model.pkm --dose 100 --every 12 --doses 6 \\
          --times 0:96:0.5 --subjects 500 --set WT=70 --out sim.csv
    """
    if not any(map(given.get, ("out", "summary", "plot"))):
        raise UsageError("Say what to make: --out FILE.csv, --summary or --plot FILE.png.")
    summary = simulate(**given)
    if summary is None or not given["summary"]:
        return Reply(wrote=table_and_plot(given))
    text = summary.to_string(index=False, float_format="{:.5g}".format, na_rep=".")
    return Reply(text, table_and_plot(given))
