"""Parametric starts: the model with the simplest kinetics in each network's place.

A way out of a compartment is first order, a way in for doses is a transit (gamma) curve, a latent
state follows what drives it, and any other network is a straight line from zero. The few
parameters of this model are found from anywhere, in any units.
"""

from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np
from sympy import Add, Expr, Symbol, exp, log

from pkdsl.data.study import Study
from pkdsl.engines.contract import Floats
from pkdsl.engines.samples import unconditioned
from pkdsl.errors import PkdslError
from pkdsl.estimation.networks.roles import Role
from pkdsl.estimation.optimiser.iterations import Progress, minimise
from pkdsl.likelihood.initial_values import first_point
from pkdsl.likelihood.jobs import typical_values
from pkdsl.likelihood.marginal.objective import ROUGH, Objective, Point
from pkdsl.likelihood.options import Options
from pkdsl.likelihood.priors import Prior
from pkdsl.likelihood.problem import open_objective
from pkdsl.model.evaluate import evaluate
from pkdsl.model.functions import LogGamma, NetworkCall, Power, number, symbol
from pkdsl.model.ir import Model, Network, Theta
from pkdsl.model.parameters import parameter_vector, with_parameters

LOG_SD = 2.0
"""A weak prior on the forms' rates. Without it, a stage that the data lack runs to infinity."""

VAGUE_LOG_SD = 10.0
"""A far weaker one holds the absorbed fraction at 1, where a volume can take its part. Beside a
latent state it holds the user's thetas, of which that state's rate of loss may run away too."""

PINNED = 0.005
"""The relative prior SD of an absorbed fraction that the data leave open."""

AS_GOOD = 3.84
"""The rise of the OFV up to which the data allow that fraction to be 1."""

ROUGHLY, MOST_EVALUATIONS = 0.01, 80
"""The predicted decrease of the OFV, and the count, at which the search for a start ends."""

FIRST_EFFECT = 0.5
"""How far a latent state moves the predictions at first, in SDs of all the observations."""

TRANSITS = ((0.2, 0.5), (0.7, 4.0))
"""Starts: the mean transit time as a fraction of the time to the peak, and the number of stages."""

FAST_TRANSIT = (0.5, 1.0)
"""The same for a start whose mean transit time is held, so that it cannot be the slower step."""


@dataclass(frozen=True, slots=True)
class Form:
    """A network's stand-in: an expression of its `inputs`, and of thetas of its own."""

    expression: Expr
    inputs: tuple[Symbol, ...]
    thetas: tuple[Theta, ...]
    relative_sds: tuple[float, ...]
    """For each theta, its relative prior SD as the network is trained, or 0 for a vague prior."""

    def __call__(self, inputs: Floats, changes: dict[str, float] | None = None) -> Floats:
        values = {theta.name: theta.value for theta in self.thetas} | (changes or {})
        known: dict = {symbol(name): value for name, value in values.items()}
        known |= zip(self.inputs, inputs.T, strict=True)
        return evaluate(self.expression, known) + np.zeros(len(inputs))

    def slopes(self, inputs: Floats) -> Floats:
        """By point and theta."""
        steps = ((t, 1e-4 * abs(t.value) or 1.0) for t in self.thetas)
        slopes = [(self(inputs, {t.name: t.value + h}) - self(inputs)) / h for t, h in steps]
        return np.array(slopes).reshape(-1, len(inputs)).T

    def at(self, model: Model, pinned: set[str]) -> "Form":
        """With the model's values. An absorbed fraction that the data leave open is `pinned`, or
        the network would shrink with the volume until its curvature escaped the penalty."""
        thetas, pairs = (
            {t.name: t for t in model.thetas},
            zip(self.thetas, self.relative_sds, strict=True),
        )
        sds = tuple(PINNED if t.name in pinned else sd for t, sd in pairs)
        return replace(self, thetas=tuple(thetas[t.name] for t in self.thetas), relative_sds=sds)


@dataclass(frozen=True, slots=True)
class ParametricStart:
    model: Model
    """Its thetas are the user's and then those of the forms."""
    forms: list[Form]
    etas: Floats
    cost: float
    """The OFV with the weak prior's penalty."""

    def is_flip_flop(self, peak: float) -> bool:
        """Absorption is the slower step if its mean time is longer than that to the peak."""
        return any(_is_transit(theta) and theta.value > peak for theta in self.model.thetas)


def _is_transit(theta: Theta) -> bool:
    return theta.name.endswith("_transit#1")


def parametric_starts(
    model: Model, study: Study, options: Options, roles: list[Role], anchors: list[Floats]
) -> list[ParametricStart]:
    """The best fit, and then the user's own values, in case a misfit has led the fit astray.
    If the best is a flip-flop, a third has the faster absorption.

    Where no such start can be solved, every network but a source starts from zero.
    """
    scales = _time_scales(study)
    found: list[list[ParametricStart]] = []
    failure: PkdslError | None = None
    transits = TRANSITS if any(role.source for role in roles) else TRANSITS[:1]
    quiet = [replace(role, drain=0.0, feeds=0.0) for role in roles]

    def fitted(tried: list[Role], transit: tuple[float, float]) -> list[ParametricStart]:
        parts = zip(model.networks, tried, anchors, strict=True)
        forms = [_form(*part, *scales, transit) for part in parts]
        holds = transit == FAST_TRANSIT
        return _fitted(_with_forms(model, roles, forms), study, options, forms, holds)

    for tried in (roles, quiet):
        for transit in () if found else transits:
            try:
                found.append(fitted(tried, transit))
            except PkdslError as error:
                failure = failure or error
    if failure and not found:
        raise failure
    best = min(found, key=lambda starts: starts[0].cost)
    if best[0].is_flip_flop(scales[0]) and not all(theta.fixed for theta in model.thetas):
        with suppress(PkdslError):
            return [*best, fitted(roles, FAST_TRANSIT)[0]]
    return best


def _time_scales(study: Study) -> tuple[float, float]:
    """The median time from the latest dose to a subject's highest observation, and the longest."""
    records, rows = study.records, np.arange(len(study.records))
    opens = (records["amount"] > 0) | np.isin(rows, study.starts)
    latest = records[np.maximum.accumulate(rows * opens)]
    since = records["time"] - latest["time"]
    since -= latest["interval"] * np.minimum(
        latest["addl"], since // np.maximum(latest["interval"], 1e-300)
    )
    span = float(since[study.observed].max()) or 1.0
    heights = np.where(study.observed, study.dv, -np.inf)
    highest = np.repeat(np.maximum.reduceat(heights, study.starts[:-1]), np.diff(study.starts))
    return max(float(np.median(since[study.observed & (heights == highest)])), span / 100), span


def _form(
    network: Network,
    role: Role,
    anchor: Floats,
    peak: float,
    span: float,
    transit: tuple[float, float],
) -> Form:
    inputs = tuple(symbol(f"#input#{k}") for k in range(len(role.inputs)))
    thetas: list[Theta] = []
    relative_sds: list[float] = []

    def theta(kind: str, value: float, sd: float = 0.0) -> Expr:
        """A theta that has a relative SD is bounded below by 0."""
        thetas.append(Theta(f"{network.name}_{kind}#1", value, 0.0 if sd else -np.inf))
        relative_sds.append(sd)
        return symbol(thetas[-1].name)

    def score(k: int) -> Expr:
        """Of a random input, in SDs from its typical value."""
        value, centre = inputs[k], number(anchor[k])
        distance = log(value / centre) if role.is_lognormal[k] else value - centre
        return distance / number(role.spreads[k])

    terms: list[Expr] = []
    if role.source:
        stages = theta("stages", transit[1], 0.3)
        rate = (stages + 1) / theta("transit", transit[0] * peak, 0.3)
        shape = Power(rate * inputs[0], stages) * exp(-rate * inputs[0] - LogGamma(stages + 1))
        terms.append(theta("fraction", 1.0, 0.15) * rate * shape / number(role.source))
    elif not network.negative:
        loss = 4 / peak if role.passes_on else max(3 / span, min(0.5 / peak, 10 / span))
        for k, (value, centre) in enumerate(zip(inputs, anchor, strict=True)):
            if role.drain and k == role.drained:
                slope = theta("slope", abs(role.drain) * loss, 3.0)
                terms.append(slope * int(np.sign(role.drain)) * value)
            elif role.feeds and role.on_amounts[k]:
                slope = theta(f"{k}_gain", loss / abs(role.feeds), 3.0)
                terms.append(slope * int(np.sign(role.feeds)) * value)
            elif role.on_amounts[k] or not any(role.on_amounts):
                unit = role.spreads[k] * (centre if role.is_lognormal[k] else 1.0)
                slope = theta(f"slope{k}", unit and 0.1 / unit)
                terms.append(slope * (value - number(centre)))
        if any(role.on_amounts):  # an eta has no effect to build on unless it is given one
            sds = (theta(f"sd{k}", 0.3) * score(k) for k, sd in enumerate(role.spreads) if sd)
            terms = [Add(*terms) * exp(Add(*sds))]
        elif network.bias:
            terms.append(theta("constant", float(role.sign)))
    return Form(Add(*terms), inputs, tuple(thetas), tuple(relative_sds))


def _with_forms(model: Model, roles: list[Role], forms: list[Form]) -> Model:
    def formula(value: Expr) -> Expr:
        if not isinstance(value, NetworkCall):
            return value
        form, role = forms[int(value.args[0])], roles[int(value.args[0])]
        return form.expression.xreplace(dict(zip(form.inputs, role.inputs, strict=True)))

    code = tuple(replace(line, value=formula(line.value)) for line in model.code)
    thetas = (*model.thetas, *(theta for form in forms for theta in form.thetas))
    return replace(model, code=code, thetas=thetas, networks=())


def _gain_shifts(objective: Objective, gains: list[int]) -> Floats:
    """The logarithms of the factors that give each gain its `FIRST_EFFECT`, to first order.

    A latent state may be in any unit, as a rate constant that an amount drives is. A gain that is a
    thousand times too large makes the system stiff, and the search then ruins other parameters to
    be rid of it. One that has no effect alone, or without which there is no prediction, stays.
    """
    engine, given = unconditioned(objective.engine), parameter_vector(objective.engine.job.model)
    shifts, spread = np.zeros(len(gains)), objective.rows["y"].std()
    for k, gain in enumerate(gains):
        parameters = given.copy()
        parameters[gains] = 0.0
        with suppress(PkdslError), np.errstate(all="ignore"):
            without = typical_values(engine, parameters)[:, 0]
            for factor in 10.0 ** np.arange(-12, 13):
                parameters[gain] = factor * given[gain]
                moved = typical_values(engine, parameters)[:, 0] - without
                effect = np.sqrt(np.mean(moved**2)) / spread
                if FIRST_EFFECT / 100 < effect < np.inf:
                    shifts[k] = np.log(factor * FIRST_EFFECT / effect)
                    break
    return shifts


def _fitted(
    model: Model, study: Study, options: Options, forms: list[Form], holds_transit: bool
) -> list[ParametricStart]:
    """At the end of a short search, and at its beginning."""
    objective = open_objective(model, study, options)
    transform, own = objective.transform, {theta for form in forms for theta in form.thetas}
    thetas = {k: model.thetas[j] for k, j in enumerate(transform.owners) if j < len(model.thetas)}
    positive = [k for k, theta in thetas.items() if theta.lower == 0]
    rates = [k for k in positive if thetas[k] in own]
    fractions = [k for k in rates if thetas[k].name.endswith("_fraction#1")]
    gains = [k for k in rates if thetas[k].name.endswith("_gain#1")]
    precision, centre = np.zeros(transform.size), transform.start.copy()
    centre[gains] += _gain_shifts(objective, [transform.owners[k] for k in gains])
    x = centre.copy()
    if gains and not fractions:
        precision[positive] = VAGUE_LOG_SD**-2
    precision[rates], precision[fractions] = LOG_SD**-2, VAGUE_LOG_SD**-2
    precision[[k for k in rates if holds_transit and _is_transit(thetas[k])]] = PINNED**-2
    if fractions:
        predicted = typical_values(unconditioned(objective.engine), parameter_vector(model))[:, 0]
        ratio = np.abs(objective.rows["y"]).mean() / np.abs(predicted).mean()
        x[fractions] += np.log(ratio) if 0 < ratio < np.inf else 0.0
    prior, first = Prior(centre, np.diag(precision)), first_point(objective, x, ROUGH)
    progress = Progress(first)
    # Under a loss, a rough start would leave the predictions depending on the data's units.
    tolerance = ROUGHLY / 10 if model.settings.loss else ROUGHLY
    minimise(objective, progress, MOST_EVALUATIONS, prior, tolerance)

    curvature = objective.information(progress.point) / 2 + prior.precision
    covariance = np.linalg.inv(curvature + np.diag(1e-12 * curvature.diagonal() + 1e-30))
    unknown = [k for k in fractions if covariance[k, k] > 1]
    pinned: set[str] = set()
    if unknown:
        # The search has left them anywhere. At 1, the volume and the clearance are V/F and CL/F.
        following = covariance[:, unknown] @ np.linalg.inv(covariance[np.ix_(unknown, unknown)])
        following[[k not in positive for k in range(transform.size)]] = 0.0

        def whole_doses(point: Point) -> Point:
            return first_point(objective, point.x + following @ (centre - point.x)[unknown], ROUGH)

        precision[unknown] = PINNED**-2
        held = Prior(centre, np.diag(precision))
        with suppress(PkdslError):
            moved, most = Progress(whole_doses(progress.point)), objective.evaluations
            minimise(objective, moved, most + MOST_EVALUATIONS, held, tolerance)
            # The curvature also vanishes where two rates are equal, and the fraction is known.
            if moved.point.ofv < progress.point.ofv + AS_GOOD:
                first, progress, prior = whole_doses(first), moved, held
                pinned = {thetas[k].name for k in unknown}

    def start(point: Point) -> ParametricStart:
        found = with_parameters(model, point.position.parameters)
        cost = point.ofv + prior.penalty(point.x)[0]
        return ParametricStart(found, [f.at(found, pinned) for f in forms], point.modes.eta, cost)

    return [start(progress.point), start(first)]
