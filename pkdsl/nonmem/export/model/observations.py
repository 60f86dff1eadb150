"""Each form of the observation as NONMEM's `Y` and `F_FLAG`, with M3 and M4 for censored rows."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from pkdsl.data.outcomes import history
from pkdsl.data.probe import data_inputs, probe
from pkdsl.language.syntax import dataflow, tree
from pkdsl.language.syntax.tree import (
    ONE,
    Assign,
    Call,
    Comment,
    Expression,
    Name,
    Number,
    Statement,
)
from pkdsl.model.ir import Kind
from pkdsl.nonmem.export.code.algebra import (
    NotDifferentiableError,
    at_zero,
    operands,
    plus,
    slope,
    times,
    total,
)
from pkdsl.nonmem.export.code.layout import number
from pkdsl.nonmem.export.code.names import own
from pkdsl.nonmem.export.code.templates import formula, lines
from pkdsl.nonmem.export.draft import Draft, Floats, variance_key
from pkdsl.nonmem.export.model.mu import OBSERVATIONS

LOSS_ERROR = "RESIDUAL#LOSS"
"""In a model with `LOSS`, the residual error that stands for it."""

_CENSORED = """
; M3: the likelihood is the chance of a value beyond LOQ.
IF (CENS != 0) THEN
  F_FLAG = 1
  MDVRES = 1
  Z = CENS*(LOQ - IPRED)/SQRT(W2)
  Y = PHI(Z)
END IF
"""
_BOUNDED = """
; M4: given that the value is not beyond LIMIT.
IF (BOUNDED == 1) THEN
  FAR = CENS*(LIMIT - IPRED)/SQRT(W2)
  Y = (PHI(Z) - PHI(FAR))/PHI(-FAR)
END IF
"""


class Observations(NamedTuple):
    dv: Floats
    """By the study's rows."""
    is_normal: np.ndarray
    """The study's observed rows that are neither censored nor have a likelihood."""
    has_likelihoods: bool
    is_all_likelihood: bool
    """Then `Y` is -2 log likelihood by an option of `$ESTIMATION`, and there is no `F_FLAG`."""
    prediction: Name | None


def write_observations(draft: Draft, rows: np.recarray) -> Observations:
    model, study = draft.model, draft.study
    inputs = data_inputs(model, study, np.arange(len(study.records)))
    inputs |= history(model, study) if model.reads_previous else {}
    kinds, forms = probe(model, [model.kind], inputs)[0], dataflow.targets(draft.code["ERROR"])
    is_censored = study.observed & (study.censored != 0)
    if "LOG(Y)" in forms or is_censored.any():
        what = "LOG(Y) or CENS where the data alone do not say which form of Y a row has"
        draft.refuse(what, study.observed & np.isnan(kinds))
    is_logged = study.observed & (kinds == Kind.LOGNORMAL)
    is_normal = study.observed & ~is_censored & (kinds != Kind.LOGLIKELIHOOD)
    with np.errstate(all="ignore"):
        dv, limit = (
            np.where(is_logged, np.log(values), values) for values in (study.dv, study.limit)
        )
    scale = (
        float(number(np.exp(dv[is_logged & is_normal].mean())))
        if (is_logged & is_normal).any()
        else 1.0
    )

    dv, limit = (np.where(is_logged, scale * values, values) for values in (dv, limit))

    writer = _Writer(draft, bool(is_censored.any()))
    try:
        draft.code = {
            block: dataflow.edit(body, writer.statement) for block, body in draft.code.items()
        }
    except NotDifferentiableError as error:
        draft.refuse(f"censored rows, where a residual error stands in {error}(...)")
    if "LOG(Y)" in forms:
        why = " DV is GEOMEAN*LOG(ODV). With this factor, the OFV is that of the data's own scale."
        draft.prepend("ERROR", Comment(why), Assign(writer.scale, Number(scale)))
    if is_censored.any():
        own_rows, sides = rows.is_original & is_censored[rows.source], study.censored[rows.source]
        given = {
            "CENS": draft.add_column(
                "CENS", sides * own_rows, "1 below LOQ, -1 above it, 0 measured"
            ),
            "LOQ": draft.add_column(
                "LOQ", np.where(own_rows, dv[rows.source], 0), "the limit, on the scale of DV"
            ),
            "Z": draft.names.fresh("ZLOQ"),
            "IPRED": writer.prediction,
            "W2": writer.variance,
        }
        draft.append("ERROR", Comment(None), *lines(_CENSORED, **given))
        if (is_bounded := own_rows & np.isfinite(limit[rows.source])).any():
            given["BOUNDED"] = draft.add_column("BOUNDED", is_bounded, "1 where LIMIT applies")
            given["LIMIT"] = draft.add_column(
                "LIMIT",
                np.where(is_bounded, limit[rows.source], 0),
                "the far end, on the scale of DV",
            )
            draft.append("ERROR", *lines(_BOUNDED, FAR=draft.names.fresh("ZLIMIT"), **given))
    has_prediction = writer.prediction.key in dataflow.targets(draft.code["ERROR"])
    has_own = "IPRED" in dataflow.targets(draft.statements)
    return Observations(
        dv,
        is_normal,
        writer.has_likelihoods,
        writer.is_all_likelihood,
        writer.prediction if has_prediction and not has_own else None,
    )


class _Writer:
    """Rewrites each assignment. One that depends on a residual error also gets its value and its
    slopes at errors of 0; whichever of these nothing reads is dropped later."""

    def __init__(self, draft: Draft, is_censored: bool) -> None:
        model, names, assigned = draft.model, draft.names, dataflow.targets(draft.statements)
        self.draft, self.is_censored = draft, is_censored
        self.has_likelihoods = is_censored or not assigned.keys().isdisjoint(OBSERVATIONS[2:])
        self.is_all_likelihood = assigned.keys().isdisjoint(OBSERVATIONS[:2])
        self.scale, self.prediction, self.variance = map(names.fresh, ("GEOMEAN", "IPRED", "W2"))
        self.value, self.log_likelihood = names.fresh("YVALUE"), names.fresh("LOGLIK")
        self.errors = [name.upper() for name in model.errors]
        self.read = dataflow.reads(draft.statements)
        reading: dict[str, Expression] = {
            "Y": self.value,
            "LOGLIKELIHOOD": self.log_likelihood,
            "LIKELIHOOD": Call("EXP", (self.log_likelihood,)),
        }
        draft.code = dataflow.substituted(draft.code, reading)
        edges = dataflow.dependencies(draft.statements)
        edges[self.value.key] = edges.get("Y", set()) | edges.get("LOG(Y)", set())
        noisy = [
            key
            for key in edges
            if key in dataflow.downstream(self.errors, edges) and key not in OBSERVATIONS
        ]
        self.means = {key: names.copy_of(key, "_MEAN") for key in noisy}
        self.slopes: dict[str, dict[str, Expression]] = {
            error: {error: ONE} | {key: names.copy_of(key, f"_E{k}") for key in noisy}
            for k, error in enumerate(self.errors if is_censored else (), 1)
        }

    def statement(self, statement: Assign) -> list[Statement]:
        target, value = statement.target, statement.value
        if target in self.means:
            slopes = (
                Assign(by_key[target], self._mean(slope(value, by_key)))
                for by_key in self.slopes.values()
            )
            return [*slopes, Assign(self.means[target], self._mean(value)), statement]
        if target not in OBSERVATIONS:
            return [statement]
        if target in OBSERVATIONS[2:]:
            return self._likelihood(statement)
        if loss := self.draft.model.settings.loss:
            weight = formula("SQRT(X)", X=Name("@DV")) if loss == "WMSE" else ONE
            value = plus(value, times(weight, Name(LOSS_ERROR)))
        mean = self._mean(value)
        scale = self.scale if target == "LOG(Y)" else ONE
        code: list[Statement] = [Assign(self.prediction, times(scale, mean))]
        if self.is_censored:
            code.append(Assign(self.variance, times(scale, scale, self._variance(value))))
        terms, of_mean = operands(value, "+-"), operands(mean, "+-")
        if terms[: len(of_mean)] == of_mean:
            errors = ((sign, times(scale, term)) for sign, term in terms[len(of_mean) :])
            y = total([("+", self.prediction), *errors])
        elif scale == ONE:
            y = tree.transform(value, lambda node: self.prediction if node == mean else node)
        else:
            y = times(scale, value)
        code += [*self._flag(0), replace(statement, left=own("Y"), value=y)]
        if "Y" in self.read:
            code += self.statement(
                Assign(self.value, Call("EXP", (value,)) if target == "LOG(Y)" else value)
            )
        return code

    def _likelihood(self, statement: Assign) -> list[Statement]:
        value = statement.value
        logged = Call("PLOG", (value,)) if statement.target == "LIKELIHOOD" else value
        match logged:
            case Call("PLOG", (likelihood,)) if not self.is_all_likelihood:
                y, flag = likelihood, 1
            case _:
                y, flag = times(Number(-2.0), logged), 2
        code = [*self._flag(flag), replace(statement, left=own("Y"), value=y)]
        is_read = not self.read.isdisjoint(OBSERVATIONS[2:])
        return [*code, Assign(self.log_likelihood, logged)] if is_read else code

    def _flag(self, flag: int) -> list[Statement]:
        """With MDVRES, NONMEM still gives the subject's other rows their residuals."""
        is_needed = self.has_likelihoods and not self.is_all_likelihood
        return list(lines("F_FLAG = A\nMDVRES = B", A=flag, B=min(flag, 1))) if is_needed else []

    def _mean(self, value: Expression) -> Expression:
        return tree.transform(
            at_zero(value, self.errors), lambda node: self.means.get(node.word, node)
        )

    def _variance(self, value: Expression) -> Expression:
        slopes = {error: self._mean(slope(value, by_key)) for error, by_key in self.slopes.items()}
        terms = []
        for block in self.draft.model.sigmas:
            for i, j in block.entries():
                a, b = (slopes[block.names[k].upper()] for k in (i, j))
                entry = Name(variance_key(block.names[i], block.names[j]))
                square = a if a in (ONE, tree.ZERO) else formula("A**2", A=a)
                terms.append(times(square, entry) if i == j else times(Number(2.0), a, b, entry))
        return plus(*terms)
