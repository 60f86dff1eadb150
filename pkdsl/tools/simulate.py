"""`pkdsl simulate`: from a design or a regimen to its rows, their summary and their plot."""

import logging
import secrets
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import fields, replace
from pathlib import Path
from typing import Any

import pandas as pd

from pkdsl.data import write_csv
from pkdsl.drawing.look import Look
from pkdsl.errors import UsageError
from pkdsl.inputs import kept
from pkdsl.inputs.arguments import Inputs, ModelLike, input_files, read_inputs
from pkdsl.likelihood.options import checked_count, checked_seed, thread_count
from pkdsl.model.ir import Model
from pkdsl.model.units import unit_of
from pkdsl.output.files import PathLike, new_files
from pkdsl.output.messages import show_notes
from pkdsl.results.diagnostics.censoring import with_censoring
from pkdsl.simulation.exposure.profiles import Profiles
from pkdsl.simulation.exposure.summary import PERCENTILES, Bands, Exposure
from pkdsl.simulation.impossible_covariates import check_covariates
from pkdsl.simulation.outcomes.follow_up import followed_up
from pkdsl.simulation.percentiles import chosen_percentiles
from pkdsl.simulation.random_effects import streams
from pkdsl.simulation.regimens.amounts import read_amounts
from pkdsl.simulation.regimens.design import Design, apply_settings, read_design, with_columns
from pkdsl.simulation.regimens.shorthand import Regimen, regimen_design, settings_of_dose
from pkdsl.simulation.rows import Part, Run, row_count
from pkdsl.tools.parameter_draws import drawn_models

log = logging.getLogger("pkdsl")

MOST_SUBJECTS = 10_000_000
"""In an arm. The same limit holds for replicates and doses."""
MOST_ROWS = 2_000_000_000
MOST_ROWS_HELD = 100_000_000
"""In a DataFrame or a plot."""
MOST_PANELS = 24


def run_simulation(
    model: ModelLike,
    design: Any,
    regimen: Regimen,
    settings: Mapping[str, Any],
    *,
    typical: bool,
    replicates: int,
    uncertainty: bool,
    seed: int | None,
    out: PathLike | None,
    summary: bool,
    by: str | None,
    plot: PathLike | None,
    percentiles: Any,
    look: Look,
    follow_up: str | None,
    extrapolate: bool,
    engine: str,
    threads: int | None,
    force: bool,
) -> pd.DataFrame | None:
    seed, threads = checked_seed(seed), thread_count(threads)
    counts = {"--subjects": regimen.subjects, "--replicates": replicates, "--doses": regimen.doses}
    for name, count in counts.items():
        if count is not None:
            checked_count(name, count, 1, MOST_SUBJECTS)
    _check_options(design, regimen, out, plot, by, summary)
    if percentiles is not None and not (summary or plot):
        raise UsageError("--percentiles is for a summary or a plot: add --summary or --plot")
    for option in (name for name, given in look._asdict().items() if given and not plot):
        raise UsageError(f"--{option.replace('_', '-')} is for a plot: add --plot")
    percentiles = chosen_percentiles(percentiles, PERCENTILES)
    inputs = [*input_files(model), design, regimen.covariates]
    with new_files([path for path in (out, plot) if path], force=force, inputs=inputs) as drafts:
        rows_file, plot_file = drafts[0] if out else None, drafts[-1] if plot else None
        given = read_inputs(model, regimen.covariates if design is None else design)
        if regimen.dose is not None:
            regimen = replace(regimen, dose=read_amounts(regimen.dose))
        of_dose = settings_of_dose(regimen, given.model, settings)
        settings = {name: value for name, value in settings.items() if name not in of_dose}
        changed, plan = _planned(given, regimen if design is None else None, settings, of_dose)
        if summary and changed.reads_previous:
            raise UsageError("--summary needs a profile between the rows, and PREVIOUS gives none")
        followed = None
        if follow_up or (changed.events and not typical):
            followed = followed_up(changed, plan.study, follow_up)
            plan = replace(plan, study=followed.study)
        _check_size(plan, replicates, held=bool(plot or not (out or summary)))
        show_notes(given.notes, plan.study.notes)

        if seed is None and (uncertainty or not typical):
            seed = secrets.randbelow(10**9)
            log.info(f"The seed is {seed}; --seed {seed} repeats this simulation.")
        random, drawn = streams(seed), None
        if uncertainty:
            drawn = drawn_models(model, settings, random.parameters, replicates)
        profiles = Profiles(changed, plan.study, plan.arms, by) if summary or plot else None
        bands = _bands(profiles) if profiles and plot else None
        run = Run(
            changed,
            plan,
            replicates,
            typical=typical,
            engine=engine,
            extrapolate=extrapolate,
            follow_up=None if typical else followed,
        )
        exposure = Exposure(profiles, run.simulator, engine) if profiles and summary else None

        parts = _gathered(run.parts(random, drawn, threads), [exposure, bands])
        result = _deliver(run, parts, rows_file, keep=not summary)
        if bands and plot_file:
            _plot(bands, changed, percentiles, look, plot_file)
    result = exposure.table(percentiles) if exposure else result
    if result is not None:
        result.attrs["seed"] = seed
    return result


def _planned(
    given: Inputs, regimen: Regimen | None, settings: Mapping[str, Any], of_dose: Mapping[str, Any]
) -> tuple[Model, Design]:
    """The model with `settings`, and the regimen's rows or else those of the given design."""
    model, covariates = apply_settings(given.model, settings)
    outdated = kept.outdated_columns(model, [*covariates, *(kept.OF_REGIMEN if regimen else ())])
    unknown = {*outdated, *kept.absent_columns(model, given.data)}
    unknown = {column for column in unknown if column.name not in covariates}
    anew = sorted(c.name for c in unknown if given.kept and c.name in given.kept.keys)
    lost = {column for column in unknown if column.name not in anew}
    model = kept.without_table_of(model, lost)
    kept.refuse_outdated(model, [column for column in outdated if column in lost])
    covariates |= dict.fromkeys(anew, 0.0)
    if regimen:
        plan = regimen_design(
            replace(regimen, covariates=given.data), model, {**covariates, **of_dose}
        )
    else:
        plan = read_design(given.data, model, covariates)
    if anew and given.kept:
        plan = with_columns(plan, model, given.kept.on_rows(plan.study, anew))
    check_covariates(model, plan.study)
    # No simulated value is censored, so the rows of an M3 likelihood take the branch with Y.
    uncensored = replace(with_censoring(model, plan.study), censored=plan.study.censored)
    return model, replace(plan, study=uncensored)


def _check_options(
    design: Any,
    regimen: Regimen,
    out: PathLike | None,
    plot: PathLike | None,
    by: str | None,
    summary: bool,
) -> None:
    given = [field.name for field in fields(regimen) if getattr(regimen, field.name) is not None]
    if design is not None and given:
        remedy = "--replicates repeats a design" if given == ["subjects"] else "give one of them"
        raise UsageError(f"--{given[0]} describes a regimen, but there is a design too; {remedy}")
    if by and not (summary or plot):
        raise UsageError("--by groups a summary or a plot: add --summary or --plot")
    if plot:
        from pkdsl.drawing.style import check_format

        check_format(Path(plot))
        if out and Path(out).resolve() == Path(plot).resolve():
            raise UsageError("--out and --plot name the same file")


def _check_size(design: Design, replicates: int, held: bool) -> None:
    rows = row_count(design, replicates)
    most = MOST_ROWS_HELD if held else MOST_ROWS
    if rows > most:
        remedy = "use fewer subjects or times" + ", or --out or --summary without a plot" * held
        raise UsageError(f"that is {rows:,} rows, over the limit of {most:,}; {remedy}")


def _gathered(parts: Iterator[Part], gatherers: list[Exposure | Bands | None]) -> Iterator[Part]:
    for part in parts:
        for gatherer in filter(None, gatherers):
            gatherer.add(part.batch)
        yield part


def _deliver(run: Run, parts: Iterator[Part], file: Path | None, keep: bool) -> pd.DataFrame | None:
    if file:
        with file.open("w", encoding="utf-8", newline="") as handle:
            for number, part in enumerate(parts):
                write_csv(run.frame([part], len(part.pred)), handle, header=number == 0)
    elif keep:
        return run.frame(parts, row_count(run.design, run.replicates))
    for _ in parts:
        pass
    return None


def _bands(profiles: Profiles) -> Bands:
    if len(profiles.labels) > MOST_PANELS:
        count, names = len(profiles.labels), ", ".join(profiles.labels)
        raise UsageError(f"{names} gives {count} groups, and a plot holds {MOST_PANELS} at most")
    return Bands(profiles)


def _plot(bands: Bands, model: Model, percentiles: Sequence[float], look: Look, file: Path) -> None:
    from pkdsl.drawing import style
    from pkdsl.plots.simulation import Panel, bands_figure

    panels = []
    for group, curves in bands.curves(percentiles).items():
        label = bands.profiles.labels.loc[group].to_dict()
        title = ", ".join(_group_text(model, str(name), value) for name, value in label.items())
        panels.append(Panel(title, curves, bands.profiles.endpoint_of(group)))
    style.save(bands_figure(panels, model, percentiles, look), file)


def _group_text(model: Model, name: str, value: Any) -> str:
    if pd.isna(value):
        return f"{name} missing"
    text = f"{value:g}" if isinstance(value, float) else value
    return f"{name} {text} {unit_of(model, name)}".rstrip()
