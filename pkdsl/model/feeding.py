"""Which compartments hold drug, as opposed to an effect or a biomarker."""

from collections.abc import Iterator

from sympy import Add, Expr, Mul

from pkdsl.model.functions import symbol
from pkdsl.model.ir import Model, dose_symbol


def fed_by(model: Model, dosed: set[int]) -> set[int]:
    """The compartments that drug reaches from doses given to `dosed`.

    Drug passes on where one `DADT` adds a term that another subtracts.
    """
    dosed = dosed | {route.target for route in model.routes if route.source in dosed}
    definitions = {assignment.target: assignment.value for assignment in model.code}

    def terms(expression: Expr) -> Iterator[tuple[bool, frozenset[Expr]]]:
        for term in Add.make_args(definitions.get(expression, expression)):
            coefficient, rest = term.as_coeff_Mul()
            yield bool(coefficient < 0), frozenset(Mul.make_args(rest))

    flows = [list(terms(rate)) for rate in model.rates]
    reached, waiting = set(dosed), list(dosed)
    while waiting:
        source = waiting.pop()
        name = model.compartments[source]
        drug = {symbol(name), dose_symbol(name)}
        losses = [f for negative, f in flows[source] if negative and drug & model.reads(f)]
        for target, gains in enumerate(flows):
            fed = any(not negative and loss <= f for negative, f in gains for loss in losses)
            if fed and target not in reached:
                reached.add(target)
                waiting.append(target)
    return reached
