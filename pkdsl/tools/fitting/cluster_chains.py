"""`pkdsl fit --method NUTS --scheduler`: each chain is a task of a Dask cluster."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from pkdsl.estimation.sampling.chains import (
    Chain,
    ChainRunner,
    Draws,
    Interrupted,
    Posterior,
    run_here,
)
from pkdsl.tools.runner import Journal, Runner
from pkdsl.tools.runner.refits import without_table


@contextmanager
def on_cluster(scheduler: Any) -> Iterator[ChainRunner]:
    with Runner(scheduler) as runner:
        yield partial(_run_chains, runner)


def _run_chains(runner: Runner, posterior: Posterior, chains: Sequence[Chain]) -> list[Draws]:
    """Ctrl-C keeps the chains that have ended."""
    shared, journal = replace(posterior, study=without_table(posterior.study)), Journal({})
    tasks = {str(number): chain for number, chain in enumerate(chains)}
    try:
        return list(map(_draws, runner.map(_run_chain, shared, tasks, journal, "Chains")))
    except KeyboardInterrupt:
        found = map(journal.results.get, tasks)
        raise Interrupted([result and _draws(result) for result in found]) from None


def _run_chain(posterior: Posterior, chain: Chain) -> list[Any]:
    return [np.asarray(part).tolist() for part in run_here(posterior, [chain])[0]]


def _draws(result: list[Any]) -> Draws:
    return Draws._make(map(np.array, result))
