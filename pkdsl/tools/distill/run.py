"""A distillation from start to end: the network's fit as the baseline, the search, the folder."""

import logging
import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from pkdsl.data import Study, read_study
from pkdsl.errors import ModelError, UsageError
from pkdsl.estimation import Options, estimate
from pkdsl.estimation.contract import StopReason
from pkdsl.inputs.arguments import FitLike, input_files, read_fit
from pkdsl.language import parse
from pkdsl.model.ir import Model
from pkdsl.output.files import PathLike
from pkdsl.output.messages import show_progress
from pkdsl.results.assembly import assemble
from pkdsl.results.fit import Fit
from pkdsl.results.loading import check_not_replaced
from pkdsl.results.storage import checksums
from pkdsl.tools.distill.forms import read_form
from pkdsl.tools.distill.outcome import Distillation
from pkdsl.tools.distill.search import data_columns, search
from pkdsl.tools.distill.sites import find_sites, outline
from pkdsl.tools.distill.writing import with_residual_error
from pkdsl.tools.runner import FolderJournal, Runner, digest, refit_options
from pkdsl.tools.sampling import folder_for

log = logging.getLogger("pkdsl")

FILES = (
    "candidates.csv",
    "candidates.png",
    *(f"models/candidate{'[0-9]' * digits}.pkm" for digits in (1, 2, 3)),
    *(f"best/{name}" for name in checksums.FILES),
)


def run_distill(
    fit: FitLike,
    *,
    forms: Sequence[str],
    scheduler: Any,
    threads: int | None,
    out: PathLike | None,
    force: bool,
    warns: bool = True,
) -> Distillation:
    written = [forms] if isinstance(forms, str) else list(forms)
    own_forms = [read_form(form) for form in written]
    if len({form.name for form in own_forms}) < len(own_forms):
        raise UsageError("two forms have the same name: give each its own")
    given, fit = fit, read_fit(fit)
    if not fit.model.networks:
        raise UsageError(f"{fit.model.source} has no network, so there is nothing to distill")
    outline(fit.model)
    folder, inputs = folder_for(given, out, "distill"), input_files(given)
    settings = {
        "command": "distill",
        "fit": digest(fit.model, fit.study),
        "method": fit.method,
        "forms": written,
    }
    options = replace(refit_options(fit), threads=threads, local=False)
    with Runner(scheduler, threads) as runner:
        baseline = fit
        if fit.model.settings.loss:
            show_progress("Refitting the network with a residual error")
            baseline = _fitted(with_residual_error(fit), fit.study, options)
        sites = find_sites(baseline, own_forms)
        if out is None:
            check_not_replaced(given, fit)
        journal = FolderJournal(folder, FILES, settings, force=force, inputs=inputs)
        candidates = search(baseline, sites, runner, journal)

    first = candidates[0]
    if first.bic == math.inf:
        raise ModelError(f"no candidate could be fitted; {first.name} {first.result['message']}")
    show_progress("Fitting the best formula in full")
    model = parse(first.result["start"], "best/model.pkm")
    best = _fitted(model, read_study(data_columns(fit.study), model), options)
    result = Distillation(best, baseline, candidates)
    for warning in result.warnings if warns else ():
        log.warning(warning)
    with journal.outcome(keep_journal=False) as draft:
        if draft:
            result.write(draft)
    return result


def _fitted(model: Model, study: Study, options: Options) -> Fit:
    found = estimate(model, study, options)
    if found.stop_reason is StopReason.INTERRUPTED:
        raise KeyboardInterrupt
    return assemble(found, study, options)
