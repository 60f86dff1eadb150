"""`Y`, `LOG(Y)` and the likelihoods: one value, with a flag for each kind that it may be."""

import sympy
from sympy import Expr, S

from pkdsl.language.lowering.code import arithmetic
from pkdsl.language.lowering.code.flow import Flow
from pkdsl.model.functions import Select
from pkdsl.model.ir import Kind
from pkdsl.model.symbols import PART, applied, unnamed

KINDS = {
    "Y": Kind.NORMAL,
    "LOG(Y)": Kind.LOGNORMAL,
    "LIKELIHOOD": Kind.LOGLIKELIHOOD,
    "LOGLIKELIHOOD": Kind.LOGLIKELIHOOD,
}
_STEMS = {
    Kind.NORMAL: "Y",
    Kind.LOGNORMAL: applied("LOG", "Y"),
    Kind.LOGLIKELIHOOD: "LOGLIKELIHOOD",
}
_OUTCOME = unnamed("outcome")


def _flag_stem(kind: Kind) -> str:
    return unnamed(f"is_{kind.name.lower()}")


class Observation:
    def __init__(self, flow: Flow) -> None:
        self.flow = flow
        self._set(S.NaN, Kind.NONE)

    @property
    def value(self) -> Expr:
        return self.flow.values["Y"]

    @property
    def kind(self) -> Expr:
        """A `Select` among the kinds that some path gives, or the one that all of them give."""
        last, *others = [kind for kind in Kind if self._flag(kind) != 0]
        result = sympy.Integer(last)
        for kind in others:
            result = Select(self._flag(kind), sympy.Integer(kind), result)
        return result

    @property
    def outcome(self) -> Expr:
        return self.flow.values[_OUTCOME]

    def distribute(self, log_likelihood: Expr, outcome: int) -> None:
        self._set(log_likelihood, Kind.LOGLIKELIHOOD, outcome)

    def assign(self, target: str, value: Expr) -> None:
        if target == "LIKELIHOOD":
            impossible = value.is_Number and value <= 0
            value = arithmetic.apply("LOG", [self.flow.emit(PART, value) if impossible else value])
        self._set(self.flow.emit(_STEMS[KINDS[target]], value), KINDS[target])

    def read(self, name: str) -> Expr | None:
        """None if no path has assigned it."""
        if name == "Y":
            if self._flag(Kind.NORMAL) == 0 and self._flag(Kind.LOGNORMAL) == 0:
                return None
            value = Select(self._flag(Kind.LOGNORMAL), sympy.exp(self.value), self.value)
            return self.flow.emit(PART, value) if value.func is Select else value
        if self._flag(Kind.LOGLIKELIHOOD) == 0:
            return None
        return sympy.exp(self.value) if name == "LIKELIHOOD" else self.value

    def _flag(self, kind: Kind) -> Expr:
        return self.flow.values[_flag_stem(kind)]

    def _set(self, value: Expr, kind: Kind, outcome: int = -1) -> None:
        self.flow.values["Y"] = value
        self.flow.values[_OUTCOME] = sympy.Integer(outcome)
        for other in Kind:
            self.flow.values[_flag_stem(other)] = S.One if other is kind else S.Zero
