"""`pkdsl dose` and `pkdsl.dose`."""

from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Annotated, Any

from pkdsl.api.declaration import (
    SEED,
    Compartment,
    Duration,
    Extrapolate,
    Force,
    NthDose,
    Option,
    Reply,
    Settings,
    SteadyState,
    Threads,
    table_and_plot,
)

if TYPE_CHECKING:
    import pandas as pd

    from pkdsl.inputs.arguments import ModelLike
    from pkdsl.output.files import PathLike


def dose(
    fit: "ModelLike",
    patient: Any = None,
    *,
    target: Annotated[str, Option('As in "Trough > 10 AND Cmax < 30".', "CONDITION")],
    dose: Annotated[
        float | Sequence[float | str] | str,
        Option("The doses, as START:STOP:STEP or 100,200 or 5*WT,10*WT.", "AMOUNTS"),
    ],
    every: Annotated[
        float | Sequence[float] | str, Option("The times between doses, as 8,12,24.", "TIMES")
    ],
    doses: NthDose = None,
    ss: SteadyState = False,
    cmt: Compartment = None,
    duration: Duration = None,
    times: Annotated[
        str | Iterable[float] | None, Option("Not needed: the measures are exact.", "TIMES")
    ] = None,
    start: Annotated[float | None, Option("When a patient's next dose is given.", "TIME")] = None,
    subjects: Annotated[int, Option("To simulate; by default 2000.", "N", least=1)] = 2000,
    covariates: Annotated[Any, Option("The population; by default the study's.", "FILE")] = None,
    set: Settings = None,
    samples: Annotated[
        int, Option("Draws of the estimates; by default 200, and 0 for no intervals.", "N", least=0)
    ] = 200,
    seed: Annotated[int, SEED] = 0,
    extrapolate: Extrapolate = False,
    out: Annotated["PathLike | None", Option("The table.", "FILE.csv")] = None,
    plot: Annotated["PathLike | None", Option("Draw the chances against the dose.", "FILE")] = None,
    threads: Threads = None,
    force: Force = False,
) -> "pd.DataFrame":
    """The chance that each regimen meets `target`, with a fit or a model, or the path of one.

    It is for a population, or for the one `patient` of a data file or DataFrame. The result has a
    row for each regimen: `dose, every, probability`, its 95% interval (`lower`, `upper`), the
    median of each measure, and a patient's next trough. `attrs["best"]` is the index of the best
    row, or None if no regimen meets the target, and `attrs["text"]` is what the command prints.
    """
    from pkdsl.simulation.regimens.shorthand import Regimen
    from pkdsl.tools.decisions.dose import run_dose

    regimen = Regimen(dose, None, doses, ss or None, cmt, duration, times, subjects, covariates)
    return run_dose(
        fit,
        patient,
        target,
        regimen,
        every,
        set or {},
        start=start,
        samples=samples,
        seed=seed,
        extrapolate=extrapolate,
        out=out,
        plot=plot,
        threads=threads,
        force=force,
    )


def command(**given: Any) -> Reply:
    """Find the regimen that is likeliest to meet a target.

    FIT is a fit folder or a model file. PATIENT is a data file with one patient's doses and
    samples; without it, the chances are those of a population.

    \b
      pkdsl dose fit --target "Trough > 10 AND Cmax < 30" \\
          --dose 250:2000:250 --every 8,12,24

    A target may read the model's variables, and AUC, AUC24, Cavg, Cmax, Cmin, Ctau, Tmax, Trough,
    TimeAbove(LEVEL) and FractionAbove(LEVEL). These are of IPRED, or of a variable, as in Cmax(CE).
    """
    return Reply(dose(**given).attrs["text"], table_and_plot(given))
