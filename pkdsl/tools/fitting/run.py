"""`pkdsl fit`: estimate a model's parameters from data."""

import logging
from typing import Any

from pkdsl.errors import UsageError
from pkdsl.estimation import Options, estimate
from pkdsl.inputs.arguments import FitLike, ModelLike, input_files, read_pair
from pkdsl.likelihood.problem import chosen_method
from pkdsl.model.ir import Model
from pkdsl.output.files import PathLike
from pkdsl.output.messages import show_progress
from pkdsl.results.assembly import assemble
from pkdsl.results.fit import Fit
from pkdsl.results.storage.folder import check_fit_folder, save_fit

log = logging.getLogger("pkdsl")


def run_fit(
    model: ModelLike,
    data: Any,
    options: Options,
    *,
    prior: FitLike | None,
    fix_from: FitLike | None,
    starts: int,
    scheduler: Any,
    out: PathLike | None,
    force: bool,
) -> Fit:
    inputs = [*input_files(model), *input_files(prior), *input_files(fix_from), data]
    model, study, notes = read_pair(model, data, options.method)
    is_sampled = _is_sampled(model, options, starts, scheduler)
    if fix_from is not None:
        from pkdsl.tools.fitting.sequential import with_values_from

        model, fixing_notes = with_values_from(fix_from, model)
        notes = [*notes, *fixing_notes]
    if prior is not None:
        from pkdsl.tools.fitting.earlier_fit import with_prior_from

        model, prior_notes = with_prior_from(prior, model, study)
        notes = [*notes, *prior_notes]
    if out is not None:
        check_fit_folder(out, model, force=force, inputs=inputs, has_draws=is_sampled)
    for note in notes:
        log.warning(note)

    if is_sampled and scheduler is not None:
        from pkdsl.tools.fitting.cluster_chains import on_cluster

        with on_cluster(scheduler) as run_chains:
            found = estimate(model, study, options, _show_iteration, run_chains=run_chains)
        result = assemble(found, study, options, notes)
    elif starts == 1:
        found = estimate(model, study, options, _show_iteration)
        result = assemble(found, study, options, notes)
    else:
        from pkdsl.tools.fitting.starts import run_starts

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


def _is_sampled(model: Model, options: Options, starts: int, scheduler: Any) -> bool:
    """Refuses the options that do not go with the answer."""
    method = chosen_method(model, options)
    is_sampled = bool(method and method.is_sampled)
    if is_sampled and starts != 1:
        raise UsageError(
            "--starts does not go with NUTS: use it with another method, and then sample from"
            " that fit's folder"
        )
    if not is_sampled and (options.chains or options.draws):
        raise UsageError("--chains and --draws are for --method NUTS")
    if not is_sampled and scheduler is not None and starts == 1:
        raise UsageError(
            "one fit runs on this machine: --scheduler is for --starts above 1, or for NUTS"
        )
    return is_sampled


def _show_iteration(number: int, ofv: float) -> None:
    show_progress(f"Iteration {number}: OFV {ofv:.3f}")
