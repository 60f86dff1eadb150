"""`pkdsl fit`."""

import logging
import os
from typing import Any

import click

import pkdsl
from pkdsl.cli import options
from pkdsl.cli.terminal import show

NOT_CONVERGED = 1


@click.command()
@click.argument("model", type=options.PATH)
@click.argument("data", type=options.PATH, required=False)
@click.option("--out", type=options.PATH, metavar="DIR", help="By default, the next MODEL.fitN.")
@options.force
@click.option(
    "--method",
    type=click.Choice(["FO", "FOCE", "FOCEI", "LAPLACE", "POOLED"], case_sensitive=False),
    help="By default that of $ESTIMATION, or else FOCEI.",
)
@click.option(
    "--maxeval",
    type=click.IntRange(min=0),
    metavar="N",
    help="At most N evaluations; 0 gives the OFV at the initial values.",
)
@options.engine
@click.option("--device", metavar="NAME", help="For the torch engine, such as cuda.")
@click.option(
    "--gradient",
    type=click.Choice(["exact", "inner", "fd-forward", "fd-central"]),
    help="Slower variants, for comparison. By default, exact.",
)
@click.option("--warm-start/--no-warm-start", default=True, help="Predict how the etas move.")
@click.option("--cov/--no-cov", default=True, help="Compute standard errors.")
@click.option("--starts", type=int, metavar="N", help="Keep the best of N initial values.")
@options.scheduler
@options.threads
@options.seed
def fit(model: str, data: str | None, out: str | None, **settings: Any) -> None:
    """Estimate a model's parameters, and write a fit folder.

    MODEL is a .pkm file, a fit folder or a NONMEM control stream. The last two bring their data.
    """
    from pkdsl.output.files import NextFree

    folder = out or NextFree(model)
    result = pkdsl.fit(model, data, out=folder, **options.given(settings))
    show(result)
    logging.getLogger("pkdsl").info(f"Wrote {os.fspath(folder)}")
    if result.result["estimated"] and not result.converged:
        raise click.exceptions.Exit(NOT_CONVERGED)
