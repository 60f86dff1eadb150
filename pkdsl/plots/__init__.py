"""Functions from a fit to a matplotlib figure, each imported on first use."""

from importlib import import_module
from typing import Any

_HOMES = {
    "predictions": "goodness",
    "residuals": "goodness",
    "distribution": "goodness",
    "individuals": "subjects",
    "etas": "effects",
    "eta_pairs": "effects",
    "eta_covariates": "effects",
    "convergence": "search",
    "chains": "sampling",
    "vpc": "predictive",
    "compartments": "diagram",
    "network_curves": "networks",
    "derivative_against_state": "networks",
}

__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return sorted(__all__)
