"""Which compartments hold drug, as opposed to an effect or a biomarker."""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

from sympy import Add, Expr, Mul, S, Symbol

from pkdsl.model.functions import symbol
from pkdsl.model.ir import Model, dose_symbol


class _Term(NamedTuple):
    is_loss: bool
    factors: frozenset[Expr]
    """All but the number."""
    is_bracketed: bool

    def gains(self, loss: "_Term") -> bool:
        """An amount alone, as that of `-0.3*A`, also stands in the brackets of any effect."""
        is_telling = len(loss.factors) > 1 or not (self.is_bracketed or loss.is_bracketed)
        return not self.is_loss and loss.factors <= self.factors and is_telling


def fed_by(model: Model, dosed: set[int]) -> set[int]:
    """The compartments that drug reaches from doses given to `dosed`.

    Drug passes on where one `DADT` adds a term that another subtracts.
    """
    dosed = dosed | {route.target for route in model.routes if route.source in dosed}
    definitions = {assignment.target: assignment.value for assignment in model.code}
    flows = [list(_terms(definitions.get(rate, rate), definitions)) for rate in model.rates]
    reached, waiting = set(dosed), list(dosed)
    while waiting:
        source = waiting.pop()
        name = model.compartments[source]
        drug = {symbol(name), dose_symbol(name)}
        losses = [t for t in flows[source] if t.is_loss and drug & model.reads(t.factors)]
        for target, terms in enumerate(flows):
            if target not in reached and any(t.gains(loss) for t in terms for loss in losses):
                reached.add(target)
                waiting.append(target)
    return reached


def _terms(expression: Expr, definitions: Mapping[Symbol, Expr]) -> Iterator[_Term]:
    """`-(K10 + K12)*A` gives itself, `-K10*A` and `-K12*A`.

    One bracket is opened at a time, since all of a product's at once can give millions of terms.
    """
    for term in Add.make_args(expression):
        coefficient, rest = term.as_coeff_Mul()
        is_loss, factors = bool(coefficient < 0), frozenset(Mul.make_args(rest))
        yield _Term(is_loss, factors, False)
        for factor in factors:
            if (bracket := definitions.get(factor, factor)).is_Add:
                for inner in _terms(bracket, {}):
                    opened = (factors - {factor}) | (inner.factors - {S.One})
                    yield _Term(is_loss != inner.is_loss, opened, True)
