"""The figures of a report, in sections, with what a reader should look for in each."""

import io
import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from matplotlib.figure import Figure

from pkdsl import plots
from pkdsl.drawing import style
from pkdsl.drawing.look import Look
from pkdsl.errors import PkdslError
from pkdsl.model.families.contract import Scale
from pkdsl.results.diagnostics.bins import binned
from pkdsl.results.diagnostics.measurements import Endpoint, Measurements
from pkdsl.results.diagnostics.outcomes.responses import Responses, responses_of

DPI = 130


class Picture(NamedTuple):
    caption: str
    png: bytes
    inches: float
    """Its width."""


class Section(NamedTuple):
    title: str
    pictures: list[Picture]
    notes: list[str]
    """Why a figure is missing."""


Drawing = tuple[str, Callable[[], Figure]]


def gallery(
    samples: Measurements,
    look: Look,
    percentiles: Sequence[float],
    simulation: dict[str, Any],
    obstacle: str,
    forest: Callable[[], Figure] | None = None,
) -> dict[str, Section]:
    """By the sections' anchors. `obstacle` says why the fit cannot be simulated, if so."""
    fit, scales = samples.fit, {"log": look.log, "log_time": look.log_time}
    responses = responses_of(fit)
    endpoints = [endpoint.name or None for endpoint in samples.endpoints]
    endpoints += [None] * (not endpoints and not responses.endpoints)
    residual = simulation | {"npde": not obstacle}

    def each(draw: Callable[..., Figure], caption: str, **options: Any) -> list[Drawing]:
        return [(caption, partial(draw, fit, endpoint, **options)) for endpoint in endpoints]

    def once(name: str) -> Drawing:
        return _CAPTIONS[name], partial(getattr(plots, name), fit)

    goodness = zip(
        each(plots.predictions, _CAPTIONS["predictions"], log=look.log),
        each(plots.residuals, _CAPTIONS["residuals"], **scales, **residual),
        each(plots.distribution, _CAPTIONS["distribution"], **residual),
        strict=True,
    )
    fits = [*(d for group in goodness for d in group), *_quantile_residuals(responses)]
    checks = (
        []
        if obstacle
        else [*_checks(samples, {"percentiles": percentiles, **scales, **simulation})]
    )
    checks += [] if obstacle else _outcome_checks(responses, {**scales, **simulation})
    has_diagram = bool(fit.model.compartments or not fit.model.outcomes)
    has_etas = bool(fit.model.etas or not fit.model.outcomes)
    sections = {
        "structure": _section("Compartments", [once("compartments")] * has_diagram),
        "networks": _section("Networks", [once(name) for name in _NEURAL if fit.model.networks]),
        "covariates": _section("Covariates", [(_CAPTIONS["forest"], forest)] if forest else []),
        "goodness": _section("Goodness of fit", fits),
        "vpc": _section("Visual predictive check", checks, obstacle),
        "individuals": _section(
            "Individuals", each(plots.individuals, _CAPTIONS["individuals"], **scales)
        ),
        "etas": _section(
            "Random effects", [once(n) for n in ("etas", "eta_pairs", "eta_covariates") if has_etas]
        ),
        "convergence": _section(
            "Convergence", [once("chains" if "draws" in fit.sheets else "convergence")]
        ),
    }
    return {key: section for key, section in sections.items() if section.pictures or section.notes}


def _checks(samples: Measurements, options: dict[str, Any]) -> Iterator[Drawing]:
    """As observed and, where doses or covariates differ much, prediction-corrected."""
    for endpoint in samples.endpoints:
        draw = partial(plots.vpc, samples.fit, endpoint.name or None, **options)
        yield _CAPTIONS["vpc"], draw
        is_repeated = samples.is_redosed(endpoint)
        if is_repeated or _is_mixed(samples, endpoint):
            yield (
                _CAPTIONS["corrected"],
                partial(draw, corrected=True, against="TAD" if is_repeated else None),
            )


def _outcome_checks(responses: Responses, options: dict[str, Any]) -> Iterator[Drawing]:
    for endpoint in responses.endpoints:
        outcome = responses.outcome(endpoint)
        kind = "repeated" if outcome and outcome.is_repeated else responses.scale(endpoint).value
        yield _CAPTIONS[kind], partial(plots.vpc, responses.fit, endpoint.name or None, **options)


def _quantile_residuals(responses: Responses) -> Iterator[Drawing]:
    for endpoint in filter(responses.outcome, responses.endpoints):
        arguments = responses.fit, endpoint.name or None
        if responses.scale(endpoint) is not Scale.EVENT:
            yield _CAPTIONS["residuals"], partial(plots.residuals, *arguments)
        yield _CAPTIONS["quantile"], partial(plots.distribution, *arguments)


def _is_mixed(samples: Measurements, endpoint: Endpoint) -> bool:
    """Whether PRED typically spans more than a factor of 2 within a bin of time."""
    time, pred = samples.time.values[endpoint.members], samples.pred[endpoint.members]
    spans = np.array([np.quantile(pred[b.members], [0.1, 0.9]) for b in binned(time)])
    unit = samples.log_unit(endpoint)
    doubled = spans[:, 0] + unit * np.log(2) if unit else 2 * spans[:, 0]
    return bool(np.ptp(time) > 0 and np.mean(spans[:, 1] > doubled) > 0.5)


def _section(title: str, drawings: Iterable[Drawing], obstacle: str = "") -> Section:
    pictures, reasons = [], [obstacle] if obstacle else []
    for caption, draw in drawings:
        try:
            pictures.append(_picture(caption, draw()))
        except PkdslError as error:
            reasons.append(str(error).partition("\n")[0])
    return Section(title, pictures, [f"Not shown: {reason}." for reason in dict.fromkeys(reasons)])


def _picture(caption: str, figure: Figure) -> Picture:
    buffer = io.BytesIO()
    with style.styled(), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from font")
        figure.savefig(buffer, format="png", dpi=DPI)
    return Picture(caption, buffer.getvalue(), figure.get_figwidth())


_NEURAL = ("network_curves", "derivative_against_state")
_CAPTIONS = {
    "compartments": "The compartments and flows, as read from the differential equations.",
    "network_curves": "What each network learned, with 95% bands or bars. Trust it only where"
    " there are data.",
    "derivative_against_state": "Each compartment's rate of change against its amount.",
    "forest": "Each covariate at the study's 5th and 95th percentiles, or in its other categories,"
    " with the rest at the reference. An effect whose 95% interval lies within the band from 0.8"
    " to 1.25 is commonly taken not to matter.",
    "predictions": "Observations against predictions. The points should lie along the identity.",
    "residuals": "Residuals should scatter evenly about 0, with 95% between the dashed lines.",
    "distribution": "The residuals' quantiles. They should follow the line, with mean 0 and"
    " variance 1.",
    "vpc": "The observed percentiles should lie within the bands that the model simulates. About"
    " 1 in 20 falls outside by chance.",
    "corrected": "The same check with each value corrected to the median PRED of its bin, which"
    " takes out the differences in dose and covariates.",
    "category": "The observed share of each category should lie within the band that the model"
    " simulates. About 1 in 20 falls outside by chance.",
    "count": "The mean count and the share of zeros, with the bands that the model simulates. Too"
    " many zeros beside a right mean call for overdispersion.",
    "event": "The Kaplan-Meier curve should stay within the band that the model simulates. One that"
    " leaves it for long, or crosses it, calls for a hazard of another shape.",
    "repeated": "The mean number of events so far should stay within the band that the model"
    " simulates.",
    "quantile": "Randomised quantile residuals, given each subject's etas. They should follow the"
    " line; etas that rest on few observations make their variance less than 1.",
    "individuals": "Observations with the subjects' predicted profiles.",
    "etas": "The estimated etas. Shrinkage makes a histogram narrower than the model's curve.",
    "eta_pairs": "Etas that go together belong in one $OMEGA BLOCK.",
    "eta_covariates": "A trend against a covariate suggests an effect that the model lacks.",
    "chains": "The draws. The chains should overlap, with no trend and no flat stretch.",
    "convergence": "The search. Every line should end flat.",
}
