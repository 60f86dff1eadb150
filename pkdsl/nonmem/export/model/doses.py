"""`$DOSE` as NONMEM's Fn, ALAGn, Rn and Dn."""

import numpy as np

from pkdsl.data.records.dosing import MODELLED_DURATION, MODELLED_RATE
from pkdsl.language.syntax import tree
from pkdsl.language.syntax.tree import ONE, ZERO, Assign, Expression
from pkdsl.nonmem.export.advan import SOLVER, Advan
from pkdsl.nonmem.export.code.names import own
from pkdsl.nonmem.export.code.templates import lines
from pkdsl.nonmem.export.data.rows import all_routes, enters_otherwise
from pkdsl.nonmem.export.draft import Draft, Floats

Terms = dict[str, Expression]
"""A route's expressions by their words in `$DOSE`."""

_PARAMETERS = {"F": "F", "LAG": "ALAG", "RATE": "R", "DURATION": "D"}


def write_dose_terms(draft: Draft, advan: Advan, rows: np.recarray, written: list[Terms]) -> None:
    routes = all_routes(draft.model)
    used = set(rows.route[rows.route >= 0].tolist())
    route_column = None
    for target, place in enumerate(advan.places):
        entering = [k for k in sorted(used) if routes[k].target == target]
        given = np.isin(rows.route, entering)
        is_asked = {"F": True, "LAG": True}
        is_asked |= {"RATE": (rows.rate[given] == MODELLED_RATE).any()}
        is_asked |= {
            "DURATION": ((rows.rate == MODELLED_DURATION) & (rows.duration == 0))[given].any()
        }
        if len(entering) > 1:
            if any(routes[k].lag != 0 for k in entering):
                draft.refuse(f"two routes into {draft.model.compartments[target]}, with a LAG")
            numbers = of_latest_dose(rows, rows.route + 1.0)
            route_column = route_column or draft.add_column("ROUTE", numbers, "the dose's route")
        for word, stem in _PARAMETERS.items():
            terms = {k: written[k].get(word) if k < len(written) else None for k in entering}
            terms |= {k: ZERO for k in entering if word == "F" and not routes[k].bolus}
            parameter = own(f"{stem}{place}")
            if not is_asked[word] or not any(terms.values()):
                continue
            if route_column is None or len(entering) == 1:
                draft.append("PK", Assign(parameter, terms[entering[0]] or ONE))
                continue
            draft.append("PK", Assign(parameter, ZERO if word == "LAG" else ONE))
            for k, term in terms.items():
                if term:
                    draft.append(
                        "PK",
                        tree.when(tree.equals(route_column.key, k + 1), Assign(parameter, term)),
                    )
        if rows.duration[given].any():
            lengths = of_latest_dose(rows, rows.duration, given)
            column = draft.add_column("DUR", lengths, "the length of the latest infusion")
            text = "IF (DUR > 0) D = DUR" if is_asked["DURATION"] else "D = DUR"
            draft.append("PK", *lines(text, D=own(f"D{place}"), DUR=column))
    _check_doses(draft, advan, rows)


def of_latest_dose(rows: np.recarray, values: Floats, among: np.ndarray | None = None) -> Floats:
    is_dose = rows.route >= 0 if among is None else among
    return values[np.maximum.accumulate(np.where(is_dose, np.arange(len(rows)), 0))]


def _check_doses(draft: Draft, advan: Advan, rows: np.recarray) -> None:
    records, routes = draft.study.records, all_routes(draft.model)
    sources = [route.source for route in routes if route.source != route.target]
    if advan.number == SOLVER:
        is_split = np.isin(records["compartment"], sources) & (records["steady"] > 0)
        draft.refuse("a steady state of doses with a FROM route, in equations for $DES", is_split)
    for route in (routes[k] for k in set(rows.route[rows.route >= 0].tolist())):
        if route.lag != 0 and enters_otherwise(draft, route):
            name = draft.model.compartments[route.target]
            draft.notes.append(
                f"NONMEM reads F and the infusion of a dose to {name} after its lag; a dose whose"
                " lag outlasts a change in their covariates or occasion takes the new values"
            )
