"""Figures of what a fit's networks have learned."""

from matplotlib.figure import Figure

from pkdsl.drawing.networks import curves_figure, derivatives_figure
from pkdsl.errors import UsageError
from pkdsl.results.fit import Fit
from pkdsl.results.networks import POINTS


def network_curves(fit: Fit, name: str | None = None) -> Figure:
    """A panel for each input of each network, or of the one named: curve, band and coverage."""
    curves = {key: curve for key, curve in fit.curves.items() if name in (None, key)}
    if not curves:
        raise UsageError(f"{fit.model.source} has no network {name or ''}".rstrip())
    return curves_figure(curves, POINTS)


def derivative_against_state(fit: Fit, compartment: str | None = None) -> Figure:
    """A panel for each compartment, or for the one named, with a line for each subject."""
    names = [name for name in fit.model.compartments if compartment in (None, name)]
    if not names:
        raise UsageError(f"{fit.model.source} has no compartment {compartment or ''}".rstrip())
    return derivatives_figure(fit.trajectories, names)
