"""`OPTIMIZER = ADAM`: the training of Bräm et al. (2023), which is there to be compared with.

The torch engine backpropagates through the solver's steps in the exported module, which gives the
same as their adjoint method in less time. Other engines solve the sensitivity equations.
"""

import logging
import math
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from itertools import count, pairwise
from typing import Any

import numpy as np

from pkdsl.engines.contract import TOLERANCE, Floats
from pkdsl.engines.networks.learned import Learned
from pkdsl.errors import ModelError, UsageError
from pkdsl.estimation.contract import Estimate, Problem, Reporter, StopReason
from pkdsl.estimation.networks.designs import with_values
from pkdsl.estimation.networks.training import CLEARLY, Training
from pkdsl.estimation.optimiser.iterations import Progress
from pkdsl.estimation.outcome import Stopwatch, outcome
from pkdsl.likelihood.initial_values import first_point, with_best_variance
from pkdsl.likelihood.marginal.objective import Objective
from pkdsl.model.ir import Kind, Model, Network
from pkdsl.model.parameters import parameter_vector, with_parameters

log = logging.getLogger("pkdsl")

ITERATIONS = 2000
LEARNING_RATE = 1e-3
RESTART = 200
"""The learning rate falls along a cosine, and starts again after so many iterations."""
DECAYS, EPSILON = (0.9, 0.999), 1e-8
"""As Kingma and Ba (2015) and torch have them."""

Linearised = tuple[Floats, Callable[[Floats], Floats]]
"""The predictions on the model's scale, and from a loss's slopes by those to its gradient."""


def run(problem: Problem, report: Reporter | None) -> Estimate:
    if not (problem.given.settings.loss and problem.given.networks):
        raise UsageError(
            f"{problem.given.source}: OPTIMIZER = ADAM is for a model with networks and LOSS = MSE"
            " or WMSE; remove it for any other"
        )
    if any(network.direction for network in problem.given.networks):
        raise UsageError(
            f"{problem.given.source}: OPTIMIZER = ADAM cannot keep a network increasing or"
            " decreasing; remove it for the default training"
        )
    clock, training = Stopwatch(), Training(problem.model, problem.study, problem.options)
    progress = Progress(first_point(training.objective), report)
    simplest = progress.point.ofv
    clock.lap("compile")
    try:
        _follow(training, progress, problem)
    except KeyboardInterrupt:
        progress.stop(StopReason.INTERRUPTED)
    if (behind := progress.point.ofv - simplest) > CLEARLY:
        progress.notes.append(
            f"the recipe ended with an OFV {behind:.1f} above that of the simplest kinetics in the"
            " networks' place, so this is no best fit: raise MAXEVAL, give the thetas better"
            " initial values, or remove OPTIMIZER = ADAM for the default training"
        )
    training.assess(progress.point)
    return outcome(problem, training.objective, progress, training, clock)


def _follow(training: Training, progress: Progress, problem: Problem) -> None:
    """Train from the user's own thetas, and keep the lowest loss that was met.

    A network without weights of the user's starts from random ones. Ctrl-C ends the training early.
    """
    given, random = training.given, np.random.default_rng(problem.seed or 0)
    pairs = zip(given.networks, training.model.networks, strict=True)
    networks = tuple(
        scaled if own.weights else _initialised(given, scaled, random) for own, scaled in pairs
    )
    start = replace(training.model, thetas=given.thetas, networks=networks)
    is_torch = problem.options.engine == "torch"
    linearised = (
        _Backpropagation(start, training.objective, problem.options.device)
        if is_torch
        else partial(_sensitivities, training.objective)
    )
    iterations, done = problem.maxeval or ITERATIONS, 0
    best, lowest = parameter_vector(start), math.inf
    try:
        steps = _steps(start, training.objective, linearised)
        for done, (parameters, ofv) in zip(range(1, iterations + 1), steps, strict=False):
            if ofv < lowest:
                best, lowest = parameters, ofv
            if progress.report:
                progress.report(done, ofv)
    except KeyboardInterrupt:
        log.warning("the training was interrupted")
    except ValueError as error:
        if not done:
            raise ModelError(
                f"{start.source}: at the first weights, {error}\nhelp: try another --seed"
            ) from None
        log.warning(f"the training ended at iteration {done + 1}: {error}")
    training.adopt(with_parameters(start, best))
    progress.advance(with_best_variance(training.objective, first_point(training.objective)))
    progress.stop(
        StopReason.ALL_ITERATIONS if done == iterations else StopReason.RECIPE_ENDED, done
    )


def _initialised(model: Model, network: Network, random: np.random.Generator) -> Network:
    """As `torch.nn.Linear` does it: uniform, within the inverse root of a layer's inputs."""
    assert network.weights
    widths = len(network.inputs), *network.widths
    counts = [*((inputs + 1) * units for inputs, units in pairwise(widths))]
    fans = np.repeat(widths, [*counts, network.size - network.knees])
    values = random.uniform(-1, 1, network.size) / np.sqrt(fans)
    # A `positive` network that starts below zero is clipped there, and would have no gradient.
    inputs = np.linspace(*np.transpose(network.weights.ranges))
    if network.positive and np.median(Learned.of(model, network, values)(inputs)) < 0:
        values[network.knees :] *= -1
    return with_values(network, values)


def _steps(
    model: Model, objective: Objective, linearised: Callable[[Floats], Linearised]
) -> Iterator[tuple[Floats, float]]:
    """Each iteration's parameter vector, with the OFV that its loss stands for."""
    parameters, rows, thetas = parameter_vector(model), objective.rows, slice(len(model.thetas))
    study = objective.engine.job.study
    variances = study.dv[study.observed] if model.settings.loss == "WMSE" else np.ones(len(rows))
    bounds = np.array([(theta.lower, theta.upper) for theta in model.thetas]).reshape(-1, 2).T
    # A theta's steps are in proportion to its first value, so that its units do not matter.
    rates = np.zeros(len(parameters))
    rates[thetas] = [abs(theta.value or 1) * (not theta.fixed) for theta in model.thetas]
    rates[-sum(network.size for network in model.networks) :] = 1
    decays, moments = np.array(DECAYS)[:, None], np.zeros((2, len(parameters)))
    for done in count():
        predicted, gradient_of = linearised(parameters)
        scaled = (predicted - rows["y"]) / variances
        loss = np.mean(scaled**2 * variances)
        gradient = gradient_of(2 * scaled / len(rows))
        if not np.isfinite(loss + gradient.sum()):
            raise ValueError("the loss is not finite")
        yield parameters, float(np.sum(np.log(loss * variances) + 1 + rows["constant"]))
        moments = decays * moments + (1 - decays) * [gradient, gradient**2]
        mean, square = moments / (1 - decays ** (done + 1))
        rate = LEARNING_RATE * (1 + math.cos(math.pi * (done % RESTART) / RESTART)) / 2
        parameters = parameters - rate * rates * mean / (np.sqrt(square) + EPSILON)
        parameters[thetas] = parameters[thetas].clip(*bounds)


def _sensitivities(objective: Objective, parameters: Floats) -> Linearised:
    subjects, directions = objective.subjects, objective.directions
    etas = np.zeros((len(subjects), objective.etas))
    jets, _, status = objective.engine.solve(subjects, parameters, etas, 1, directions)
    if status.any():
        raise ValueError(f"ID {objective.ids(status != 0)} cannot be solved")
    slopes = np.zeros((len(jets), len(parameters)))
    slopes[:, directions] = jets[:, 0, 0, 1 + objective.etas :][:, : len(directions)]
    return jets[:, 0, 0, 0], partial(np.dot, slopes.T)


class _Backpropagation:
    def __init__(self, model: Model, objective: Objective, device: str | None) -> None:
        from pkdsl.engines.export.standalone import module_source

        exported: dict[str, Any] = {"__name__": __name__}
        source = module_source(replace(model, ignore=()), "torch")
        exec(compile(source, "<torch>", "exec"), exported)
        self.predict, self.model, self.device = exported["predict"], model, device
        self.study = objective.engine.job.study

    def __call__(self, parameters: Floats) -> Linearised:
        import torch

        model, vector = self.model, torch.tensor(parameters, device=self.device, requires_grad=True)
        sizes = [network.size for network in model.networks]
        values = [*vector[: len(model.thetas)], *vector[-sum(sizes) :].split(sizes)]
        names = [*(theta.name for theta in model.thetas), *(n.name for n in model.networks)]
        named = dict(zip(names, values, strict=True))
        tolerance = model.settings.tol or TOLERANCE
        predicted = self.predict(self.study.columns, named, tolerance=tolerance, extrapolate=True)
        predicted = predicted[self.study.observed]
        predicted = predicted.log() if model.kind == Kind.LOGNORMAL else predicted

        def gradient_of(slopes: Floats) -> Floats:
            (gradient,) = torch.autograd.grad(predicted, vector, vector.new_tensor(slopes))
            return gradient.numpy(force=True)

        return predicted.numpy(force=True), gradient_of
