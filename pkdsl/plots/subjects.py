"""Individual profiles."""

from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from pkdsl.drawing import marks, style
from pkdsl.engines.contract import Floats, Integers
from pkdsl.errors import UsageError
from pkdsl.plots.goodness import view
from pkdsl.results.diagnostics.individuals import Curve, curves, occasions_of
from pkdsl.results.diagnostics.measurements import Endpoint, Measurements, level_text
from pkdsl.results.fit import Fit

SHOWN = 16
"""A larger study is shown by this many subjects, evenly spaced from its best fit to its worst."""
MOST_SUBJECTS = 100
OCCASION_LOOKS = tuple(
    zip(
        (style.BLUE, style.ORANGE, style.PURPLE, style.SKY, style.INK, style.RED),
        "osDPXh",
        strict=True,
    )
)
"""Each occasion's colour and marker, in turn. The markers tell them apart in print too."""


@style.styled()
def individuals(
    fit: Fit,
    endpoint: object = None,
    *,
    log: bool | None = None,
    log_time: bool = False,
    subjects: Sequence[object] | None = None,
) -> Figure:
    """Subjects' observations, IPRED and PRED over time, with their doses. `subjects` are IDs."""
    samples, chosen, log = view(fit, endpoint, log)
    if np.ptp(fit.study.records["time"]) == 0:
        raise UsageError("all rows have the same time, so there are no profiles")
    shown, note = _by_fit(samples, chosen) if subjects is None else (_by_id(fit, subjects), "")
    size = (2.35, 2.0) if len(shown) > 6 else (3.0, 2.9)
    columns = 4 if len(shown) > 6 else 3
    figure, panels = style.panels(len(shown), columns=columns, size=size)
    marks.few_ticks(panels)
    hidden, times, found = [], [], curves(samples, chosen, shown)
    width = 1.5 if max(len(curve.doses) for curve in found) <= 10 else 0.8
    occasions = occasions_of(fit.model, samples.study)[samples.rows]
    names = list(dict.fromkeys(name for curve in found for name in curve.names))
    names *= any(len(curve.names) > 1 for curve in found)
    for axes, subject, curve in zip(panels, shown, found, strict=True):
        rows = chosen.members[samples.subjects[chosen.members] == subject]
        dv, time = samples.dv[rows], samples.time.values[rows]
        if log_time:
            marks.log_time(axes, time)
            curve = curve._replace(
                time=marks.on_scale(curve.time, True),
                doses=curve.doses[curve.doses >= axes.get_xlim()[0]],
            )
        _draw(axes, curve, samples.has_etas, dv if log else None, width, names)
        points = marks.on_scale(time, log_time), marks.on_scale(dv, log), samples.censored[rows]
        if not names:
            marks.points(axes, *points, style.INK, "Observed")
        for k in np.unique(occasions[rows]) if names else ():
            x, y, censored = (values[occasions[rows] == k] for values in points)
            color, marker = _look(names, curve.names[k])
            label = marks.short(curve.names[k], 18) * (len(names) <= len(OCCASION_LOOKS))
            marks.points(axes, x, y, censored, color, label, marker=marker)
        axes.set_title(marks.short(f"ID {fit.study.ids[subject]}", 22), fontsize=9)
        hidden += list(dv)
        times += list(time)
    for axes in panels[-columns:]:
        axes.set_xlabel(marks.short(samples.time.label))
    figure.supylabel(marks.short(samples.label(chosen), 35))
    return marks.finish(
        figure,
        chosen.name,
        note,
        marks.off_scale(np.array(hidden), log),
        marks.before_log_time(np.array(times), log_time),
        columns=5 if len(shown) > 1 else 2,
    )


def _look(names: list[str], name: str) -> tuple[str, str]:
    return OCCASION_LOOKS[names.index(name) % len(OCCASION_LOOKS)]


def _draw(
    axes: Axes,
    curve: Curve,
    has_etas: bool,
    logged: Floats | None,
    width: float,
    occasions: list[str],
) -> None:
    """`logged` holds the observations, if the scale is logarithmic. `occasions` names all those of
    the figure, if there are several to tell apart."""
    if has_etas:
        color = style.GREY if occasions else style.RED
        axes.plot(curve.time, curve.pred, "--", color=color, linewidth=0.7 * width, label="PRED")
    color, thickness = (style.INK, width / 2) if occasions else (style.BLUE, width)
    label = "IPRED" if has_etas else "PRED"
    axes.plot(curve.time, curve.ipred, color=color, linewidth=thickness, label=label)
    for k, name in enumerate(curve.names if occasions else ()):
        own = np.where(curve.occasions == k, curve.ipred, np.nan)
        axes.plot(curve.time, own, color=_look(occasions, name)[0], linewidth=width)
    if curve.doses.size:
        place = axes.get_xaxis_transform()
        feet = np.zeros(len(curve.doses))
        axes.plot(
            curve.doses,
            feet,
            "^",
            color=style.GREEN,
            mew=0,
            markersize=2 + 3 * width,
            transform=place,
            clip_on=False,
            label="Dose",
            zorder=3,
        )
    if logged is not None:
        axes.set_ylim(marks.log_range(logged, logged, curve.pred, curve.ipred))
        style.log_scale(axes)


def _by_id(fit: Fit, ids: Sequence[object]) -> Integers:
    names = [level_text(name) for name in np.atleast_1d(np.array(ids, object))]
    for name in (name for name in names if name not in fit.study.ids):
        raise UsageError(f"{fit.study.source} has no ID {name}")
    if not 0 < len(names) <= MOST_SUBJECTS:
        raise UsageError(f"one figure shows from 1 to {MOST_SUBJECTS} subjects, not {len(names)}")
    return np.concatenate([np.flatnonzero(fit.study.ids == name) for name in names])


def _by_fit(samples: Measurements, endpoint: Endpoint) -> tuple[Integers, str]:
    subjects, owners = np.unique(samples.subjects[endpoint.members], return_inverse=True)
    if len(subjects) <= SHOWN:
        return subjects, ""
    residuals = samples.iwres[endpoint.members]
    counts = np.maximum(np.bincount(owners, np.isfinite(residuals)), 1)
    order = np.argsort(np.bincount(owners, np.nan_to_num(residuals) ** 2) / counts, kind="stable")
    picked = order[np.linspace(0, len(subjects) - 1, SHOWN).round().astype(int)]
    return subjects[
        picked
    ], f"{SHOWN} of {len(subjects):,} subjects, from the best fit to the worst"
