"""Parameters that act only through an input of a network which differs by nothing but an eta.

The network can undo any change of such an input's centre, spread or direction, as in
`NN(C, ETA)` or `NN(C, TVKM*EXP(ETA))`. So the data say nothing about them.
"""

from dataclasses import replace

from sympy import Expr, S, Symbol

from pkdsl.model.functions import NetworkCall, symbol
from pkdsl.model.ir import Model


def absorbed_parameters(model: Model) -> frozenset[Symbol]:
    """Those thetas and etas. An eta that is correlated with another is left out."""
    thetas = {symbol(theta.name) for theta in model.thetas}
    etas = {symbol(block.names[0]) for block in model.omegas if len(block.names) == 1}

    def is_random(value: Expr) -> bool:
        others = model.reads([value]) - thetas
        return len(others) == 1 and others <= etas

    def without_random_inputs(value: Expr) -> Expr:
        if not isinstance(value, NetworkCall):
            return value
        return NetworkCall(*(S.Zero if is_random(x) else x for x in value.args))

    def used(of: Model) -> frozenset[Symbol]:
        return of.reads([of.observation, *of.rates, *of.initial, *of.dose_terms, *of.shares])

    code = tuple(replace(line, value=without_random_inputs(line.value)) for line in model.code)
    return used(model) - used(replace(model, code=code))
