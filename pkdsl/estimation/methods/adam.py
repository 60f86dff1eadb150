"""`OPTIMIZER = ADAM`: the training of Bräm et al. (2023), on the exported torch module.

It is there to be compared with. The gradient is by backpropagation through the solver's steps,
which gives the same as their adjoint method in less time.
"""

import logging
import math
from collections.abc import Collection
from dataclasses import replace
from typing import Any

import numpy as np

from pkdsl.data.study import Study
from pkdsl.engines.contract import TOLERANCE
from pkdsl.errors import ModelError, UsageError
from pkdsl.estimation.contract import Estimate, Problem, Reporter, StopReason
from pkdsl.estimation.networks.training import Training
from pkdsl.estimation.optimiser.iterations import Progress
from pkdsl.estimation.outcome import Stopwatch, outcome
from pkdsl.likelihood.initial_values import first_point, with_best_variance
from pkdsl.likelihood.options import Options
from pkdsl.model.ir import Kind, Model, Network, Theta

log = logging.getLogger("pkdsl")

ITERATIONS = 2000
LEARNING_RATE = 1e-3
RESTART = 200
"""The learning rate falls along a cosine, and starts again after so many iterations."""


def check(model: Model, options: Options) -> None:
    """Refuse what the recipe does not cover."""
    if options.engine != "torch":
        raise UsageError(
            f"{model.source}: OPTIMIZER = ADAM runs on the torch engine, not on {options.engine};"
            " add --engine torch, or remove it for the default training, which is far faster"
        )
    if not (model.settings.loss and model.networks):
        raise UsageError(
            f"{model.source}: OPTIMIZER = ADAM is for a model with networks and LOSS = MSE or WMSE;"
            " remove it for any other"
        )
    if any(network.direction for network in model.networks):
        raise UsageError(
            f"{model.source}: OPTIMIZER = ADAM cannot keep a network increasing or decreasing;"
            " remove it for the default training"
        )


def run(problem: Problem, report: Reporter | None) -> Estimate:
    check(problem.given, problem.options)
    clock, training = Stopwatch(), Training(problem.model, problem.study, problem.options)
    progress = Progress(first_point(training.objective), report)
    clock.lap("compile")
    try:
        _follow(training, progress, problem.options, problem.maxeval)
    except KeyboardInterrupt:
        progress.stop(StopReason.INTERRUPTED)
    training.assess(progress.point)
    return outcome(problem, training.objective, progress, training, clock)


def _follow(
    training: Training, progress: Progress, options: Options, iterations: int | None
) -> None:
    """Train from the user's own thetas."""
    given = training.given
    kept = [network.name for network in given.networks if network.weights]
    start = replace(training.model, thetas=given.thetas)
    losses: list[float] = []

    def report(iteration: int, ofv: float) -> None:
        losses.append(ofv)
        if progress.report:
            progress.report(iteration, ofv)

    trained = train(start, training.study, options, iterations, report, kept)
    training.adopt(trained)
    progress.advance(with_best_variance(training.objective, first_point(training.objective)))
    is_whole = len(losses) == (iterations or ITERATIONS)
    progress.stop(StopReason.ALL_ITERATIONS if is_whole else StopReason.RECIPE_ENDED, len(losses))


def train(
    model: Model,
    study: Study,
    options: Options,
    iterations: int | None = None,
    report: Reporter | None = None,
    keep: Collection[str] = (),
) -> Model:
    """The model with the thetas and weights of the lowest loss that was met.

    Every network must have its scaling. Those not named in `keep` start from random weights.
    `report` is given each iteration's number and the OFV that its loss stands for. Ctrl-C ends the
    training early.
    """
    check(model, options)
    seed = model.settings.seed if options.seed is None else options.seed
    random = np.random.default_rng(seed or 0)
    networks = (n if n.name in keep else _initialised(n, random) for n in model.networks)
    run = _Run(replace(model, networks=tuple(networks)), study, options.device)
    best, lowest = run.model, math.inf
    try:
        for iteration in range(1, (iterations or ITERATIONS) + 1):
            present, ofv = run.estimates(), run.step()
            if ofv < lowest:
                best, lowest = present, ofv
            if report:
                report(iteration, ofv)
    except KeyboardInterrupt:
        log.warning("the training was interrupted")
    except ValueError as error:
        if lowest == math.inf:
            raise ModelError(
                f"{model.source}: at the first weights, {error}\nhelp: try another --seed"
            ) from None
        log.warning(f"the training ended at iteration {iteration}: {error}")
    return best


def _initialised(network: Network, random: np.random.Generator) -> Network:
    """As `torch.nn.Linear` does it: uniform, within the inverse root of a layer's inputs."""
    inputs, hidden = len(network.inputs), network.hidden
    widths = np.repeat([inputs, hidden], [(inputs + 1) * hidden, hidden + network.bias])
    return _with_values(network, random.uniform(-1, 1, network.size) / np.sqrt(widths))


def _with_values(network: Network, values: Any) -> Network:
    assert network.weights
    return replace(network, weights=replace(network.weights, values=tuple(values.tolist())))


class _Run:
    def __init__(self, model: Model, study: Study, device: str | None) -> None:
        import torch

        from pkdsl.engines.export.standalone import module_source

        self.model, self.study = model, study
        exported: dict[str, Any] = {"__name__": __name__}
        exec(
            compile(module_source(replace(model, ignore=()), "torch"), "<torch>", "exec"), exported
        )
        self.module = exported["Model"]().to(device)
        self.dv = torch.tensor(study.dv[study.observed], device=device)
        self.thetas: list[tuple[Theta, Any]] = list(
            zip(model.thetas, self.module.thetas.values(), strict=True)
        )
        # A theta's steps are in proportion to its first value, so that its units do not matter.
        groups = [{"params": p, "lr": LEARNING_RATE * abs(t.value or 1)} for t, p in self.thetas]
        groups.append({"params": self.module.networks.parameters(), "lr": LEARNING_RATE})
        self.optimizer = torch.optim.Adam(groups)
        restarts = torch.optim.lr_scheduler.CosineAnnealingWarmRestarts
        self.schedule = restarts(self.optimizer, RESTART)

    def step(self) -> float:
        """Move the parameters, and give the OFV from before."""
        tolerance = self.model.settings.tol or TOLERANCE
        predicted = self.module.predict(self.study.columns, tolerance=tolerance, extrapolate=True)
        predicted, dv = predicted[self.study.observed], self.dv
        is_logged = self.model.kind == Kind.LOGNORMAL
        squares = ((predicted / dv).log() if is_logged else predicted - dv) ** 2
        variances = dv if self.model.settings.loss == "WMSE" else dv.new_ones(len(dv))
        loss = (squares / variances).mean()
        if not loss.isfinite():
            raise ValueError("the loss is not finite")
        self.optimizer.zero_grad()
        loss.backward()
        self.optimizer.step()
        self.schedule.step()
        for theta, parameter in self.thetas:
            parameter.data.clamp_(theta.lower, theta.upper)
        jacobian = 2 * dv.log().sum() if is_logged else 0
        return ((loss * variances).log() + 1).sum().add(jacobian).item()

    def estimates(self) -> Model:
        from torch.nn.utils import parameters_to_vector

        pairs = zip(self.model.networks, self.module.networks.values(), strict=True)
        return replace(
            self.model,
            thetas=tuple(replace(theta, value=value.item()) for theta, value in self.thetas),
            networks=tuple(_with_values(n, parameters_to_vector(m.parameters())) for n, m in pairs),
        )
