"""Each subject's OFV under a model that was fitted to the others, for a bounded amount of work."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from pkdsl.data import Study
from pkdsl.engines.contract import Floats
from pkdsl.estimation import estimate
from pkdsl.estimation.contract import StopReason
from pkdsl.tools.resampling.cv import FOLDS, observed_subjects, subject_scores
from pkdsl.tools.runner import attempt
from pkdsl.tools.search.fitting import Result, Shared, Task
from pkdsl.tools.search.ledger import Ledger

MOST_ROWS = 4000
"""The observations of all of a model's refits together, unless even two folds have more."""

TRAINING_EVALUATIONS = 40
"""After so many, a network has most of what it will gain."""


@dataclass(frozen=True)
class Fold:
    task: Task
    subjects: tuple[int, ...]
    """Those that are held out."""


def folds_of(study: Study, seed: int) -> list[tuple[int, ...]]:
    """Five, or fewer in a large study, where a smaller share is enough to learn a curve from."""
    subjects = np.random.default_rng(seed).permutation(observed_subjects(study))
    count = min(max(1 + MOST_ROWS // int(study.observed.sum()), 2), FOLDS, len(subjects))
    return [tuple(sorted(subjects[k::count].tolist())) for k in range(count) if count > 1]


def held_out_ofvs(ledger: Ledger, tasks: Sequence[Task], study: Study, seed: int) -> Floats:
    """By task and subject. Infinite without a likelihood, and NaN where the refit failed."""
    groups = folds_of(study, seed)
    folds = [Fold(task, subjects) for task in tasks for subjects in groups]
    results = ledger.run("Held-out subjects", folds, _refit)
    ofvs = [
        math.inf if ofv is None else ofv
        for fold, result in zip(folds, results, strict=True)
        for ofv in result.get("ofvs", [math.nan] * len(fold.subjects))
    ]
    return np.reshape(ofvs, (len(tasks), sum(map(len, groups))))


def _refit(shared: Shared, fold: Fold) -> Result:
    """A network starts from no weights, since any would carry the subjects that it is scored on."""

    def work() -> Result:
        model, study = shared.opened(fold.task.text, fold.task.starts[0])
        is_trained = bool(model.networks and not model.settings.method)
        limit = TRAINING_EVALUATIONS if is_trained else None
        options = replace(shared.options, local=not model.networks, maxeval=limit)
        others = np.setdiff1d(observed_subjects(study), fold.subjects)
        found = estimate(model, study.select(others), options)
        if found.stop_reason is StopReason.INTERRUPTED:
            raise KeyboardInterrupt
        scores = subject_scores(found.model, study.select(np.array(fold.subjects)), options)
        return {"converged": True, "message": "scored", "ofvs": [s["ofv"] for s in scores]}

    with np.errstate(all="ignore"):
        return attempt(work)
