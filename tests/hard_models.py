"""Models that between them use every feature that the engines must agree on."""

from dataclasses import replace

import numpy as np
from solving import dose, parsed, samples

from pkdsl.language.edits.estimates import rewrite
from pkdsl.model.ir import Weights

TIMES = (0.9, 2.3, 5.7, 9.1, 14.9)


def trained(text, high=400.0, scale=1.0):
    """The model's text with seeded weights, as if its networks' inputs had run from 0 to `high`."""
    model, random, networks = parsed(text), np.random.default_rng(1), []
    for network in model.networks:
        count, hidden = len(network.inputs), network.hidden
        values = random.uniform(0.3, 1, network.size)
        values[count * hidden : (count + 1) * hidden] -= 0.6
        ranges = ((0.0, high),) * count
        weights = Weights((0.0,) * count, (scale,) * count, 0.5, ranges, tuple(values.tolist()))
        networks.append(replace(network, weights=weights))
    return rewrite(replace(model, networks=tuple(networks))).text


def _model(des, dosing="", pk="", error="Y = a + 2*b"):
    return f"""
$COMPARTMENTS a, b
$THETA
  TVK = 0.2
  TVD = 3.3
  TVLAG = 0.4
  TVLEVEL = 37
$OMEGA
  E1 = 0.1
  E2 = 0.1
$DOSE a {dosing} LAG = TVLAG*EXP(E2)
$PK
  K = TVK*EXP(E1)
  D = TVD*EXP(E1 + E2)
  LEVEL = TVLEVEL*EXP(E2)
  {pk}
$DES
  {des}
$ERROR
  {error}
"""


def _gated(code, **others):
    return _model(f"G = 1\n{code}\nDADT(a) = -K*G*a\nDADT(b) = K*G*a - 0.1*b", **others)


def _per_dose(term):
    des = f"ON = 0\nIF (TAD < D) ON = 1\nDADT(a) = {term} - a\nDADT(b) = a - K*b"
    return _model(des, dosing="NOBOLUS")


def _history(*doses):
    return sorted([*doses, *samples(*TIMES)], key=lambda record: record["TIME"])


TWICE = _history(dose(0, ADDL=1, II=12))
STEADY = _history(dose(0, SS=1, II=12))

_BINDING = """
  BINDING = 0.01*a*b - 0.4*c/D
  DADT(a) = -K*a - BINDING
  DADT(b) = -BINDING/D
  DADT(c) = BINDING"""

CASES = {
    "a timer": (_gated("IF (TAD < D) G = 3"), TWICE),
    "a level crossed both ways": (_gated("IF (b > LEVEL) G = 2"), TWICE),
    "a level that reads a switch": (_gated("IF (T > D) G = 2\nIF (a*G < LEVEL) G = 0.4"), TWICE),
    "MOD of time": (_gated("IF (MOD(T, 2*D) < D/2) G = 3"), TWICE),
    "a kink": (_gated("G = MIN(a, LEVEL)/40 + MAX(b, 0)/100"), TWICE),
    "a guarded logarithm": (
        _gated("IF (b > LEVEL/9) G = LOG(b)/2", error="Y = 0\nIF (b > 0) Y = K*LOG(b)"),
        _history(dose(1.5)),
    ),
    "a power at zero": (_gated("G = 1 + (b/LEVEL)**(D/2)", error="Y = b**K"), _history(dose(1.5))),
    "special functions": (
        _gated("G = PHI(K*T - 1) + EXPIT(-TAD/D) + COS(T)/9", pk="A_0(b) = GAMLN(D) + PHI(1)"),
        TWICE,
    ),
    "a modelled duration": (_gated("", dosing="DURATION = D F = EXPIT(E1)"), STEADY),
    "a modelled rate": (_gated("G = 2 - a/(LEVEL + a)", dosing="RATE = LEVEL"), STEADY),
    "a constant infusion": (_gated(""), _history(dose(0, 0, SS=1, RATE=9))),
    "a total conserved in other units": (
        _model(_BINDING, pk="A_0(b) = LEVEL").replace("a, b", "a, b, c"),
        _history(dose(0, SS=1, II=16)),
    ),
    "transit": (_per_dose("DOSE(a)*(3*TAD/D)**D*EXP(-3*TAD/D - GAMLN(D + 1))"), STEADY),
    "a term with its own timer": (_per_dose("DOSE(a)*ON/D"), _history(dose(0, ADDL=4, II=2))),
    "networks of amounts": (
        trained(
            _model(
                "FLOW = 40*NN(a/50, E1, hidden=3, act=tanh)\nDADT(a) = -FLOW\n"
                "DADT(b) = FLOW - 9*NN(NN(b/50, hidden=2), hidden=2)",
                error="Y = b*NN(D/3, hidden=2, bias, act=relu)",
            )
        ),
        TWICE,
    ),
    "a network of time": (trained(_per_dose("DOSE(a)*NN(t, neg, hidden=3)")), STEADY),
}
"""A model's text and one subject's records."""
