"""A fit's observations that are categories, counts or events."""

from functools import cached_property, lru_cache

import numpy as np
from numpy.typing import NDArray

from pkdsl.data.outcomes import endpoint_codes, first_outcomes, row_outcomes
from pkdsl.data.study import Study
from pkdsl.errors import UsageError
from pkdsl.estimation import Options
from pkdsl.likelihood.problem import as_estimated
from pkdsl.model.families.contract import Scale
from pkdsl.model.ir import Model, Outcome
from pkdsl.model.outcomes import family_of
from pkdsl.results.diagnostics.measurements import (
    Endpoint,
    Measurements,
    level_text,
    measurements_of,
)
from pkdsl.results.fit import Fit
from pkdsl.simulation.outcomes.draws import needs_row_draws
from pkdsl.simulation.simulator import Simulator

HIGHEST_CATEGORY = 6
"""Above this, the values of a `LIKELIHOOD` on whole numbers are taken for counts."""


class Responses(Measurements):
    """Its samples are the rows that `Measurements` leaves out, as far as they can be simulated."""

    def _selected(self, is_continuous: NDArray[np.bool_]) -> NDArray[np.bool_]:
        model, study = self.fit.model, self.study
        if not needs_row_draws(model):
            return np.zeros_like(is_continuous)
        is_drawn = row_outcomes(model, study) >= 0
        if not (is_drawn[study.observed] | is_continuous).all():
            is_drawn |= Simulator(model, study, study.observed).drawn_rows(model)
        return is_drawn[study.observed] & ~is_continuous

    def unit(self, endpoint: Endpoint) -> str:
        """A probability or a hazard does not have the unit of the continuous observations."""
        return ""

    @cached_property
    def outcomes(self) -> NDArray[np.int64]:
        return first_outcomes(self.fit.model, self.study)[self.rows]

    @cached_property
    def estimated(self) -> tuple[Model, Study]:
        """The model and the study to simulate from."""
        return as_estimated(self.fit.model, self.study, Options(self.fit.method))

    @cached_property
    def endpoints(self) -> list[Endpoint]:
        if not len(self.rows):
            return []
        codes = np.column_stack(
            [endpoint_codes(self.fit.model, self.study)[self.rows], self.outcomes]
        )
        groups = np.unique(codes, axis=0, return_inverse=True)[1]
        members = [np.flatnonzero(groups == k) for k in range(groups.max() + 1)]
        if len(members) == 1 and self.has_y.all():
            return [Endpoint("", members[0])]
        names = [self._flag_name(own) for own in members]
        return [
            Endpoint(name if name and names.count(name) == 1 else self._line_name(name, own), own)
            for name, own in zip(names, members, strict=True)
        ]

    def _flag_name(self, members: NDArray[np.int64]) -> str:
        values = set(self.study.column(self.flag)[self.rows[members]]) if self.flag else set()
        return f"{self.flag} {level_text(values.pop())}" if len(values) == 1 else ""

    def _line_name(self, flag: str, members: NDArray[np.int64]) -> str:
        outcome = self.outcome(Endpoint("", members))
        return ", ".join(filter(None, [flag, f"line {outcome.line}" if outcome else "LIKELIHOOD"]))

    def outcome(self, endpoint: Endpoint) -> Outcome | None:
        """None for a `LIKELIHOOD`."""
        number = self.outcomes[endpoint.members[0]]
        return self.fit.model.outcomes[number] if number >= 0 else None

    def scale(self, endpoint: Endpoint) -> Scale:
        if outcome := self.outcome(endpoint):
            return family_of(outcome).scale
        return Scale.COUNT if self.dv[endpoint.members].max() > HIGHEST_CATEGORY else Scale.CATEGORY

    def suits_log(self, endpoint: Endpoint) -> bool:
        return False


@lru_cache(maxsize=1)
def responses_of(fit: Fit) -> Responses:
    return Responses(fit)


def chosen_endpoints(fit: Fit, endpoint: object) -> tuple[list[Endpoint], list[Endpoint]]:
    """Those of the measurements and those of the responses: one in all, or for None every one."""
    samples, responses = measurements_of(fit), responses_of(fit)
    if not responses.endpoints:
        return samples.chosen(endpoint), []
    if endpoint is None:
        return samples.endpoints, responses.endpoints
    found = samples.named(endpoint), responses.named(endpoint)
    if not any(found):
        names = ", ".join(filter(None, (e.name for e in samples.endpoints + responses.endpoints)))
        raise UsageError(
            f"there is no endpoint {level_text(endpoint)}; the fit has"
            f" {names or 'only one: leave it out'}"
        )
    return found
