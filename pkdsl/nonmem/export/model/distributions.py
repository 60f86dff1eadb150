"""The likelihood of each family of `Y ~`, as a NONMEM user would write it."""

from itertools import pairwise

from pkdsl.language.syntax import tree
from pkdsl.language.syntax.tree import (
    ONE,
    ZERO,
    Assign,
    Body,
    Call,
    Expression,
    Name,
    Number,
    Statement,
)
from pkdsl.model.families import FAMILIES
from pkdsl.model.ir import Outcome
from pkdsl.nonmem.export.code.algebra import total
from pkdsl.nonmem.export.code.names import Names, own
from pkdsl.nonmem.export.code.templates import formula, lines

_LOG_LIKELIHOODS = {
    "BINOMIAL": "GAMLN(N + 1) - GAMLN(X + 1) - GAMLN(N - X + 1) + X*PLOG(P) + (N - X)*PLOG(1 - P)",
    "POISSON": "X*PLOG(MEAN) - MEAN - GAMLN(X + 1)",
    "NEGBINOMIAL": "GAMLN(X + SIZE) - GAMLN(SIZE) - GAMLN(X + 1) + SIZE*LOG(SIZE/(SIZE + MEAN))"
    " + X*PLOG(MEAN/(SIZE + MEAN))",
    "STUDENT": "GAMLN((DF + 1)/2) - GAMLN(DF/2) - LOG(DF*3.14159265358979)/2 - PLOG(SCALE)"
    " - (DF + 1)/2*LOG(1 + ((X - CENTRE)/SCALE)**2/DF)",
    "BETA": "GAMLN(PRECISION) - GAMLN(MEAN*PRECISION) - GAMLN((1 - MEAN)*PRECISION)"
    " + (MEAN*PRECISION - 1)*PLOG(X) + ((1 - MEAN)*PRECISION - 1)*PLOG(1 - X)",
}
_EVENT = """
RESULT = -ACCRUED
IF (DV == 1) RESULT = PLOG(HAZARD) - ACCRUED
"""
_IN_INTERVAL = "IF (DV == 2) RESULT = PLOG(1 - EXP(-ACCRUED))"


def log_likelihood(
    outcome: Outcome, arguments: list[Expression], names: Names, *, has_intervals: bool
) -> tuple[Body, Expression]:
    """Statements, and the log likelihood in terms of them. An `EVENT`'s hazard is followed by the
    amount that it has accrued since the endpoint's previous record."""
    code: list[Statement] = []

    def named(stem: str, value: Expression) -> Expression:
        if isinstance(value, Name | Number):
            return value
        variable = names.fresh(stem)
        code.append(Assign(variable, value))
        return variable

    def picked(values: list[Expression]) -> Expression:
        result = names.fresh("PROB")
        code.append(Assign(result, ONE))
        for k, value in enumerate(values, outcome.first):
            code.append(tree.when(tree.equals("@DV", k), Assign(result, value)))
        return Call("PLOG", (result,))

    if outcome.family == "BERNOULLI":
        chance = named("CHANCE", arguments[0])
        result = formula("PLOG(DV*P + (1 - DV)*(1 - P))", P=chance)
    elif outcome.family == "CATEGORICAL":
        result = picked(arguments)
    elif outcome.family == "ORDINAL":
        x = named("LATENT", arguments[0])
        below = (
            named(f"PLE{k}", formula("1/(1 + EXP(X - CUT))", X=x, CUT=cut))
            for k, cut in enumerate(arguments[1:], outcome.first)
        )
        result = picked([total([("+", b), ("-", a)]) for a, b in pairwise([ZERO, *below, ONE])])
    elif outcome.family == "EVENT":
        result = names.fresh("LOGLIK")
        text = _EVENT + _IN_INTERVAL * has_intervals
        code += lines(text, RESULT=result, HAZARD=arguments[0], ACCRUED=arguments[1])
    else:
        pairs = zip(FAMILIES[outcome.family].parameters, arguments, strict=True)
        given = {stem: named(stem, value) for stem, value in pairs}
        x = Call("PLOG", (own("DV"),)) if outcome.is_logged else own("DV")
        text = _LOG_LIKELIHOODS[outcome.family] + " - X" * outcome.is_logged
        result = formula(text, X=x, **given)
    return tuple(code), result
