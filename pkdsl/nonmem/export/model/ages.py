"""`TAD` and per-dose terms. NONMEM knows nothing of earlier doses, so the data list them."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from pkdsl.data.outcomes import subjects_of
from pkdsl.language.syntax import dataflow, tree
from pkdsl.language.syntax.tree import ONE, ZERO, Assign, Body, Comment, Expression, Name, Statement
from pkdsl.model.ir import CLOCK, SINCE_DOSE, dose_symbol
from pkdsl.nonmem.export.code.algebra import at_zero, plus, slope, times, total
from pkdsl.nonmem.export.code.names import is_own
from pkdsl.nonmem.export.code.slices import copied, needed_for, renamed
from pkdsl.nonmem.export.code.templates import Given, formula
from pkdsl.nonmem.export.data.rows import all_routes
from pkdsl.nonmem.export.draft import NETWORK_CLOCK, Draft, Floats, dose_key
from pkdsl.nonmem.export.model.doses import Terms

MOST_DOSES = 40
"""Each has two data items, and its own copy of the term's code."""


class Dose(NamedTuple):
    """A subject's first, second, ... dose since the start or a reset."""

    has_entered: Expression
    age: Expression
    amount: Expression


class Ages:
    def __init__(self, draft: Draft, rows: np.recarray, written: list[Terms]) -> None:
        self.draft, self.rows, self.written = draft, rows, written
        self.routes = all_routes(draft.model)
        owners = subjects_of(draft.study)[rows.source]
        self._opens = (np.diff(owners, prepend=-1) > 0) | (rows.evid >= 3)
        model = draft.model
        in_rates = model.reads([*model.rates, *model.hazard_terms])
        termed = [k for k, name in enumerate(model.compartments) if dose_symbol(name) in in_rates]
        if termed or model.events or not in_rates.isdisjoint([CLOCK, SINCE_DOSE]):
            what = "a steady state (SS) of equations with T, TAD, DOSE(...) or a hazard"
            draft.refuse(what, draft.study.records["steady"] > 0)
        self.doses = {k: self._per_dose(k) for k in termed}
        """By compartment, the doses of its per-dose term."""

    def write_time_since_dose(self) -> None:
        own = [
            k for k, r in enumerate(self.routes) if r.source == r.target and k in self.rows.route
        ]
        tad, clock, is_dose = Name("TAD"), Name("T"), np.isin(self.rows.route, own)
        if any(self.routes[k].lag != 0 for k in own):
            is_steady = (self.rows.steady > 0).any()
            if len(own) > 1 or is_steady or self.draft.changes(self.routes[own[0]].lag):
                self.draft.refuse("TAD with a LAG that changes, several routes or a steady state")
            doses = self._listed(is_dose, own[0], with_amounts=False)
        else:
            counts = self._counts(is_dose)
            latest = self._of_earlier(is_dose, self.rows.time) * (counts > 0)
            time = self.draft.add_column(
                "TDOSE", latest, "the time of the last dose before this record"
            )
            count = self.draft.add_column("NDOSE", counts, "the number of doses before this record")
            doses = [Dose(formula("N > 0", N=count), tree.join("-", clock, time), ONE)]
        tests = (tree.when(dose.has_entered, Assign(tad, dose.age)) for dose in doses)
        self.draft.prepend("PK", Assign(tad, ZERO), *tests)

    def _per_dose(self, compartment: int) -> list[Dose]:
        draft, name = self.draft, self.draft.model.compartments[compartment]
        used = [
            k for k, r in enumerate(self.routes) if r.target == compartment and k in self.rows.route
        ]
        if not used:
            return []
        route, records = self.routes[used[0]], draft.study.records
        if len(used) > 1 or draft.changes(route.fraction, route.lag):
            draft.refuse(f"DOSE({name}) with two routes, or an F or LAG that changes in a subject")
        is_own_row = records["compartment"] == route.source
        draft.refuse(
            f"DOSE({name}) where the compartment is switched off",
            (records["switch"] < 0) & (records["compartment"] == compartment),
        )
        if any(n.weights and n.weights.averages_infusions for n in draft.model.networks):
            is_declared = route.rate is not None or route.duration is not None
            is_infused = (records["rate"] > 0) | (records["duration"] > 0) | is_declared
            what = f"an infusion in a network's DOSE({name}) term, unless it has infusion = whole"
            draft.refuse(what, is_own_row & is_infused & (records["amount"] > 0))
        return self._listed(np.isin(self.rows.route, used), used[0], with_amounts=True)

    def _listed(self, is_dose: np.ndarray, route: int, *, with_amounts: bool) -> list[Dose]:
        draft, counts = self.draft, self._counts(is_dose)
        if counts.max() > MOST_DOSES:
            draft.refuse(f"DOSE(...), or TAD with a LAG, for over {MOST_DOSES} doses in a subject")
            return []
        lag, fraction = self._term(route, "LAG", ZERO), self._term(route, "F", ONE)
        count = draft.add_column("NDOSE", counts, "the number of doses before this record")
        numbers, doses = np.where(self._opens, 0, counts) + 1, []
        for k in range(1, int(counts.max()) + 1):
            chosen = is_dose & (numbers == k)
            time, amount = (
                self._of_earlier(chosen, v) * (counts >= k)
                for v in (self.rows.time, self.rows.amount)
            )
            start = plus(draft.add_column(f"TDOSE{k}", time, f"the time of dose {k}"), lag)
            size = (
                draft.add_column(f"DOSE{k}", amount, f"the amount of dose {k}")
                if with_amounts
                else ONE
            )
            given: dict[str, Given] = {"N": count, "K": k, "NOW": Name("T"), "START": start}
            test = formula(
                "N >= K AND NOW > START" if with_amounts else "N >= K AND NOW >= START", **given
            )
            doses.append(Dose(test, total([("+", Name("T")), ("-", start)]), times(fraction, size)))
        return doses

    def _term(self, route: int, word: str, default: Expression) -> Expression:
        """As `$PK` leaves it, whatever later code assigns."""
        if route >= len(self.written) or word not in self.written[route]:
            return default
        variable = self.draft.names.fresh("BIO" if word == "F" else "DELAY")
        self.draft.append("PK", Assign(variable, self.written[route][word]))
        self.draft.results.add(variable.key)
        return variable

    def _counts(self, is_dose: np.ndarray) -> Floats:
        """The doses before each record, since the start or the last reset."""
        before = np.cumsum(is_dose) - is_dose
        return (before - np.maximum.accumulate(np.where(self._opens, before, 0))).astype(float)

    def _of_earlier(self, chosen: np.ndarray, values: Floats) -> Floats:
        """The value at the last chosen record before each."""
        latest = np.maximum.accumulate(np.where(chosen, np.arange(len(chosen)), 0))
        return values[np.append(0, latest[:-1])]

    def with_terms(self, equations: Body) -> Body:
        """`$DES`, with each dose's own copy of the terms that have the factor `DOSE(name)`."""
        names, keys = self.draft.names, [dose_key(k) for k in self.doses]
        added: dict[str, list[Expression]] = {}
        copies: list[Statement] = []
        for compartment, doses in self.doses.items():
            body, terms = self._slopes(equations, dose_key(compartment), keys)
            for k, dose in enumerate(doses, 1):
                age, amount = names.fresh(f"AGE_D{k}"), names.fresh(f"AMOUNT_D{k}")
                copy, variables = copied(
                    renamed(body, {"TAD": age, NETWORK_CLOCK: age}), names, f"_D{k}"
                )
                entered = tree.when(
                    dose.has_entered, Assign(age, dose.age), Assign(amount, dose.amount)
                )
                title = Comment(f" Dose {k}. Until it enters, its amount is 0 and any age will do.")
                copies += [
                    title,
                    Assign(age, ONE),
                    Assign(amount, ZERO),
                    entered,
                    *copy,
                    Comment(None),
                ]
                for rate, term in terms.items():
                    added.setdefault(rate, []).append(times(amount, variables[term.key]))

        def without_doses(statement: Assign) -> Body:
            value = plus(at_zero(statement.value, keys), *added.get(statement.target, ()))
            return (replace(statement, value=value),)

        return (*copies, *dataflow.edit(equations, without_doses)) if self.doses else equations

    def _slopes(self, equations: Body, key: str, keys: list[str]) -> tuple[Body, dict[str, Name]]:
        """Code for the derivatives of the DADTs by one `DOSE(name)`, and their variables."""
        names, edges = self.draft.names, dataflow.dependencies(equations)
        reached = [k for k in edges if k in dataflow.downstream([key], edges)]
        variables = {
            k: names.fresh("TERM") if is_own(k) else names.copy_of(k, "_TERM") for k in reached
        }
        slopes: dict[str, Expression] = {key: ONE, **variables}

        def with_slope(statement: Assign) -> list[Statement]:
            if statement.target == "TAD":
                return []
            plain = replace(statement, value=at_zero(statement.value, keys))
            if statement.target not in variables:
                return [plain]
            return [
                Assign(variables[statement.target], at_zero(slope(statement.value, slopes), keys)),
                plain,
            ]

        terms = {k: variable for k, variable in variables.items() if is_own(k)}
        return needed_for(dataflow.edit(equations, with_slope), (v.key for v in terms.values()))[
            0
        ], terms
