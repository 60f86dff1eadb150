"""Runs chains of NUTS with nutpie. A chain's draws depend on its own settings alone."""

from collections import deque
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from timeit import repeat
from typing import Any, NamedTuple
from warnings import catch_warnings

import numpy as np
from numpy.typing import NDArray

from pkdsl.data.study import Study
from pkdsl.engines.contract import Floats
from pkdsl.errors import ModelError
from pkdsl.estimation.sampling.libraries import optional
from pkdsl.likelihood.joint import JointDensity
from pkdsl.likelihood.options import Options
from pkdsl.likelihood.posterior.density import Density, Geometry
from pkdsl.likelihood.priors import Prior
from pkdsl.model.ir import Model
from pkdsl.output.messages import show_progress

WARM_UP = 300
"""Iterations that tune the step and the scales. The geometry has done most of that already."""

WORTH_THREADS = 6e-5
"""Seconds for a gradient. Chains that need less would spend their time waiting for Python."""


@dataclass(frozen=True, eq=False)
class Posterior:
    """All that a chain needs, on any machine."""

    model: Model
    study: Study
    options: Options
    geometry: Geometry
    weight_prior: Prior | None

    @cached_property
    def _joint(self) -> JointDensity:
        return JointDensity(self.model, self.study, self.options)

    def density(self) -> Density:
        return Density(self._joint.engine, self._joint.rows, self.geometry, self.weight_prior)


class Chain(NamedTuple):
    seed: int
    draws: int
    target_acceptance: float
    label: str
    """What the user is told meanwhile."""
    start: Floats | None = None
    """By default, a random point about two posterior SDs wide of the centre."""


class Draws(NamedTuple):
    """One chain's, after its warm-up."""

    parameters: Floats
    log_densities: Floats
    is_divergent: NDArray[np.bool_]
    last: Floats | None
    """The sampler's variables at the last draw."""


class Interrupted(KeyboardInterrupt):
    """Ctrl-C, with each chain's draws so far: None for one that has none."""

    def __init__(self, found: Sequence[Draws | None]) -> None:
        self.found = found


ChainRunner = Callable[[Posterior, Sequence[Chain]], list[Draws]]


def run_here(posterior: Posterior, chains: Sequence[Chain], is_shown: bool = False) -> list[Draws]:
    density, centre = posterior.density(), np.zeros(posterior.geometry.size)
    is_slow = min(repeat(lambda: density(centre), number=1, repeat=5)) > WORTH_THREADS
    threads = posterior.options.thread_count if is_slow else 1
    runs = [_Run(posterior, chain) for chain in chains]
    waiting, running = deque(runs), deque[_Run]()
    try:
        while waiting or running:
            while waiting and len(running) < threads:
                running.append(waiting.popleft().begin())
            if not (run := running.popleft()).wait(0.1):
                running.append(run)
            if is_shown:
                total = sum(WARM_UP + chain.draws for chain in chains)
                show_progress(chains[0].label, sum(run.iterations for run in runs), total)
    except KeyboardInterrupt:
        raise Interrupted([run.abort() for run in runs]) from None
    return [run.draws for run in runs if run.draws]


class _Run:
    """One chain, on a thread of nutpie's."""

    def __init__(self, posterior: Posterior, chain: Chain) -> None:
        self._posterior, self._chain, self._sampler = posterior, chain, None
        self._last, self._tries = chain.start, 0
        self.iterations = 0
        self.draws: Draws | None = None

    def begin(self) -> "_Run":
        density, chain = self._posterior.density(), self._chain

        def record(variables: Floats) -> dict[str, Floats]:
            self._last, self.iterations = np.array(variables), self.iterations + 1
            return {"parameters": density.values_at(variables)[0]}

        model = optional("nutpie.compiled_pyfunc").from_pyfunc(
            density.size,
            lambda: np.errstate(all="ignore")(density.__call__),
            lambda *seeds: record,
            [np.dtype(float)],
            [density.values_at(np.zeros(density.size))[0].shape],
            ["parameters"],
            make_initial_point_fn=self._start,
        )
        self._sampler = optional("nutpie").sample(
            model,
            draws=chain.draws,
            tune=WARM_UP,
            chains=1,
            cores=1,
            seed=chain.seed,
            target_accept=chain.target_acceptance,
            progress_bar=False,
            save_warmup=False,
            blocking=False,
        )
        return self

    def _start(self, seed: int) -> Floats:
        """nutpie asks again while the density is zero, and each answer is nearer to the centre."""
        self._tries += 1
        if self._chain.start is not None and self._tries == 1:
            return self._chain.start
        geometry = self._posterior.geometry
        widths = np.where(np.arange(geometry.size) < len(geometry.centre), 2.0, 1.0)
        return np.random.default_rng(seed).uniform(-widths, widths) / self._tries

    def wait(self, seconds: float) -> bool:
        """Whether the chain has ended."""
        assert self._sampler
        try:
            with suppress(TimeoutError):
                self._keep(self._sampler.wait(timeout=seconds))
        except RuntimeError as error:
            cause = str(error).partition("\n")[0]
            raise ModelError(
                f"{self._posterior.model.source}: NUTS cannot sample this model ({cause})\n"
                "help: fit it by another method first, and see that fit's warnings"
            ) from None
        return self.draws is not None

    def abort(self) -> Draws | None:
        if self._sampler and not self.draws:
            # It may have ended just then, or have no draws, of which ArviZ warns.
            with suppress(RuntimeError, ValueError), catch_warnings(action="ignore"):
                self._keep(self._sampler.abort())
        return self.draws

    def _keep(self, trace: Any) -> None:
        self._sampler = None
        if self.iterations > WARM_UP and "posterior" in trace:
            columns = (
                trace.posterior.parameters,
                trace.sample_stats.logp,
                trace.sample_stats.diverging,
            )
            self.draws = Draws._make([*(column.values[0] for column in columns), self._last])
