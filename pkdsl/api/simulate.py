"""`pkdsl.simulate`."""

import logging
import secrets
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import fields, replace
from numbers import Integral
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from pkdsl.data import write_csv
from pkdsl.errors import UsageError
from pkdsl.inputs.arguments import ModelLike, input_files, read_inputs, show_notes
from pkdsl.model.ir import Model
from pkdsl.output.files import PathLike, new_files
from pkdsl.simulation.exposure.profiles import Profiles
from pkdsl.simulation.exposure.summary import Bands, Exposure
from pkdsl.simulation.regimens.design import Design, apply_settings, read_design
from pkdsl.simulation.regimens.shorthand import Regimen, regimen_design
from pkdsl.simulation.rows import Part, Run
from pkdsl.simulation.simulator import streams
from pkdsl.simulation.uncertainty import drawn_models

log = logging.getLogger("pkdsl")

MOST_SUBJECTS = 10_000_000
"""In an arm; and likewise replicates."""
MOST_ROWS = 2_000_000_000
MOST_ROWS_HELD = 100_000_000
"""In a DataFrame or a plot."""
MOST_PANELS = 24


def simulate(
    model: ModelLike,
    design: Any = None,
    *,
    out: PathLike | None = None,
    dose: float | Sequence[float] | str | None = None,
    every: float | None = None,
    doses: int | None = None,
    ss: bool = False,
    cmt: str | int | None = None,
    duration: float | None = None,
    times: str | Iterable[float] | None = None,
    subjects: int | None = None,
    covariates: Any = None,
    set: Mapping[str, Any] | None = None,
    typical: bool = False,
    replicates: int = 1,
    uncertainty: bool = False,
    seed: int | None = None,
    summary: bool = False,
    by: str | None = None,
    plot: PathLike | None = None,
    extrapolate: bool = False,
    engine: str = "native",
    threads: int | None = None,
    force: bool = False,
) -> pd.DataFrame | None:
    """Simulate a model or a fit (or the path of one) on a design, or on a regimen.

    A `design` is a data file or a DataFrame. Without one, `dose` to `covariates` describe a
    regimen. `set` gives covariates or parameters other values. The options are those of
    `pkdsl simulate --help`.

    The result has the design's columns, then `REP`, `PRED`, `IPRED`, `DV` and those of `$TABLE`,
    and the seed in `attrs["seed"]`. With `out` the rows stream to that file and are not returned.
    With `summary` the result is the table of exposure.
    """
    regimen = Regimen(dose, every, doses, ss or None, cmt, duration, times, subjects, covariates)
    check_counts(seed, subjects=subjects, replicates=replicates, doses=doses, threads=threads)
    _check_options(design, regimen, out, plot, by, summary)
    inputs = [*input_files(model), design, covariates]
    with new_files([path for path in (out, plot) if path], force=force, inputs=inputs) as drafts:
        rows_file, plot_file = drafts[0] if out else None, drafts[-1] if plot else None
        given = read_inputs(model, covariates if design is None else design)
        changed, settings = apply_settings(given.model, set or {})
        if design is None:
            plan = regimen_design(replace(regimen, covariates=given.data), changed, settings)
        else:
            plan = read_design(given.data, changed, settings)
        _check_size(plan, replicates, held=bool(plot or not (out or summary)))
        show_notes(given.notes, plan.study.notes)

        if seed is None and (uncertainty or not typical):
            seed = secrets.randbelow(10**9)
            log.info(f"The seed is {seed}; --seed {seed} repeats this simulation.")
        random, drawn = streams(seed), None
        if uncertainty:
            drawn = drawn_models(model, set or {}, random.parameters, replicates)
        grouping = [name for name in (plan.arms, by) if name]
        profiles = Profiles(changed, plan.study, grouping) if summary or plot else None
        bands = _bands(profiles) if profiles and plot else None
        run = Run(
            changed, plan, replicates, typical=typical, engine=engine, extrapolate=extrapolate
        )
        exposure = Exposure(profiles, run.simulator, engine) if profiles and summary else None

        parts = _gathered(run.parts(random, drawn, threads), [exposure, bands])
        result = _deliver(run, parts, rows_file, keep=not summary)
        if bands and plot_file:
            _plot(bands, changed, plot_file)
    result = exposure.table() if exposure else result
    if result is not None:
        result.attrs["seed"] = seed
    return result


def check_counts(seed: int | None, **counts: int | None) -> None:
    if seed is not None and not (isinstance(seed, Integral) and seed >= 0):
        raise UsageError(f"the seed must be a whole number, 0 or more, not {seed!r}")
    for name, count in counts.items():
        if count is not None and not (isinstance(count, Integral) and 0 < count <= MOST_SUBJECTS):
            raise UsageError(f"--{name} must be a whole number from 1 to {MOST_SUBJECTS:,}")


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
    rows = int(np.diff(design.study.starts)[design.subjects].sum()) * replicates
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
                write_csv(run.frame([part]), handle, header=number == 0)
    elif keep:
        return run.frame(list(parts))
    for _ in parts:
        pass
    return None


def _bands(profiles: Profiles) -> Bands:
    if len(profiles.labels) > MOST_PANELS:
        count, names = len(profiles.labels), ", ".join(profiles.labels)
        raise UsageError(f"{names} gives {count} groups, and a plot holds {MOST_PANELS} at most")
    return Bands(profiles)


def _plot(bands: Bands, model: Model, file: Path) -> None:
    from pkdsl.drawing import style
    from pkdsl.plots.simulation import Panel, bands_figure

    panels = []
    for group, curves in bands.curves().items():
        label = bands.profiles.labels.loc[group].to_dict()
        texts = (
            f"{name} {v:g}" if isinstance(v, float) else f"{name} {v}" for name, v in label.items()
        )
        endpoint = tuple(label.values())[: len(bands.profiles.endpoints)]
        panels.append(Panel(", ".join(texts), curves, endpoint))
    style.save(bands_figure(panels, model.title), file)
