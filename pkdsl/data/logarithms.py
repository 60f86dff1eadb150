"""Whether the data are logarithms, as they are under `Y = LOG(F) + EPS`."""

import re
from functools import cache

import numpy as np
import sympy
from sympy import Expr

from pkdsl.data.probe import data_inputs, probe
from pkdsl.data.study import Study
from pkdsl.model.functions import GuardedLog, Maximum, Minimum, Select, symbol
from pkdsl.model.ir import Model
from pkdsl.model.outcomes import family_of

_LOG_HEADER = re.compile(r"(?:LN|LOG(10)?|L(?=DV|CONC))(?![A-Z]{5})", re.IGNORECASE)
"""As in `LNDV`, `LDV` and `log10 load`."""


def log_unit(model: Model, study: Study, rows: np.ndarray) -> float:
    """What a factor of e adds to Y on these rows: 1 for `LOG`, 0.43 for `LOG10`, else 0.

    Y is a logarithm if one of the terms that it adds up is, on a branch that the rows can take, or
    with a flag for a factor that is not 0 on them. Failing that, the header of `DV` may say so.
    """
    code = {assignment.target: assignment.value for assignment in model.code}
    for outcome in model.outcomes:  # A density is a logarithm whatever the data are.
        family = family_of(outcome)
        may_be = family.takes_log and not outcome.is_logged
        code[outcome.density] = family.prediction(*outcome.arguments) if may_be else sympy.S.Zero
    data = data_inputs(model, study, rows)
    errors = set(map(symbol, model.errors))

    @cache
    def unit(node: Expr) -> float:
        if not model.reads([node]):
            return 0.0
        if node in code:
            return unit(code[node])
        if isinstance(node, sympy.log | GuardedLog):
            return 1.0
        if isinstance(node, Select):
            holds = probe(model, [node.args[0]], data)
            taken = (holds != 0).any(), (holds != 1).any()
            return max(
                unit(b) for b, is_taken in zip(node.args[1:], taken, strict=True) if is_taken
            )
        if isinstance(node, sympy.Add | Maximum | Minimum):
            return max(map(unit, node.args))
        if isinstance(node, sympy.Mul):
            varying = [f for f in node.args if model.reads([f]) - errors - data.keys()]
            if len(varying) == 1 and unit(varying[0]):
                rest = probe(model, [node / varying[0]], data | dict.fromkeys(errors, 0.0))
                factors = np.unique(np.abs(rest[rest != 0]))
                if len(factors) == 1 and np.isfinite(factors[0]):
                    return unit(varying[0]) * float(factors[0])
        return 0.0

    if found := unit(model.observation):
        return found
    named = _LOG_HEADER.match(study.headers.get("DV", ""))
    return 0.0 if named is None else 1 / np.log(10) if named[1] else 1.0
