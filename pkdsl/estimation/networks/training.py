"""Training: contending starts, better knees for the winner, and a last search to the end."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from pkdsl.data.study import Study
from pkdsl.engines.contract import Floats
from pkdsl.engines.durations import distinct_durations
from pkdsl.engines.networks.learned import Learned
from pkdsl.errors import PkdslError, UsageError
from pkdsl.estimation.contract import Reporter, StopReason
from pkdsl.estimation.networks.assessment import Assessment
from pkdsl.estimation.networks.basis import (
    Basis,
    trained_ranges,
)
from pkdsl.estimation.networks.constraints import (
    OVERSHOOT,
    NonNegativeAmounts,
)
from pkdsl.estimation.networks.contradictions import contradictions
from pkdsl.estimation.networks.designs import Design, Designer, with_values
from pkdsl.estimation.networks.evidence import WeightPrior
from pkdsl.estimation.networks.prior import NetworkPrior, prior_of
from pkdsl.estimation.networks.residuals import lacks_fit, lacks_fit_along, with_combined_error
from pkdsl.estimation.networks.roles import exposed_compartments, find_roles
from pkdsl.estimation.networks.scalings import scalings
from pkdsl.estimation.networks.stage import Stage, joined_prior
from pkdsl.estimation.networks.trajectories import BETWEEN_RECORDS, input_samples
from pkdsl.estimation.optimiser.iterations import Progress
from pkdsl.estimation.optimum.choice import DECISIVE, DECISIVE_BY_SUBJECT
from pkdsl.likelihood.initial_values import first_point
from pkdsl.likelihood.marginal.objective import ROUGH, Objective, Point
from pkdsl.likelihood.options import Options
from pkdsl.likelihood.priors import Prior
from pkdsl.likelihood.problem import open_objective
from pkdsl.model.ir import Kind, Model, Network
from pkdsl.model.parameters import parameter_vector, with_parameters

ROUGHLY, TRAINED = 0.1, 1e-3
"""The predicted decrease of the OFV at which a search ends: one of several, and the last."""

LAP, MOST_LAPS = 8, 8
"""A search that others contend with is judged after each lap of so many iterations."""

MOST_ITERATIONS = 300

CLEARLY = 6.0
"""The evidence by which a later stage must beat an earlier one, on the scale of the OFV."""

MOST_BASES = 3
"""How often the knees are placed anew."""

OUTGROWN = 1.3
"""The factor by which an input's range may differ from that for which its knees were placed."""

RESCALED = 0.02
"""The change of a network's scalings for which its prior is built anew."""

CHECKS_BETWEEN = (BETWEEN_RECORDS, 8 * BETWEEN_RECORDS)
"""The times between two records at which amounts are held: at first, and if that is too few."""

SWING = 20.0
"""How many times as far below zero an amount may go between the times at which it is held."""

CROWDED = 0.5
"""Effective parameters for each unit, from which on more units may fit better."""

WEAK = (0.1, 0.01, 1.0)
"""The first variances of the contenders that start from the user's values."""

CONTENDERS_WORK = 300
"""A contender may take the solver's steps of so many of the best search's evaluations. From values
that are far off, each of its own can cost a hundred of those."""

FEW = 3.0
"""Effective parameters beyond those of a start, up to which a network is still near it."""


class Training:
    """For a model and study as estimated. Weights that a model has are trained further."""

    def __init__(self, model: Model, study: Study, options: Options) -> None:
        self.given, self.study, self.options = model, study, options
        self._native = replace(options, engine="native", device=None, gradient="exact")
        self.roles = find_roles(model, study)
        self._designer = Designer(model, study, self._native, self.roles)
        self._stages: list[Stage] = []
        self._maxeval = np.inf
        self._report: Reporter | None = None
        started, self._design = self._designer.started(0)
        self.adopt(started)

    def adopt(self, model: Model) -> None:
        """Go on from this model's values."""
        self.model, self.objective = model, open_objective(model, self.study, self.options)

    def _stage(self, model: Model, design: Design, frame: Model | None = None) -> Stage:
        """A search from the model's values, in the coordinates of `frame` or the user's."""
        frame = replace(frame or self.given, networks=_unclipped(model))
        objective = open_objective(frame, self.study, self._native)
        point = first_point(objective, _coordinates(objective, model), ROUGH)
        prior = joined_prior(objective, point, design.bases, design.priors)
        self._stages.append(Stage(objective, Progress(point), design.bases, prior))
        return self._stages[-1]

    def train(self, report: Reporter | None, maxeval: float) -> Progress:
        """All but the last search, which is `descend`. Ctrl-C keeps the best so far."""
        if self.options.gradient != "exact":
            raise UsageError("networks are trained with --gradient exact only")
        self._maxeval, self._report = maxeval, report
        self._best = self._stage(self.model, self._design)
        self._best.progress.report = report
        if report:
            report(0, self._best.progress.point.ofv)
        is_interrupted = False
        try:
            self._train()
        except KeyboardInterrupt:
            is_interrupted = True
        self.assessment = Assessment(self._best)
        self._last = self._last_stage()
        self.objective = self._last.objective
        if not is_interrupted:
            self._last.progress.notes += contradictions(self._best)
        self._last.progress.stop(StopReason.INTERRUPTED if is_interrupted else StopReason.CONVERGED)
        return self._last.progress

    def _train(self) -> None:
        is_refit = any(network.weights for network in self.given.networks)
        if is_refit:
            self._best.estimate_variances()
        self._run(self._best)
        for variance in () if is_refit or self._is_start_enough() else WEAK:
            self._contend(variance)
            if not lacks_fit(self._best.objective, self._best.progress.point):
                break
        if self._designer.is_flip_flop and not is_refit:
            self._try_faster_absorption()
        if self.given.settings.loss and self.given.kind == Kind.NORMAL:
            self._weigh_rows()
        for _ in range(0 if is_refit else MOST_BASES):
            if not self._move_knees():
                break
        self._hold_amounts(self._best)
        self._best.descend(TRAINED, MOST_ITERATIONS, self._allowance(self._best))

    def _allowance(self, stage: Stage) -> float:
        """The limit on a stage's own count of evaluations."""
        return self._maxeval - sum(s.objective.evaluations for s in self._stages if s is not stage)

    def _run(self, stage: Stage, rival: float = np.inf) -> float:
        """Returns the cost. The search is given up once its pace cannot take it below `rival`."""
        cost = np.inf
        for _ in range(MOST_LAPS):
            stage.descend(ROUGHLY, LAP, self._allowance(stage))
            before, cost = cost, stage.cost()
            is_futile = cost - 3 * (before - cost) > rival or before - cost < 1
            if is_futile or stage.progress.stop_reason is not StopReason.ITERATION_LIMIT:
                break
        return cost

    def _take(self, stage: Stage, design: Design, goes_on: bool) -> None:
        """Make a stage the best. If it goes on from the one before, so does its trace."""
        if goes_on:
            stage.progress.trace[:1] = self._best.progress.trace
        stage.progress.report = self._report
        self._best, self._design = stage, design

    def _is_start_enough(self) -> bool:
        """Whether the search has ended near the networks' start, and the residuals show no lack of
        fit. Never with a latent state, which that search may have made too fast to matter."""
        best = self._best
        if not best.progress.converged or any(r.feeds and not r.drain for r in self.roles):
            return False
        is_near = sum(Assessment(best).departures()) < FEW
        return is_near and not lacks_fit(best.objective, best.progress.point)

    def _contend(self, variance: float) -> None:
        """The fit of a form that is far from the truth may ruin the other parameters. So another
        search starts from the user's values, weakly regularised. Where it ends is partly chance."""
        try:
            model, design = self._designer.started(1)
            stage = self._stage(model, design)
        except PkdslError:
            return
        stage.set_variances(np.full(len(stage.variances), variance))
        stage.most_steps = CONTENDERS_WORK * self._best.steps / self._best.objective.evaluations
        stage.updates_left, updates = 0, stage.updates_left
        stage.descend(ROUGHLY, LAP, self._allowance(stage))
        stage.updates_left, to_beat = updates, self._best.cost() - CLEARLY
        if self._run(stage, to_beat) < to_beat:
            stage.most_steps = np.inf
            self._take(stage, design, goes_on=False)

    def _try_faster_absorption(self) -> None:
        """A time network can take over the terminal phase, and leave the elimination any rate that
        is too high. As between any flip-flops, the slower absorption must be decisively better."""
        try:
            model, design = self._designer.started(2)
            stage = self._stage(model, design)
        except PkdslError:
            return
        to_beat = self._best.cost() + max(DECISIVE, DECISIVE_BY_SUBJECT * len(self.study.ids))
        if self._run(stage, to_beat) < to_beat:
            self._take(stage, design, goes_on=False)

    def _weigh_rows(self) -> None:
        """A loss says nothing of how noisy each row is, and by it the penalty would overrule the
        small values. So the networks are shaped under an estimated combined error."""
        model = with_combined_error(self._best.model, self.study)
        self._trace = self._best.progress.trace
        stage = self._stage(model, self._design, model)
        stage.free_knees()
        stage.set_variances(self._best.variances)
        self._report = None
        self._take(stage, self._design, goes_on=False)
        self._run(stage)

    def _move_knees(self) -> bool:
        """Place them for the inputs that the networks now meet, and where they now are curved."""
        best, forms = self._best, self._design.forms
        bases, priors = list(self._design.bases), list(self._design.priors)
        model, etas = best.model, best.progress.point.modes.eta
        samples = input_samples(model, self.study, self._native, self.roles, etas)
        networks, departures = list(model.networks), Assessment(best).departures()
        functions = [Learned.of(model, network) for network in networks]
        outgrown = [*map(_is_outgrown, bases, priors, samples, functions)]
        for k, (network, function) in enumerate(zip(model.networks, functions, strict=True)):
            if outgrown[k] or (len(network.inputs) == 1 and departures[k] > FEW):
                bases[k] = self._designer.new_basis(k, samples[k], function)
                priors[k] = prior_of(bases[k], forms[k], function)
                networks[k] = with_values(bases[k].network, bases[k].matching(function))
        if tuple(networks) == model.networks:
            return False
        design, frame = Design(forms, bases, priors), best.objective.engine.job.model
        try:
            stage = self._stage(replace(model, networks=tuple(networks)), design, frame)
        except PkdslError:
            return False
        stage.estimate_variances(with_knees=False)
        to_beat = best.cost() + (CLEARLY if any(outgrown) else -CLEARLY)
        if self._run(stage, to_beat) >= to_beat:
            return False
        self._take(stage, design, goes_on=True)
        return True

    def _hold_amounts(self, stage: Stage) -> bool:
        """From now on, if an amount of drug is negative. Where they are held already, a network may
        swing between the times at which they are, so those are set closer."""
        compartments = exposed_compartments(self.given, self.study, self.roles)
        held = [c for c in stage.stepper.constraints if isinstance(c, NonNegativeAmounts)]
        if not compartments or len(held) == len(CHECKS_BETWEEN):
            return False
        point, between = stage.progress.point, CHECKS_BETWEEN[len(held)]
        amounts = NonNegativeAmounts(stage.objective, self.options, compartments, point, between)
        if amounts.values(point).min() >= -OVERSHOOT * (SWING if held else 1):
            return False
        stage.stepper.constraints.append(amounts)
        return True

    def _last_stage(self) -> Stage:
        """On the user's engine and objective. After a fit with weighed rows, the loss is minimised
        with that fit's posterior as the prior."""
        best, model, prior = self._best, self._best.model, self._best.prior
        is_weighed = model.errors != self.given.errors
        if self.options == self._native and not is_weighed:
            return best
        if is_weighed:
            weights = best.progress.point.x[best.objective.transform.of_weights]
            prior = WeightPrior(
                weights,
                self.assessment.root(),
                [],
                np.zeros(0),
                np.zeros(0, bool),
            )
            sigmas = with_parameters(self.model, self._trace[-1][1]).sigmas
            model = replace(model, sigmas=sigmas, observation=self.given.observation)
        frame = replace(self.given, networks=_unclipped(model))
        objective = open_objective(frame, self.study, self.options)
        point = first_point(objective, objective.transform.coordinates(parameter_vector(model)))
        stage = Stage(objective, Progress(point), best.bases, prior)
        stage.progress.trace[:0] = self._trace if is_weighed else best.progress.trace
        stage.free_knees()
        stage.set_variances(best.variances[: len(prior.roots)])
        self._hold_amounts(stage)
        self._stages.append(stage)
        return stage

    def descend(self) -> None:
        """The last search, under the variances as they are."""
        stage = self._last
        stage.updates_left = 0
        stage.descend(TRAINED, MOST_ITERATIONS, self._allowance(stage))
        while stage.progress.converged and self._hold_amounts(stage):
            stage.descend(TRAINED, MOST_ITERATIONS, self._allowance(stage))
        if stage.progress.stop_reason is StopReason.EVALUATION_LIMIT:
            stage.progress.stop(StopReason.EVALUATION_LIMIT, self._maxeval)
        if stage.prior is self._best.prior:
            # What the data leave open, as a latent state's scale, turns with even a short step.
            self.assessment = Assessment(stage)

    def needs_units(self, names: Sequence[str]) -> bool:
        """Whether any of these networks uses much of its units' freedom, or misses a pattern."""
        counts, best = self.assessment.effective_parameters(), self._best
        return any(
            counts[network.name] > CROWDED * network.hidden
            or lacks_fit_along(best.objective, best.progress.point, role.inputs, self._native)
            for network, role in zip(self.given.networks, self.roles, strict=True)
            if network.name in names
        )

    @property
    def is_constrained(self) -> bool:
        """Whether a network is monotone, or rests on a constraint."""
        is_monotone = any(network.direction for network in self.given.networks)
        return is_monotone or bool(len(self._last.stepper.binding[1]))

    def quadratic_prior(self) -> Prior:
        """For a further search that knows no constraints. Where those may bind, it holds the
        weights as they are."""
        stepper, transform = self._last.stepper, self.objective.transform
        place, mean, factor = (
            transform.of_weights,
            self._last.progress.point.x.copy(),
            stepper.factor,
        )
        if self.is_constrained:
            factor = 1e-5 * self.assessment.root()
        else:
            mean[place] = stepper.mean
        precision, inverse = np.zeros((transform.size, transform.size)), np.linalg.inv(factor)
        precision[place, place] = inverse.T @ inverse
        return Prior(mean, precision)

    def assess(self, point: Point) -> None:
        """For weights that were not trained here, the prior under which they would have been."""
        bases, priors = self._design.bases, self._design.priors
        prior = joined_prior(self.objective, point, bases, priors)
        self._last = Stage(self.objective, Progress(point), bases, prior)
        self._last.estimate_variances()
        self.assessment = Assessment(self._last)

    def finished(self, model: Model, point: Point) -> Model:
        """The trained model, with the inputs that its networks meet at the estimates."""
        if model.networks == self.given.networks:
            return model
        samples = input_samples(model, self.study, self.options, self.roles, point.modes.eta)
        networks = []
        for network, role, met in zip(model.networks, self.roles, samples, strict=True):
            assert network.weights
            ranges = trained_ranges(met, np.array(network.weights.anchor))
            weights = replace(network.weights, ranges=ranges)
            if self._stages:
                weights = replace(weights, sign=role.sign)
            if role.per_dose and not weights.averages_infusions:
                weights = replace(weights, durations=distinct_durations(self.study.records))
            networks.append(replace(network, weights=weights))
        return replace(model, networks=tuple(networks))


def _unclipped(model: Model) -> tuple[Network, ...]:
    """In training, constraints keep the signs. An output clipped at zero would have no gradient."""
    return tuple(
        replace(n, weights=n.weights and replace(n.weights, sign=0)) for n in model.networks
    )


def _coordinates(objective: Objective, model: Model) -> Floats:
    """Of the model's values. An omega at zero is a saddle, so it is lifted to where it can grow."""
    transform = objective.transform
    x = transform.coordinates(parameter_vector(model))
    omegas = transform.pivots[transform.pivots < transform.of_omega.stop]
    x[omegas] = np.maximum(x[omegas], np.minimum(transform.start[omegas], 1.0))
    return x


def _is_outgrown(basis: Basis, prior: NetworkPrior, samples: Floats, function: Learned) -> bool:
    if (
        prior.scalings is not None
        and abs(scalings(basis, function) - prior.scalings).max() > RESCALED
    ):
        return True
    spans = np.ptp(trained_ranges(samples, np.array(basis.weights.anchor)), axis=1)
    ratios = spans[spans > 0] / np.array(basis.weights.scale)[spans > 0]
    return bool((abs(np.log(ratios)) > np.log(OUTGROWN)).any())
