"""`pkdsl fit`: estimate a model's parameters from data."""

import logging
from typing import Any

from pkdsl.errors import UsageError
from pkdsl.estimation import Options, estimate
from pkdsl.inputs.arguments import FitLike, ModelLike, input_files, read_pair
from pkdsl.output.files import PathLike
from pkdsl.output.messages import show_progress
from pkdsl.results.assembly import assemble
from pkdsl.results.fit import Fit
from pkdsl.results.folder import check_fit_folder, save_fit

log = logging.getLogger("pkdsl")


def run_fit(
    model: ModelLike,
    data: Any,
    options: Options,
    *,
    prior: FitLike | None,
    starts: int,
    scheduler: Any,
    out: PathLike | None,
    force: bool,
) -> Fit:
    if scheduler is not None and starts == 1:
        raise UsageError("one fit runs on this machine: --scheduler is for --starts above 1")
    inputs = [*input_files(model), *input_files(prior), data]
    model, study, notes = read_pair(model, data, options.method)
    if prior is not None:
        from pkdsl.tools.earlier_fit import with_prior_from

        model, prior_notes = with_prior_from(prior, model, study)
        notes = [*notes, *prior_notes]
    if out is not None:
        check_fit_folder(out, model, force=force, inputs=inputs)
    for note in notes:
        log.warning(note)

    if starts == 1:
        found = estimate(model, study, options, _show_iteration)
        result = assemble(found, study, options, notes)
    else:
        from pkdsl.tools.starts import run_starts

        others = run_starts(model, study, options, starts, scheduler, out)
        found = others.estimate(model, study, options, _show_iteration)
        summary, start_warnings = others.summary(found)
        result = assemble(found, study, options, [*notes, *start_warnings])
        result.result["starts"] = summary
    for warning in result.warnings[len(notes) :]:
        log.warning(warning)
    if found.estimated and not found.converged:
        log.warning(found.message)
    if out is not None:
        save_fit(result, out, force=force, inputs=inputs)
    return result


def _show_iteration(number: int, ofv: float) -> None:
    show_progress(f"Iteration {number}: OFV {ofv:.3f}")
