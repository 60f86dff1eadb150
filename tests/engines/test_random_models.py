"""Random models with regrowth, a pulse and a window, against quadrature.

Cells `b` grow, and are killed by a drug and in a window that comes every day. A pulse, whose area
is a multiple of its width, adds to their growth. So `log(b)` is a sum of integrals, each known.
"""

from dataclasses import dataclass

import numpy as np
import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import special
from solving import Solved, dose, samples

from pkdsl.engines.contract import ENGINES, TOLERANCE

PULSES = {
    "EXP(-Z**2)": lambda z: np.sqrt(np.pi) / 2 * special.erf(z),
    "1/(1 + Z**2)": np.arctan,
    "(1 + Z**2)**(-1.5)": lambda z: z / np.hypot(1, z),
    "1/(1 + EXP(-Z)) - 1/(1 + EXP(2 - Z))": lambda z: np.logaddexp(0, z) - np.logaddexp(0, z - 2),
}
"""Each with its integral."""

WINDOWS = (
    "COS(6.283185307179586*(T - OPENS)/DAY) > COS(3.141592653589793*LASTS/DAY)",
    "(MOD(T, DAY) - OPENS)**2 < LASTS**2/4",
)

CELLS = (
    "DADT(b) = NET*b\nDADT(r) = -r/DAY",
    # Cells pass between two states, so their total grows by a loop.
    "DADT(b) = NET*b - (b - r)/DAY\nDADT(r) = NET*r + (b - r)/DAY",
)


@dataclass
class Case:
    pulse: str
    window: str
    cells: str
    days: int
    values: dict[str, float]

    @property
    def text(self):
        return f"""
            $COMPARTMENTS c, b, r
            $THETA {", ".join(f"{name} = 1" for name in self.values)}
            $PK A_0(b) = 1e6
            $DES
              Z = (T - CENTRE)/WIDTH
              ON = 0
              IF ({self.window}) ON = 1
              NET = (GROWTH - KILL*c)/DAY + ({self.pulse})/WIDTH - ON/LASTS
              DADT(c) = -10*c/DAY
              {self.cells}
            $ERROR Y = LOG(b + r)
        """

    def exact(self):
        v, integral = self.values, PULSES[self.pulse]
        z = (np.array([0, self.days * v["DAY"]]) - v["CENTRE"]) / v["WIDTH"]
        killed = v["KILL"] / 10 * -np.expm1(-10 * self.days)
        return np.log(1e6) + (v["GROWTH"] - 1) * self.days - killed + np.diff(integral(z))[0]


@st.composite
def cases(draw, most_days):
    day, days = 10 ** draw(st.floats(-2, 5)), draw(st.integers(1, most_days))
    logs_killed = draw(st.floats(20, 300))
    values = {
        "DAY": day,
        "KILL": 10 * logs_killed,
        "GROWTH": logs_killed / days,
        "CENTRE": draw(st.floats(0.05, 0.95)) * days * day,
        "WIDTH": 10 ** draw(st.floats(-5, -1)) * day,
        "OPENS": draw(st.floats(0.1, 0.9)) * day,
        "LASTS": 10 ** draw(st.floats(-4, -1)) * day,
    }
    forms = (draw(st.sampled_from(list(choices))) for choices in (PULSES, WINDOWS, CELLS))
    return Case(*forms, days, values)


@pytest.mark.parametrize("engine", ENGINES)
def test_random_models_agree_with_their_exact_solution(engine):
    examples, most_days = {"native": (60, 60), "scipy": (5, 2), "torch": (3, 1)}[engine]

    @settings(
        max_examples=examples,
        derandomize=True,
        deadline=None,
        database=None,
        phases=[Phase.generate],
    )
    @given(cases(most_days))
    def agrees(case):
        records = [dose(0, 1), *samples(case.days * case.values["DAY"])]
        found = Solved(case.text, records, engine, TOLERANCE)(**case.values)
        assert_allclose(found, case.exact(), atol=2e-3)

    agrees()
