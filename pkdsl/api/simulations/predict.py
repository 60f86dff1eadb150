"""`pkdsl predict` and `pkdsl.predict`."""

from typing import TYPE_CHECKING, Annotated, Any

from pkdsl.api.declaration import (
    SEED,
    Engine,
    Extrapolate,
    Force,
    Option,
    Reply,
)
from pkdsl.errors import UsageError

if TYPE_CHECKING:
    import pandas as pd

    from pkdsl.inputs.arguments import ModelLike
    from pkdsl.output.files import PathLike


MOST_SAMPLES = 10_000_000


def predict(
    fit: "ModelLike",
    data: Any,
    *,
    out: Annotated["PathLike | None", Option("The forecasts.", "FILE.csv", required=True)] = None,
    level: Annotated[float, Option("Of the intervals; by default 0.9.", "P")] = 0.9,
    samples: Annotated[int, Option("Draws for them; by default 4000.", "N", least=1)] = 4000,
    seed: Annotated[int, SEED] = 0,
    extrapolate: Extrapolate = False,
    engine: Engine = "native",
    force: Force = False,
) -> "pd.DataFrame":
    """Forecast every row of `data` with a fit or a model, or the path of one.

    A patient's etas are their most probable values given the rows that have a DV; without such
    rows they are 0. The result, also written to `out`, has the data's columns, `PRED`, `IPRED`,
    the interval of the true value (`IPRED_LOW`, `IPRED_HIGH`) and of a new measurement (`DV_LOW`,
    `DV_HIGH`), the etas and `$TABLE`. The intervals hold the fraction `level` of `samples` draws
    from the etas' posterior. A sample that the model cannot explain is named in a warning.
    """
    from pkdsl.data import write_csv
    from pkdsl.engines.installed import check_installed
    from pkdsl.inputs.arguments import input_files, read_inputs
    from pkdsl.inputs.kept import absent_columns, without_table_of
    from pkdsl.likelihood.options import checked_count, checked_seed
    from pkdsl.output.files import check_file, new_file
    from pkdsl.output.messages import show_notes
    from pkdsl.simulation.forecasts.forecast import forecast

    if not 0 < level < 1:
        raise UsageError(f"--level is a probability between 0 and 1, such as 0.9, not {level:g}")
    check_installed(engine)
    checked_seed(seed)
    checked_count("--samples", samples, 1, MOST_SAMPLES)
    inputs = [*input_files(fit), data]
    if out is not None:
        check_file(out, force=force, inputs=inputs)
    model, data, notes, _ = read_inputs(fit, data)
    show_notes(notes)
    model = without_table_of(model, absent_columns(model, data))
    rows = forecast(
        model, data, level=level, samples=samples, seed=seed, extrapolate=extrapolate, engine=engine
    )
    if out is not None:
        with new_file(out, force=force, inputs=inputs) as draft:
            write_csv(rows, draft)
    return rows


def command(**given: Any) -> Reply:
    """Forecast the patients of DATA with FIT, a fit folder or a model file.

    Each patient's etas come from the rows that have a DV. Every row gets IPRED with an interval.
    """
    return Reply(f"Wrote {len(predict(**given)):,} rows to {given['out']}")
