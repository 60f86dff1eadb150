"""`pkdsl fit` and `pkdsl.fit`."""

import os
from typing import TYPE_CHECKING, Annotated, Any

from pkdsl.api.declaration import (
    Engine,
    Force,
    Option,
    Reply,
    Scheduler,
    Seed,
    Threads,
)
from pkdsl.likelihood.options import GRADIENTS, Options
from pkdsl.model.methods import METHODS

if TYPE_CHECKING:
    from pkdsl.inputs.arguments import FitLike, ModelLike
    from pkdsl.output.files import PathLike
    from pkdsl.results.fit import Fit


def fit(
    model: "ModelLike",
    data: Any = None,
    *,
    out: Annotated["PathLike | None", Option("By default, the next MODEL.fitN.", "DIR")] = None,
    force: Force = False,
    method: Annotated[
        str | None,
        Option(
            f"{', '.join(METHODS)}, or several in turn with commas. By default that of"
            " $ESTIMATION, or else FOCEI.",
            "NAME",
        ),
    ] = None,
    maxeval: Annotated[
        int | None,
        Option("At most N evaluations; 0 gives the OFV at the initial values.", "N", least=0),
    ] = None,
    engine: Engine = "native",
    device: Annotated[str | None, Option("For the torch engine, such as cuda.", "NAME")] = None,
    gradient: Annotated[
        str, Option("Slower variants, for comparison. By default, exact.", choices=GRADIENTS)
    ] = "exact",
    warm_start: Annotated[bool, Option("Predict how the etas move.")] = True,
    cov: Annotated[bool, Option("Compute standard errors.")] = True,
    prior: Annotated[
        "FitLike | None", Option("Take this fit's estimates and covariance as the prior.", "DIR")
    ] = None,
    chains: Annotated[int | None, Option("For NUTS. By default, 4.", "N")] = None,
    draws: Annotated[int | None, Option("Of each chain. By default, 1000.", "N")] = None,
    fix_from: Annotated[
        "FitLike | None", Option("Fix the parameters of the same names at this fit's.", "DIR")
    ] = None,
    starts: Annotated[int, Option("Keep the best of N initial values.", "N")] = 1,
    scheduler: Scheduler = None,
    threads: Threads = None,
    seed: Seed = None,
) -> "Fit":
    """Estimate the parameters of a model, or of a NONMEM control stream.

    `data` is a path, a DataFrame or a dict of columns. With `out`, the fit folder is written too.
    `maxeval=0` only evaluates the objective function. A fit that did not converge is returned like
    any other, and says so in `converged` and `message`. With `starts`, the best of so many initial
    values is kept; `scheduler` sends those fits, or the `chains` of NUTS, to a Dask cluster.
    `prior` is an earlier fit or its folder, whose estimates and covariance become the priors of the
    parameters of the same names.
    `fix_from` is one at whose estimates they are fixed, as in sequential PK/PD.
    """
    from pkdsl.engines.installed import check_installed
    from pkdsl.tools.fitting.run import run_fit

    check_installed(engine)
    options = Options(
        method,
        maxeval,
        engine,
        device,
        gradient,
        warm_start,
        cov,
        threads,
        seed,
        chains=chains,
        draws=draws,
    )
    return run_fit(
        model,
        data,
        options,
        prior=prior,
        fix_from=fix_from,
        starts=starts,
        scheduler=scheduler,
        out=out,
        force=force,
    )


def command(model: str, out: str | None = None, **given: Any) -> Reply:
    """Estimate a model's parameters, and write a fit folder.

    MODEL is a .pkm file, a fit folder or a NONMEM control stream. The last two bring their data.
    """
    from pkdsl.output.files import NextFree

    folder = out or NextFree(model)
    found = fit(model, out=folder, **given)
    return Reply(repr(found), os.fspath(folder), found.converged or not found.result["estimated"])
