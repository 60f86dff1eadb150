"""`pkdsl cv`: refit without each group of subjects, and score those that were held out."""

import logging
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from pkdsl.data.study import Columns, Study
from pkdsl.engines.contract import Floats, Integers
from pkdsl.errors import DataError, PkdslError, UsageError
from pkdsl.estimation import Options, estimate
from pkdsl.inputs.arguments import input_files, read_named_fits
from pkdsl.likelihood.initial_values import first_point
from pkdsl.likelihood.options import checked_count, checked_seed
from pkdsl.likelihood.problem import as_estimated, open_objective
from pkdsl.model.ir import Model
from pkdsl.model.parameters import parameter_vector, with_parameters
from pkdsl.output.files import PathLike
from pkdsl.results.analyses.comparison import disagreements
from pkdsl.results.analyses.cross_validation import FILES, CrossValidation, finite
from pkdsl.results.fit import Fit
from pkdsl.simulation.extrapolation import range_check
from pkdsl.tools.runner import (
    FitInputs,
    FolderJournal,
    Journal,
    Runner,
    attempt,
    digest,
    refit_options,
)
from pkdsl.tools.sampling import folder_for

log = logging.getLogger("pkdsl")

FOLDS = 5
SEED = 0
"""A fixed default, so that separate runs on the same subjects hold out the same groups."""


@dataclass(frozen=True, eq=False)
class _Split:
    inputs: FitInputs
    subjects: Integers
    """Those with observations, in the order of their IDs, which two fits of one study share."""
    folds: Integers
    """For each of them, from 1."""


def run_cv(
    fits: Sequence[Any],
    *,
    folds: int | None,
    seed: int | None,
    scheduler: Any,
    threads: int | None,
    out: PathLike | None,
    force: bool,
) -> CrossValidation:
    if not (named := read_named_fits(fits)):
        raise UsageError("give the fits to cross-validate")
    given = [fit for group in fits for fit in _members(group)]
    seed, folds = checked_seed(seed) or SEED, _fold_count(named, folds)
    settings = {
        "command": "cv",
        "fit": [digest(fit.model, fit.study) for fit in named.values()],
        "method": [fit.method for fit in named.values()],
        "folds": folds,
        "seed": seed,
    }
    folder = folder_for(given[0], out, "cv")
    inputs = [file for fit in given for file in input_files(fit)]
    with Runner(scheduler, threads) as runner:
        journal = FolderJournal(folder, FILES, settings, force=force, inputs=inputs)
        found = cross_validate(named, runner, journal, folds, seed)
    for warning in found.warnings:
        log.warning(warning)
    with journal.outcome() as draft:
        if draft is not None:
            found.write(draft)
    return found


def cross_validate(
    fits: Mapping[str, Fit],
    runner: Runner,
    journal: Journal,
    folds: int | None = None,
    seed: int = SEED,
) -> CrossValidation:
    folds = _fold_count(fits, folds)
    splits = [_split(fit, folds, seed) for fit in fits.values()]
    tasks = {f"{k + 1}/{n}": (k, n) for k in range(len(fits)) for n in range(1, folds + 1)}
    refits = runner.map(_refit, splits, tasks, journal, "Refits")

    rows: dict[str, dict[str, Any]] = {}
    sheets, warnings = [], []
    base, first = next(iter(fits.items()))
    for k, ((name, fit), split) in enumerate(zip(fits.items(), splits, strict=True)):
        own = refits[k * folds : (k + 1) * folds]
        sheets.append(_subject_sheet(name, split, own))
        warnings += [f"{name}: {warning}" for warning in _warnings(own, len(split.subjects))]
        ofvs = sheets[k]["ofv"]
        rows[name] = {"ofv": fit.ofv, "held_out": finite(ofvs.sum())}
        rows[name] |= {"difference": None, "se": None, "digest": digest(fit.model, fit.study)}
        if k and (reason := next(disagreements(first, fit), None)):
            warnings.append(f"{name} is not set against {base}: {reason}")
        elif k:
            figures, remarks = _difference(ofvs, sheets[0]["ofv"])
            rows[name] |= figures
            warnings += [f"{name} against {base}: {remark}" for remark in remarks]
    result = {
        "command": "cv",
        "folds": folds,
        "seed": seed,
        "converged": all(refit["converged"] for refit in refits),
        "fits": rows,
        "warnings": warnings,
    }
    by_fold = [_fold_sheet(sheet) for sheet in sheets]
    return CrossValidation(result, {"folds": _joined(by_fold), "subjects": _joined(sheets)})


def _members(group: Any) -> list[Any]:
    if isinstance(group, Mapping):
        return list(group.values())
    return list(group) if isinstance(group, list | tuple) else [group]


def observed_subjects(study: Study) -> Integers:
    subjects = np.flatnonzero(np.logical_or.reduceat(study.observed, study.starts[:-1]))
    return subjects[np.argsort(study.ids[subjects], kind="stable")]


def _fold_count(fits: Mapping[str, Fit], folds: int | None) -> int:
    study = min((fit.study for fit in fits.values()), key=lambda s: len(observed_subjects(s)))
    subjects = len(observed_subjects(study))
    if subjects < 2:
        raise DataError(f"{study.source}: cv holds out subjects, and only one has observations")
    if folds is None:
        return min(FOLDS, subjects)
    return checked_count(f"with {subjects} subjects, folds", folds, 2, subjects)


def _split(fit: Fit, folds: int, seed: int) -> _Split:
    """A network's weights, scales and ranges all carry the subjects that it was trained on, and
    training need not leave its start. So each refit trains it from nothing."""
    model, options = fit.model, refit_options(fit)
    if model.networks:
        model = replace(model, networks=tuple(replace(n, weights=None) for n in model.networks))
        options = replace(options, local=False)
    if model.settings.optimizer:
        options = replace(options, maxeval=model.settings.maxeval or None)
    subjects = observed_subjects(fit.study)
    groups = 1 + np.random.default_rng(seed).permutation(len(subjects)) % folds
    return _Split(FitInputs.of(model, fit.study, options), subjects, groups)


def _refit(splits: list[_Split], task: tuple[int, int]) -> dict[str, Any]:
    split, fold = splits[task[0]], task[1]

    def work() -> dict[str, Any]:
        inputs, is_held = split.inputs, split.folds == fold
        training = inputs.study.select(np.sort(split.subjects[~is_held]))
        found = estimate(inputs.model, training, inputs.options)
        # A loss stands for a residual variance, which must come from the training subjects too.
        model, study = as_estimated(found.model, inputs.study, inputs.options)
        if model.settings.loss:
            model = with_parameters(model, found.parameters)
        options = replace(inputs.options, engine="native")
        return {
            "converged": bool(found.converged),
            "message": "" if found.converged else found.message,
            "uninformed": found.uninformed,
            "subjects": subject_scores(model, study.select(split.subjects[is_held]), options),
        }

    return attempt(work)


@np.errstate(all="ignore")
def subject_scores(model: Model, study: Study, options: Options) -> list[dict[str, Any]]:
    """For each subject its `ofv`, and as `remark` why it has none, or that it is extrapolated."""
    try:
        objective = open_objective(model, study, options)
        point = objective.with_chosen_modes(first_point(objective))
        ofvs = point.contributions.ofvs
    except PkdslError as error:
        if len(study.ids) == 1:
            return [{"ofv": None, "remark": _first_line(error)}]
        return [subject_scores(model, study.select([k]), options)[0] for k in range(len(study.ids))]
    remarks = _excursions(model, study, point.modes.eta)
    return [{"ofv": finite(ofv), "remark": text} for ofv, text in zip(ofvs, remarks, strict=True)]


def _excursions(model: Model, study: Study, etas: Floats) -> Iterator[str]:
    """For each subject, how it leaves the range that a network was trained on, if it does."""
    guard, parameters = range_check(model, study, "native", False), parameter_vector(model)
    for subject in np.arange(len(study.ids))[:, None]:
        try:
            if guard:
                guard(subject, parameters, etas[subject])
        except PkdslError as error:
            yield _first_line(error)
        else:
            yield ""


def _first_line(error: PkdslError) -> str:
    return str(error).partition("\n")[0]


def _subject_sheet(name: str, split: _Split, refits: list[dict[str, Any]]) -> Columns:
    """The OFV is infinite for a subject without a likelihood, and NaN if its refit failed."""
    ofvs, is_extrapolated = np.full(len(split.subjects), np.nan), np.zeros_like(split.folds)
    for fold, refit in enumerate(refits, 1):
        if scores := refit.get("subjects"):
            is_held = split.folds == fold
            ofvs[is_held] = [math.inf if s["ofv"] is None else s["ofv"] for s in scores]
            is_extrapolated[is_held] = [s["ofv"] is not None and bool(s["remark"]) for s in scores]
    return {
        "fit": np.full(len(ofvs), name, object),
        "fold": split.folds,
        "ID": split.inputs.study.ids[split.subjects],
        "ofv": ofvs,
        "extrapolated": is_extrapolated,
    }


def _fold_sheet(subjects: Columns) -> Columns:
    folds, counts = np.unique(subjects["fold"], return_counts=True)
    return {
        "fit": subjects["fit"][: len(folds)],
        "fold": folds,
        "subjects": counts,
        "ofv": np.bincount(subjects["fold"], subjects["ofv"])[folds],
    }


def _joined(sheets: list[Columns]) -> Columns:
    return {name: np.concatenate([sheet[name] for sheet in sheets]) for name in sheets[0]}


def _difference(ofvs: Floats, base: Floats) -> tuple[dict[str, float], list[str]]:
    """The sum of the subjects' differences, with the standard error of such a sum.

    Leaving out a subject that one model cannot explain would favour that model, so the difference
    over the others is only a remark.
    """
    is_scored = np.isfinite(ofvs) & np.isfinite(base)
    each = ofvs[is_scored] - base[is_scored]
    if len(each) < 2:
        return {}, []
    total, se = float(each.sum()), float(np.sqrt(len(each) * each.var(ddof=1)))
    if is_scored.all():
        return {"difference": total, "se": se}, []
    return {}, [f"{total:+.2f} (SE {se:.2f}) over the {len(each)} subjects that both could score"]


def _warnings(refits: list[dict[str, Any]], subjects: int) -> Iterator[str]:
    for fold, refit in enumerate(refits, 1):
        if "subjects" not in refit:
            yield f"fold {fold} has no score, since its refit {refit['message']}"
        elif not refit["converged"]:
            yield f"fold {fold} is scored where its refit stopped ({refit['message']})"
        if names := ", ".join(refit.get("uninformed", ())):
            yield (
                f"only the subjects of fold {fold} say anything of {names}, so the refit kept what"
                " they gave the fit, and their score is too good"
            )
    scores = [score for refit in refits for score in refit.get("subjects", ())]
    if lost := [score["remark"] for score in scores if score["ofv"] is None]:
        yield (
            f"{len(lost)} of {subjects} subjects have no likelihood when held out, so the held-out"
            f" OFV is infinite ({lost[0]})"
        )
    if beyond := [s["remark"] for s in scores if s["ofv"] is not None and s["remark"]]:
        yield (
            f"{len(beyond)} of {subjects} subjects lie outside a network's range when held out, and"
            f" are scored by extrapolation ({beyond[0]})"
        )
