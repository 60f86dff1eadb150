"""`pkdsl profile`: each side of each parameter's profile likelihood is a task for the runner."""

import logging
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import numpy as np

from pkdsl.errors import UsageError
from pkdsl.estimation.profile import THRESHOLD, Step, walk
from pkdsl.inputs.arguments import FitLike, input_files, read_fit
from pkdsl.language.diagnostics import suggestion
from pkdsl.likelihood.problem import as_estimated, open_objective
from pkdsl.model.methods import steps
from pkdsl.model.parameters import named_parameters
from pkdsl.output.files import PathLike, check_file, new_file
from pkdsl.results.analyses.profiles import FILES, PLOT, ProfileLikelihood
from pkdsl.results.analyses.samples import estimated_places
from pkdsl.results.fit import Fit
from pkdsl.tools.runner import FitInputs, FolderJournal, Runner, attempt, digest, refit_options
from pkdsl.tools.sampling import check_estimates, folder_for

log = logging.getLogger("pkdsl")

SIDES = {"lower": -1, "upper": 1}
LOWER_BY = 0.1
"""A fall of the OFV that is more than the error of a search or of an integral."""


def run_profile(
    fit: FitLike,
    names: Sequence[str],
    *,
    scheduler: Any,
    threads: int | None,
    out: PathLike | None,
    plot: PathLike | None,
    force: bool,
) -> ProfileLikelihood:
    given, fit = fit, read_fit(fit)
    folder, warnings = folder_for(given, out, "profile"), check_estimates(fit, "profile")
    _check_fit(fit)
    places, inputs = _places(fit, names), input_files(given)
    if plot:
        from pkdsl.drawing.style import check_format

        check_format(Path(plot))
        check_file(plot, force=force, inputs=inputs)
    # The names are no setting, so that a run for other parameters adds to the folder.
    settings = {"command": "profile", "fit": digest(fit.model, fit.study), "method": fit.method}
    with Runner(scheduler, threads) as runner:
        journal = FolderJournal(folder, FILES, settings, force=force, inputs=inputs)
        tasks = {f"{n} {side}": (k, way) for n, k in places.items() for side, way in SIDES.items()}
        shared = FitInputs.of(fit.model, fit.study, refit_options(fit))
        runner.map(_side, shared, tasks, journal, "Limits")
    done = {
        name: place
        for name, place in estimated_places(fit).items()
        if all(f"{name} {side}" in journal.results for side in SIDES)
    }
    whole, asked = (_assembled(fit, own, journal.results, warnings) for own in (done, places))
    for warning in asked.warnings[asked.lower_ofv is not None :]:
        log.warning(warning)
    with ExitStack() as stack:
        if draft := stack.enter_context(journal.outcome()):
            whole.write(draft)
            _draw(whole, fit, draft / PLOT)
        if plot:
            _draw(asked, fit, stack.enter_context(new_file(plot, force=force, inputs=inputs)))
    return asked


def _check_fit(fit: Fit) -> None:
    cause = ""
    if steps(fit.method)[-1].is_sampled:
        cause = "this fit was sampled, and its own intervals are those of the posterior"
    elif fit.model.networks or fit.model.settings.loss:
        what = "networks" if fit.model.networks else "a LOSS"
        cause = f"a model with {what} has no plain likelihood to profile; use pkdsl bootstrap"
    if cause:
        raise UsageError(f"{fit.model.source}: {cause}")


def _places(fit: Fit, names: Sequence[str]) -> dict[str, int]:
    """By default all that were estimated. Commas may part names, as they do a covariance's two."""
    places = estimated_places(fit)
    if not places:
        raise UsageError(f"{fit.model.source}: every parameter is fixed, so none has a profile")
    known = {p.name.upper(): p.name for p in named_parameters(fit.model)}
    known |= {",".join(key.split(",")[::-1]): name for key, name in known.items()}
    chosen = {}
    for given in (str(name).replace(" ", "") for name in names):
        for typed in [given] if given.upper() in known else filter(None, given.split(",")):
            if (name := known.get(typed.upper())) is None:
                raise UsageError(
                    f"the fit has no parameter {typed}\nhelp: {suggestion(typed, places)}"
                )
            if name not in places:
                raise UsageError(f"{name} was not estimated, so it has no profile")
            chosen[name] = places[name]
    return chosen or places


@np.errstate(all="ignore")
def _side(inputs: FitInputs, task: tuple[int, int]) -> dict[str, Any]:
    def work() -> dict[str, Any]:
        model, study = as_estimated(inputs.model, inputs.study, inputs.options)
        side = walk(open_objective(model, study, inputs.options), *task)
        return {"steps": [*map(list, side.steps)], "limit": side.limit, "message": side.remark}

    return {"steps": [], "limit": None} | attempt(work)


def _assembled(
    fit: Fit, places: dict[str, int], results: dict[str, Any], warnings: list[str]
) -> ProfileLikelihood:
    named, ofv, warnings = named_parameters(fit.model), fit.ofv_with_prior, list(warnings)
    limits, points = [], []
    for name, place in places.items():
        sides = {side: results[f"{name} {side}"] for side in SIDES}
        limits.append((name, named[place].value, *(side["limit"] for side in sides.values())))
        own = [Step(*step) for side in sides.values() for step in side["steps"]]
        points += [(name, step) for step in sorted([Step(named[place].value, 0, True, []), *own])]
        warnings += [
            f"the {side} limit of {name} is in doubt: {found['message']}"
            for side, found in sides.items()
            if found["message"]
        ]
    lowest = min((step for _, step in points), key=lambda step: step.rise)
    if is_lower := lowest.rise < -LOWER_BY:
        thetas = (f"{n} {lowest.parameters[k]:.4g}" for n, k in estimated_places(fit).items())
        warnings.insert(
            0,
            f"the fit is not at its optimum: the profile met an OFV of {ofv + lowest.rise:.2f},"
            f" which is {-lowest.rise:.2f} lower, at {', '.join(thetas)}. Fit again from those"
            " values, and do not rely on these intervals",
        )
    names, *numbers = zip(*limits, strict=True)
    intervals = {"parameter": np.array(names, object)}
    intervals |= zip(("estimate", "lower", "upper"), np.array(numbers, float), strict=True)
    rises = np.array([step.rise for _, step in points], float)
    profile = {
        "parameter": np.array([name for name, _ in points], object),
        "value": np.array([step.value for _, step in points]),
        "ofv": ofv + rises,
        "rise": rises,
        "converged": np.array([step.converged for _, step in points]),
    }
    result = {
        "command": "profile",
        "ofv": ofv,
        "lower_ofv": ofv + lowest.rise if is_lower else None,
        "warnings": warnings,
    }
    return ProfileLikelihood(result, {"intervals": intervals, "profile": profile})


def _draw(found: ProfileLikelihood, fit: Fit, file: Path) -> None:
    from pkdsl.drawing.style import save
    from pkdsl.plots.profiles import profile_figure

    save(profile_figure(found.sheets, THRESHOLD, fit.model), file)
