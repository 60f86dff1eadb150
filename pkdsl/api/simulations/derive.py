"""`pkdsl derive` and `pkdsl.derive`."""

from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Annotated, Any

from pkdsl.api.declaration import (
    SEED,
    Argument,
    Compartment,
    Duration,
    Extrapolate,
    Force,
    NthDose,
    Option,
    Reply,
    Settings,
    SteadyState,
    read_settings,
    table_and_plot,
)

if TYPE_CHECKING:
    import pandas as pd

    from pkdsl.inputs.arguments import ModelLike
    from pkdsl.output.files import PathLike


def derive(
    fit: "ModelLike",
    *quantities: Annotated[str | Sequence[str], Argument("[QUANTITY]...")],
    at: Annotated[
        Mapping[str, Any] | None,
        Option(
            "Vary a covariate, as in WT=50,70,110. May be repeated.",
            "NAME=VALUES",
            repeated=True,
            read=read_settings,
        ),
    ] = None,
    set: Settings = None,
    dose: Annotated[float | str | None, Option("A number, or as in 5*WT.", "AMT")] = None,
    every: Annotated[float | None, Option("The time between doses.", "II")] = None,
    doses: NthDose = None,
    ss: SteadyState = False,
    cmt: Compartment = None,
    duration: Duration = None,
    times: Annotated[
        str | Iterable[float] | None, Option("Measure a single dose between these.", "START,END")
    ] = None,
    samples: Annotated[
        int, Option("Draws of the estimates; by default 2000.", "N", least=0)
    ] = 2000,
    seed: Annotated[int, SEED] = 0,
    extrapolate: Extrapolate = False,
    out: Annotated["PathLike | None", Option("The table.", "FILE.csv")] = None,
    plot: Annotated["PathLike | None", Option("Draw the forest plot.", "FILE")] = None,
    force: Force = False,
) -> "pd.DataFrame":
    """Quantities such as `"THALF = LOG(2)*V/CL"` for the typical subject of a fit, with intervals.

    The result has `quantity, covariate, value, estimate, lower, upper`, and then the ratio to the
    reference subject, whose own row has no covariate. `at`, as in `{"WT": [50, 110]}`, varies one
    covariate at a time, and `set` changes the reference. `attrs["text"]` is the printed table.
    """
    from pkdsl.simulation.regimens.shorthand import Regimen
    from pkdsl.tools.decisions.derive import Request, run_derive

    texts = [text for each in quantities for text in ([each] if isinstance(each, str) else each)]
    regimen = Regimen(dose, every, doses, ss or None, cmt, duration, times)
    request = Request(texts, at, regimen, set or {}, samples, seed, extrapolate)
    return run_derive(fit, request, out=out, plot=plot, force=force)


def command(fit: str, quantities: Sequence[str], **given: Any) -> Reply:
    """Derive quantities for the typical subject of FIT, with intervals.

    A QUANTITY is an expression of the model's variables, or a measure under a regimen. Without
    any, they are the parameters that have covariates.

    \b
      pkdsl derive fit "THALF = LOG(2)*V/CL" --at WT=50,110
      pkdsl derive fit AUC Cmax --dose 100 --every 12 --plot forest.png
    """
    return Reply(derive(fit, *quantities, **given).attrs["text"], table_and_plot(given))
