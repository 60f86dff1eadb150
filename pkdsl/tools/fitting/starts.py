"""`pkdsl fit --starts`: the same fit from several initial values."""

import math
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from pkdsl.data import Study
from pkdsl.errors import UsageError
from pkdsl.estimation import Estimate, Options, estimate
from pkdsl.estimation.contract import Reporter
from pkdsl.likelihood.options import checked_count
from pkdsl.model.ir import Model, Theta
from pkdsl.output.files import PathLike
from pkdsl.results.result import StartsResult
from pkdsl.tools.runner import FitInputs, Journal, Runner, attempt, digest
from pkdsl.tools.sampling import MOST_SAMPLES

LOG_SD = 1.0
"""The standard deviation of a start's logarithm: two in three lie within a factor of 2.7."""

SAME_OFV = 0.01
"""Starts whose OFVs differ by less have reached the same optimum."""

SAME_EXACT_OFV = 0.1
"""The same under an exact method, besides the Monte Carlo error."""

Outcome = dict[str, Any]
"""How one start ended: `converged` and, unless it failed, `ofv`, `score` and `parameters`."""


@dataclass(frozen=True)
class Starts:
    """The outcomes of the starts that finished, by their number."""

    outcomes: dict[int, Outcome]
    count: int

    def estimate(self, model: Model, study: Study, options: Options, report: Reporter) -> Estimate:
        """The fit from the user's values, with the other starts' estimates as candidate optima.

        With networks, whose weights have no user's values, the best-scoring start is repeated.
        """
        converged = {k: end for k, end in self.outcomes.items() if end["converged"]}
        if model.networks:
            scored = converged or {k: end for k, end in self.outcomes.items() if "score" in end}
            lowest = min((end["score"] for end in scored.values()), default=math.inf)
            best = next((k for k, end in scored.items() if end["score"] < lowest + SAME_OFV), 1)
            model, options = start(model, options, best)
            return estimate(model, study, options, report)
        lowest_first = sorted(converged.values(), key=lambda end: end["score"])
        return estimate(
            model, study, options, report, [np.array(end["parameters"]) for end in lowest_first]
        )

    def summary(self, found: Estimate) -> tuple[StartsResult, list[str]]:
        """For `result.json`, with the warnings."""
        score, scored = _score(found), {k: e for k, e in self.outcomes.items() if "score" in e}
        error = found.figures.get("ofv_se")
        same = SAME_OFV if error is None else SAME_EXACT_OFV + 4 * error
        reached = [k for k, end in scored.items() if abs(end["score"] - score) < same]
        summary: StartsResult = {
            "count": len(self.outcomes),
            "converged": sum(end["converged"] for end in self.outcomes.values()),
            "reached_best": len(reached),
            "best": reached[0] if reached else 1,
            "ofvs": [end.get("ofv") for end in self.outcomes.values()],
        }
        warnings = []
        if len(self.outcomes) < self.count:
            warnings.append(
                f"interrupted: this is the best of {len(self.outcomes)} starts, not of {self.count}"
            )
        if len(reached) <= 1 < len(self.outcomes) and not found.model.networks:
            warnings.append(
                "only one start reached the best OFV, so a lower one may exist: add starts"
            )
        if any(end["score"] < score - same and not end["converged"] for end in scored.values()):
            warnings.append("a start that did not converge had reached a lower OFV than this one")
        return summary, warnings


def run_starts(
    model: Model, study: Study, options: Options, count: int, scheduler: Any, out: PathLike | None
) -> Starts:
    """Results are kept beside `out` meanwhile. Ctrl-C keeps the starts that have finished."""
    count = checked_count("starts", count, 1, MOST_SAMPLES)
    if (model.settings.maxeval if options.maxeval is None else options.maxeval) == 0:
        raise UsageError("--starts needs a search, and a MAXEVAL of 0 only evaluates the OFV")
    inputs = FitInputs.of(model, study, options)
    settings = {"fit": digest(model, study), "options": repr(inputs.options)}
    folder = None if out is None else Path(out).resolve()
    path = folder and folder.with_name(f".{folder.name}.starts.jsonl")
    numbers = {str(number): number for number in range(1, count + 1)}
    with Runner(scheduler, options.thread_count) as runner:
        journal = Journal(settings, path)
        with suppress(KeyboardInterrupt):
            runner.map(_fit_from, inputs, numbers, journal, "Starts")
    if path:
        path.unlink(missing_ok=True)
    outcomes = {k: journal.results[name] for name, k in numbers.items() if name in journal.results}
    return Starts(outcomes, count)


def start(model: Model, options: Options, number: int) -> tuple[Model, Options]:
    """The first is the user's own. The others move each free theta, and reseed the networks."""
    if number == 1:
        return model, options
    seed = (model.settings.seed or 0) if options.seed is None else options.seed
    stream = np.random.default_rng([seed, number])
    thetas = tuple(_moved(theta, LOG_SD * stream.standard_normal()) for theta in model.thetas)
    return replace(model, thetas=thetas), replace(options, seed=int(stream.integers(2**31)))


def _moved(theta: Theta, step: float) -> Theta:
    """Move it on the logit scale between two bounds, the log scale beside one, or linearly."""
    value, lower, upper, factor = theta.value, theta.lower, theta.upper, math.exp(step)
    if theta.fixed:
        return theta
    if math.isfinite(lower) and math.isfinite(upper):
        above = factor * (value - lower)
        value = lower + (upper - lower) * above / (above + upper - value)
    elif math.isfinite(lower) or math.isfinite(upper):
        bound = lower if math.isfinite(lower) else upper
        value = bound + factor * (value - bound)
    else:
        value += step / 2 * (abs(value) or 1.0)
    return replace(theta, value=min(max(value, lower), upper))


def _score(found: Estimate) -> float:
    """What was minimised, plus the BIC's penalty for the networks' effective parameters."""
    penalty = math.log(found.problem.study.observed.sum()) * sum(
        found.effective_parameters.values()
    )
    return float((found.ofv if found.ofv_with_prior is None else found.ofv_with_prior) + penalty)


def _fit_from(inputs: FitInputs, number: int) -> Outcome:
    def work() -> Outcome:
        model, options = start(inputs.model, inputs.options, number)
        found = estimate(model, inputs.study, options)
        return {
            "converged": bool(found.converged),
            "ofv": found.ofv,
            "score": _score(found),
            "parameters": found.parameters.tolist(),
        }

    return attempt(work)
