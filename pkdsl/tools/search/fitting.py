"""What a worker does for a search: fit one candidate, or screen many changes of one model.

Tasks and results are plain data, so they cross to a cluster and into the journal.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from pkdsl.data import Study, read_study
from pkdsl.data.reading.sources import FileColumns
from pkdsl.engines.contract import Floats
from pkdsl.estimation import Options, estimate
from pkdsl.estimation.contract import StopReason
from pkdsl.estimation.optimiser.iterations import Progress, minimise
from pkdsl.estimation.optimiser.local import search
from pkdsl.estimation.optimum.choice import DECISIVE, DECISIVE_BY_SUBJECT
from pkdsl.language import parse, rewrite
from pkdsl.likelihood.families.normal import GIVEN, MEASURED
from pkdsl.likelihood.initial_values import first_point
from pkdsl.likelihood.marginal.objective import ROUGH, Objective, Point
from pkdsl.likelihood.problem import (
    approximation_for,
    as_estimated,
    chosen_method,
    open_objective,
    reopened,
    with_default_method,
)
from pkdsl.model.exponents import etas_of_lags
from pkdsl.model.ir import Block, Model
from pkdsl.model.methods import FOCEI, IMP, LAPLACE, SAEM
from pkdsl.model.parameters import (
    covariance_matrix,
    named_parameters,
    parameter_vector,
    with_parameters,
)
from pkdsl.tools.runner import attempt
from pkdsl.tools.search import scores
from pkdsl.tools.search.neighbours import faster_twin
from pkdsl.tools.search.structures import Structure, Values

ROUGHLY, CLOSELY = 0.05, 1e-3
"""The predicted decrease of the OFV at which a fit ends: any, and one that may win."""

TOLERANCE = 1e-4
"""The solver's, which is enough to rank by. The winner is fitted again with the usual one."""

WIDE = 1e-5
"""Of the largest sample. Assays seldom reach so far down, but simulated data do."""

MOST_EVALUATIONS = 80
"""For each start. A candidate that suits the data takes about 10."""

FEWEST_ITERATIONS = 4
"""Before a fit may be given up."""

CLOSE = 10.0
"""A candidate is followed while it may come within this of the best BIC."""

GIVEN_UP = f"given up: it could not come within {CLOSE:g} of the best BIC"

UNBOUNDED = "failed: it predicts samples of 0 exactly, so its likelihood has no maximum"

Result = dict[str, Any]


@dataclass(frozen=True, eq=False)
class Shared:
    table: FileColumns
    source: str
    options: Options
    concentration: float | None = None
    """The median, for oral doses alone. There absorption and elimination can change places."""

    def opened(self, text: str, values: Values) -> tuple[Model, Study]:
        model = started(parse(text, self.source), values)
        return model, read_study(self.table, model)


@dataclass(frozen=True)
class Task:
    text: str
    starts: Sequence[Values]
    """By the names that the model declares. What they lack is as in the text."""
    etas: Mapping[str, Sequence[float]] = field(default_factory=dict)
    """The parent's, by name and subject."""
    winning_bic: float = math.inf
    """The BIC below which it may win."""
    spare: float = 0.0
    """How far its BIC might yet fall, if it did without some of its parameters."""
    structure: Structure | None = None
    gap: float = 0.0
    """The parent's OFV by Laplace's method, less that by the cheaper one."""
    is_close: bool = False
    """Whether it is searched closely if it may win. With an eta on a lag it always is, since a
    subject in the wrong mode can hold a rough fit far too high."""
    explores: bool = False
    """Whether it seeks other optima, as `pkdsl fit` does."""
    groups: Sequence[Sequence[str]] = ()
    """If there are any, the task is no fit but a score test of each group of parameters."""


def started(model: Model, values: Values) -> Model:
    """With the values that it has parameters for. A block that they leave singular is loosened."""
    named = named_parameters(model)

    def value(name: str, default: float) -> float:
        return values.get(name, values.get(",".join(name.split(",")[::-1]), default))

    vector = np.array([p.value if p.fixed else value(p.name, p.value) for p in named])
    changed = with_parameters(replace(model, networks=()), vector)
    return replace(changed, omegas=tuple(map(_loosened, changed.omegas)), networks=model.networks)


def _loosened(block: Block) -> Block:
    matrix = covariance_matrix(block)
    variances = np.diag(matrix.diagonal())
    while (
        block.names[1:]
        and not block.fixed
        and np.linalg.eigvalsh(matrix - 0.01 * variances)[0] < -1e-300
    ):
        matrix = variances + 0.9 * (matrix - variances)
    return replace(block, rows=tuple(tuple(row[: k + 1]) for k, row in enumerate(matrix.tolist())))


def work(shared: Shared, task: Task) -> Result:
    with np.errstate(all="ignore"):
        return attempt(lambda: _screen(shared, task) if task.groups else _fit(shared, task))


def _options(model: Model, study: Study, options: Options) -> tuple[Options, Options]:
    """Those of the method that ranks the candidates, and of a quick one that stands in for it."""
    options = with_default_method(model, study, options)
    method = chosen_method(model, options)
    if method is None or not method.is_exact:
        options = replace(options, method=method.name if method else None)
        return options, options
    exact = replace(options, method=IMP.name if method is SAEM else method.name)
    return exact, replace(options, method=approximation_for(model, study, options).name)


def tolerance_for(model: Model, study: Study, loose: float) -> float | None:
    """The model's own, if the smallest samples would be lost in the error of a loose one."""
    sizes = abs(study.dv[study.observed])
    sizes = sizes[sizes > 0]
    is_wide = len(sizes) and np.quantile(sizes, 0.02) < WIDE * sizes.max()
    return model.settings.tol or (None if is_wide else loose)


def _objective(model: Model, study: Study, options: Options) -> Objective:
    model = replace(
        model, settings=replace(model.settings, tol=tolerance_for(model, study, TOLERANCE))
    )
    return open_objective(*as_estimated(model, study, options), options)


def _at(objective: Objective, model: Model, etas: Mapping[str, Sequence[float]]) -> Point:
    """At the model's values, with each subject's search for its mode begun at the known etas."""
    estimated, _ = as_estimated(model, objective.engine.job.study, Options(objective.method.name))
    x = objective.transform.coordinates(parameter_vector(estimated))
    names, count = objective.engine.job.etas.names, len(objective.subjects)
    if etas and names and not model.mixture:
        known = np.array([etas.get(name, [0.0] * count) for name in names])
        z = np.linalg.lstsq(objective.transform.at(x).factor, known, rcond=1e-3)[0].T
        if (point := objective.evaluate_from(x, np.clip(z, -4, 4))).ofv < np.inf:
            return point
    return objective.evaluate(x, None, ROUGH)


def _screen(shared: Shared, task: Task) -> Result:
    model, study = shared.opened(task.text, task.starts[0])
    objective = _objective(model, study, _options(model, study, shared.options)[1])
    objective = _without_laplace(objective)
    point = _at(objective, model, task.etas)
    point = point if point.ofv < np.inf else first_point(objective)
    return {"tests": scores.score_tests(objective, point, task.groups)}


def _fit(shared: Shared, task: Task) -> Result:
    model, study = shared.opened(task.text, task.starts[0])
    ranking, quick = _options(model, study, shared.options)
    objective = _objective(model, study, quick)
    size = sum(not p.fixed for p in named_parameters(objective.engine.job.model))
    offset = scores.bic_less_ofv(objective, size)
    # A quick method's OFV is on another level than the exact one, so it can rule out nothing.
    winning = task.winning_bic - offset if quick is ranking else math.inf
    descents = _Descents(shared, task, model, objective, winning)
    cheap = _without_laplace(objective)
    if task.explores:
        best = None
    elif cheap is objective or task.is_close:
        best = descents.best()
    else:
        best = descents.after(_Descents(shared, task, model, cheap, winning - task.gap))
    best = best or descents.explored(study, quick)

    point = best.point
    if not task.explores and _rests_on_zeros(objective, point):
        return {"converged": False, "message": UNBOUNDED}
    model = descents.estimates(point)
    result: Result = {
        "converged": best.converged,
        "message": GIVEN_UP if best.stop_reason is StopReason.GIVEN_UP else best.message,
        "ofv": float(point.contributions.ofvs.sum()),
    }
    if quick is not ranking:
        found = estimate(model, study, replace(ranking, local=True))
        _stop_if_interrupted(found.stop_reason)
        model = replace(found.model, settings=model.settings)
        result = {"converged": found.converged, "message": found.message, "ofv": found.ofv}
    result |= {
        "parameters": size,
        "bic": result["ofv"] + offset,
        "margin": descents.margin(point),
        "values": {p.name: p.value for p in named_parameters(model)},
        "text": rewrite(model).text,
    }
    if result["message"] == GIVEN_UP:
        return result
    if cheap is not objective:
        result["gap"] = point.ofv - cheap.evaluate_from(point.x, point.modes.z).ofv
    return result | scores.review(objective, point)


def _rests_on_zeros(objective: Objective, point: Point) -> bool:
    """Whether a sample of 0 has a residual SD that is nothing beside the smallest other sample."""
    rows, job = objective.rows, objective.engine.job
    sizes = abs(job.study.dv[job.study.observed])
    is_zero = (rows["kind"] == MEASURED) & (sizes == 0)
    if job.model.mixture or not (is_zero.any() and sizes.any()):
        return False
    etas = objective.conditional_estimates(point)[0]
    jets = objective.engine.solve(objective.subjects, point.position.parameters, etas).jets
    return bool(jets[is_zero, 1, 0, 0].min() < (1e-3 * sizes[sizes > 0].min()) ** 2)


def _without_laplace(objective: Objective) -> Objective:
    """For censored rows, FOCEI's determinant finds nearly the same estimates as Laplace's, without
    two more solutions for each eta."""
    is_suited = objective.method is LAPLACE and not (objective.rows["kind"] == GIVEN).any()
    return reopened(objective, FOCEI) if is_suited and objective.interaction else objective


def _stop_if_interrupted(reason: StopReason) -> None:
    if reason is StopReason.INTERRUPTED:
        raise KeyboardInterrupt


@dataclass(eq=False)
class _Descents:
    """Local searches from a candidate's starts, each followed only as far as it can matter."""

    shared: Shared
    task: Task
    model: Model
    objective: Objective
    winning: float
    """The OFV below which the candidate may win."""

    def best(self) -> Progress | None:
        """None if no start has an OFV."""
        ends: list[Progress] = []
        for start in self.task.starts:
            ends += self._from(started(self.model, start), self.task.etas, ends)
        if not ends:
            return None
        return self._finished(self._with_twin(min(ends, key=self.rank)))

    def after(self, cheap: "_Descents") -> Progress | None:
        """From where the searches of a cheaper objective end."""
        if (end := cheap.best()) is None:
            return None
        point = self.objective.evaluate_from(end.point.x, end.point.modes.z)
        if point.ofv == np.inf:
            return self.best()
        progress = Progress(point)
        if end.stop_reason is StopReason.GIVEN_UP and point.ofv > self.ceiling:
            progress.stop(StopReason.GIVEN_UP)
        else:
            self._descend(progress, ROUGHLY, self.ceiling, fewest=1)
        return progress

    @property
    def ceiling(self) -> float:
        return self.winning + max(CLOSE, self.task.spare + 1)

    def explored(self, study: Study, options: Options) -> Progress:
        found = estimate(self.model, study, replace(options, maxeval=3 * MOST_EVALUATIONS))
        _stop_if_interrupted(found.stop_reason)
        etas = dict(zip(self.objective.engine.job.etas.names, found.etas.T.tolist(), strict=True))
        progress = Progress(_at(self.objective, found.model, etas))
        self._descend(progress, ROUGHLY)
        return self._finished(self._with_twin(progress))

    def _with_twin(self, end: Progress) -> Progress:
        """Or the fit in which absorption and elimination have changed places, if as good."""
        structure, level = self.task.structure, self.shared.concentration
        if (
            not (structure and level and self.margin(end.point))
            or end.point.ofv > self.winning + CLOSE
        ):
            return end
        twin = faster_twin(structure, self._typical(end.point), level)
        model = started(self.estimates(end.point), {f"TV{name}": x for name, x in twin.items()})
        return min([end, *self._from(model, {}, [end])], key=self.rank)

    def _from(
        self, model: Model, etas: Mapping[str, Sequence[float]], ends: list[Progress]
    ) -> list[Progress]:
        point = _at(self.objective, model, etas)
        if point.ofv == np.inf:
            return []
        ceiling = min([self.ceiling, *map(self.rank, ends)])
        progress = Progress(point)
        self._descend(progress, ROUGHLY, ceiling)
        return [progress]

    def _descend(
        self,
        progress: Progress,
        tolerance: float,
        ceiling: float = math.inf,
        fewest: int = FEWEST_ITERATIONS,
    ) -> None:
        def is_futile(_point: Point, lowest: float) -> bool:
            return progress.iterations >= fewest and lowest > ceiling

        limit = self.objective.evaluations + MOST_EVALUATIONS
        minimise(self.objective, progress, limit, tolerance=tolerance, is_futile=is_futile)
        if progress.stop_reason is StopReason.EVALUATION_LIMIT:
            progress.stop(StopReason.EVALUATION_LIMIT, MOST_EVALUATIONS)

    def _finished(self, end: Progress) -> Progress:
        """One that may win is searched closely, and with each subject in its best mode.

        That is also a second try for one that did not converge.
        """
        is_wanted = self.task.is_close or self.task.explores or etas_of_lags(self.model)
        may_win = end.stop_reason is not StopReason.GIVEN_UP and self.rank(end) < self.winning + 1
        if is_wanted and may_win:
            search(self.objective, end, Options(), math.inf, lambda: self._descend(end, CLOSELY))
        return end

    def rank(self, end: Progress) -> float:
        return end.point.ofv + self.margin(end.point) + (0 if end.converged else ROUGHLY * 2)

    def margin(self, point: Point) -> float:
        """What slower absorption than elimination must gain, as in any fit."""
        structure, level = self.task.structure, self.shared.concentration
        if structure and level and structure.absorbs_slowly(self._typical(point), level):
            return max(DECISIVE, DECISIVE_BY_SUBJECT * len(self.objective.subjects))
        return 0.0

    def _typical(self, point: Point) -> Values:
        values: Floats = point.position.parameters
        thetas = zip(self.model.thetas, values.tolist(), strict=False)
        return {theta.name.removeprefix("TV"): value for theta, value in thetas}

    def estimates(self, point: Point) -> Model:
        found = with_parameters(self.model, point.position.parameters)
        return found if self.objective.method.has_etas else replace(found, omegas=self.model.omegas)
