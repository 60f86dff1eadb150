"""Figures of what a fit's networks have learned."""

from functools import partial

from matplotlib.figure import Figure

from pkdsl.drawing.networks import curves_figure, derivatives_figure
from pkdsl.errors import UsageError
from pkdsl.model.units import labelled
from pkdsl.results.fit import Fit


def network_curves(fit: Fit, name: str | None = None) -> Figure:
    """Each network, or the one named, along each input, and as a surface if it has two."""
    views = {key: view for key, view in fit.views.items() if name in (None, key)}
    if not views:
        raise UsageError(f"{fit.model.source} has no network {name or ''}".rstrip())
    return curves_figure(views, partial(labelled, fit.model))


def derivative_against_state(fit: Fit, compartment: str | None = None) -> Figure:
    """A panel for each compartment, or for the one named, with a line for each subject."""
    names = [name for name in fit.model.compartments if compartment in (None, name)]
    if not names:
        raise UsageError(f"{fit.model.source} has no compartment {compartment or ''}".rstrip())
    return derivatives_figure(fit.trajectories, names, partial(labelled, fit.model))
