"""The units of the measures that `derive` and `dose` print, which follow the chosen endpoint."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from sympy import Symbol

from pkdsl.data.reading.sources import cell_text
from pkdsl.data.records.usage import usage_of
from pkdsl.language.questions import INTERVAL, IPRED, Measure, Questions
from pkdsl.model.ir import Model
from pkdsl.model.symbols import variable_name
from pkdsl.model.units import unit_of
from pkdsl.simulation.regimens.design import ENDPOINTS
from pkdsl.simulation.regimens.lists import listed


def with_measure_units(
    model: Model, questions: Questions, covariates: Mapping[str, Any], is_logarithm: bool
) -> Model:
    """The model for labels: its `$UNITS` has each measure, under the name that it is printed by.

    Where the data are logarithms, the unit of `DV` is not that of the measures.
    """
    endpoint = _endpoint(model, covariates)
    units = {
        value: _unit(model, measure, None if is_logarithm else endpoint)
        for measure, value in questions.measures.items()
    }
    names = [*((label, value) for value, label in questions.labels.items())]
    names += questions.named.items()
    found = {name.upper(): units[value] for name, value in names if value in units}
    return replace(model, units=tuple((found | dict(model.units)).items()))


def _endpoint(model: Model, covariates: Mapping[str, Any]) -> str:
    """The value of `DVID`, of `CMT`, or of a flag that only `$ERROR` reads."""
    usage = usage_of(model)
    given = {"DVID": 1} if "DVID" in usage.by_observation else {}
    given |= covariates
    for name in (*ENDPOINTS, *sorted(usage.by_observation - usage.by_equations)):
        if name in given:
            return cell_text(listed(given[name], f"--set {name}")[0]) or ""
    return ""


def _unit(model: Model, measure: Measure, endpoint: str | None) -> str:
    kind, curve = measure.kind, measure.curve
    if kind in (INTERVAL, "Tmax", "TimeAbove"):
        return unit_of(model, "TIME")
    if kind == "FractionAbove":
        return ""
    if curve == IPRED:
        name = "AUC" if kind.startswith("AUC") else "DV"
        return "" if endpoint is None else unit_of(model, name, endpoint)
    if kind.startswith("AUC") or not isinstance(curve, Symbol):
        return ""
    return unit_of(model, variable_name(curve) or curve.name)
