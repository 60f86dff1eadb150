"""What a task needs to fit a model on a machine that has none of the user's files."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import lru_cache, partial
from typing import Any

import numpy as np

from pkdsl.data.study import Study, as_frame
from pkdsl.errors import PkdslError
from pkdsl.estimation import Options
from pkdsl.language import parse, rewrite
from pkdsl.model.ir import Model
from pkdsl.results.fit import Fit

NO_LIMIT = 10**9

_parse = lru_cache(maxsize=8)(parse)


@dataclass(frozen=True, eq=False)
class FitInputs:
    """A model as its text, the data as arrays, and the options of a fit on one thread."""

    text: str
    source: str
    study: Study
    options: Options

    @classmethod
    def of(cls, model: Model, study: Study, options: Options) -> "FitInputs":
        cheap = replace(options, cov=False, threads=1)
        return cls(rewrite(model).text, model.source, without_table(study), cheap)

    @property
    def model(self) -> Model:
        return _parse(self.text, self.source)


def without_table(study: Study) -> Study:
    """Without the columns that only tables show."""
    return replace(study, columns={}, table=partial(as_frame, {}))


def refit_options(fit: Fit) -> Options:
    """The fit's own method, which its model may not name. `MAXEVAL = 0` must not stop a refit.

    A refit stays at the fit's optimum: an interval must not mix it with, say, a flip-flop one.
    """
    maxeval = fit.model.settings.maxeval or NO_LIMIT
    options = Options(fit.method, maxeval, seed=fit.result["seed"], local=True)
    if sampling := fit.result.get("sampling"):
        return replace(options, chains=sampling["chains"], draws=max(sampling["draws"], 10))
    return options


def attempt(work: Callable[[], dict[str, Any]]) -> dict[str, Any]:
    """The work's result. A fit that fails gives a result that says so, and stops no other."""
    try:
        return work()
    except (PkdslError, np.linalg.LinAlgError) as error:
        return {"converged": False, "message": "failed: " + str(error).partition("\n")[0]}
