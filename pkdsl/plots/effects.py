"""The etas: their distributions, against each other and against covariates."""

from collections.abc import Sequence
from itertools import combinations, product

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from pkdsl.drawing import marks, style
from pkdsl.engines.contract import Floats
from pkdsl.errors import UsageError
from pkdsl.model.units import labelled
from pkdsl.results.diagnostics.effects import (
    Covariate,
    association,
    correlation,
    covariates,
    effects,
)
from pkdsl.results.fit import Fit

MOST_PANELS = 12
"""Of more pairs than this, the most closely related are shown."""


def _panels(count: int) -> tuple[Figure, list[Axes]]:
    columns = 3 if count in (3, 5, 6, 9) else 4
    figure, panels = style.panels(
        count,
        columns=columns,
        size=(9 / columns, 2.3 if count > 3 else 2.7) if count > 2 else (3.4, 2.9),
    )
    marks.few_ticks(panels)
    return figure, panels


@style.styled()
def etas(fit: Fit) -> Figure:
    """Each eta's histogram, under the normal density that the model gives it."""
    found = effects(fit)
    figure, panels = _panels(len(found))
    for axes, effect in zip(panels, found, strict=True):
        values, sd = effect.values[np.isfinite(effect.values)], np.sqrt(effect.variance)
        extent = max(3.2 * sd, abs(values).max())
        count = int(np.clip(2 * np.sqrt(len(values)), 9, 41)) | 1
        heights, edges = np.histogram(values, count, (-extent, extent), density=True)
        axes.stairs(heights, edges, fill=True, color=style.SKY, label="Estimated etas")
        x = np.linspace(-extent, extent, 121)
        density = np.exp(-0.5 * (x / sd) ** 2) / (sd * np.sqrt(2 * np.pi))
        axes.plot(x, density, color=style.INK, linewidth=1.2, label="The model's distribution")
        title = "" if effect.shrinkage is None else f"shrinkage {effect.shrinkage:z.0%}"
        axes.set(xlabel=marks.short(effect.name), ylabel="Density", title=title)
    return marks.finish(figure)


@style.styled()
def eta_pairs(fit: Fit) -> Figure:
    """The etas against each other, with their correlations."""
    pairs = [
        (Covariate(first.name, first.values.ravel(), []), second.name, second.values.ravel())
        for first, second in combinations(effects(fit), 2)
        if first.values.shape == second.values.shape
    ]
    if not pairs:
        raise UsageError("this fit has no two etas to set against each other")
    return _relations(pairs)


@style.styled()
def eta_covariates(fit: Fit, columns: Sequence[str] | None = None) -> Figure:
    """The etas against each subject's first value of the covariates, or of some `columns`."""
    known = list(covariates(fit))
    if columns is not None:
        names = {covariate.name.upper(): covariate for covariate in known}
        wanted = [columns] if isinstance(columns, str) else columns
        for name in (name for name in wanted if name.upper() not in names):
            raise UsageError(f"{name} is not among the covariates: {', '.join(names) or 'none'}")
        known = [names[name.upper()] for name in wanted]
    known = [c._replace(name=labelled(fit.model, c.name)) for c in known]
    between = [effect for effect in effects(fit) if effect.values.shape[1] == 1]
    if not (known and between):
        raise UsageError("the data have no covariate to set the subjects' etas against")
    return _relations([(c, e.name, e.values[:, 0]) for c, e in product(known, between)])


def _relations(pairs: list[tuple[Covariate, str, Floats]]) -> Figure:
    strength = [abs(association(covariate, eta)) for covariate, _, eta in pairs]
    kept = sorted(np.argsort(strength)[::-1][:MOST_PANELS])
    figure, panels = _panels(len(kept))
    for axes, (covariate, name, eta) in zip(panels, (pairs[k] for k in kept), strict=True):
        marks.reference(axes)
        if covariate.groups:
            _boxes(axes, covariate, eta)
        else:
            _scatter(axes, covariate.values, eta)
        axes.set(xlabel=marks.short(covariate.name), ylabel=marks.short(name, 22))
    note = f"The {len(kept)} most closely related of {len(pairs)} pairs"
    return marks.finish(figure, note if len(kept) < len(pairs) else "")


def _scatter(axes: Axes, x: Floats, eta: Floats) -> None:
    """The points and their least-squares line."""
    known = np.isfinite(x + eta)
    x, eta, r = x[known], eta[known], correlation(x, eta)
    marks.points(axes, x, eta)
    if r:
        ends = np.array([x.min(), x.max()])
        axes.plot(ends, eta.mean() + r * eta.std() * (ends - x.mean()) / x.std(), color=style.RED)
    axes.set_title(f"r = {r:z.2f}")


def _boxes(axes: Axes, covariate: Covariate, eta: Floats) -> None:
    groups = [eta[members][np.isfinite(eta[members])] for _, members in covariate.groups]
    places = np.concatenate([np.full(len(group), k + 1.0) for k, group in enumerate(groups)])
    jitter = np.random.default_rng(0).uniform(-0.18, 0.18, len(places))
    marks.points(axes, places + jitter, np.concatenate(groups))
    median = {"color": style.RED, "linewidth": 1.5}
    axes.boxplot(groups, widths=0.55, showfliers=False, showcaps=False, medianprops=median)
    labels = [marks.short(name, 12) for name, _ in covariate.groups]
    is_crowded = len(labels) * max(map(len, labels)) > 20
    axes.set_xticks(
        range(1, len(labels) + 1),
        labels,
        rotation=40 * is_crowded,
        ha="right" if is_crowded else "center",
    )
    axes.grid(False, axis="x")
