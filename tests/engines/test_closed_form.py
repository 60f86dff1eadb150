"""Linear models against the matrix exponential."""

import numpy as np
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import linalg
from solving import Solved, dose, parsed, samples

import pkdsl
from pkdsl.engines.contract import TOLERANCE
from pkdsl.model.stages.program import MEAN, lower

SYSTEMS = {
    "oral": "12 20",
    "two compartments": "10 12 21",
    "oral, two compartments": "12 20 23 32",
    "three compartments": "10 12 21 13 31",
    "oral, three compartments": "12 20 23 32 24 42",
    "a cycle": "12 23 31 10",
    "a row of three": "12 21 23 32 30",
    "a chain that branches and meets": "12 13 24 34 40",
    "parent and metabolite, each with two": "12 21 13 34 43 30",
}
"""Each flow is its source and its target, and 0 is out of the system."""

TIMES = (0.01, 1.0, 6.0, 40.0)
AMOUNT, DURATION = 100.0, 3.0


def expm(matrix):
    """In a reflected basis: on a triangular matrix SciPy loses digits to nearly equal diagonals."""
    mirror = np.eye(len(matrix)) - 2 / len(matrix)
    return mirror @ linalg.expm(mirror @ matrix @ mirror) @ mirror


class Linear:
    """A bolus and an infusion into the first compartment. The first two rates have etas."""

    def __init__(self, name, tolerance=TOLERANCE):
        self.flows = SYSTEMS[name].split()
        self.size = int(max("".join(self.flows)))
        numbers = range(1, self.size + 1)
        terms = dict.fromkeys(range(self.size + 1), "0")
        for flow, eta in zip(self.flows, ["E1", "E2", *"0000"], strict=False):
            terms[int(flow[0])] += f" - K{flow}*EXP({eta})*a{flow[0]}"
            terms[int(flow[1])] += f" + K{flow}*EXP({eta})*a{flow[0]}"
        self.text = "\n".join(
            [
                "$COMPARTMENTS " + ", ".join(f"a{k}" for k in numbers),
                *(f"$THETA K{flow} = 1" for flow in self.flows),
                "$OMEGA E1 = 1\n$OMEGA E2 = 1\n$DES",
                *(f"DADT(a{k}) = {terms[k]}" for k in numbers),
                "$ERROR",
                *(f"IF (DVID == {k}) Y = a{k}" for k in numbers),
            ]
        )
        records = [dose(0), dose(0, DUR=DURATION)]
        records += [{"TIME": time, "DVID": k} for time in TIMES for k in numbers]
        self.solved = Solved(self.text, records, tolerance=tolerance)

    def jets(self, rates, order=0):
        return self.solved.jets(
            order, **{f"K{f}": k for f, k in zip(self.flows, rates, strict=True)}
        )

    def matrix(self, rates):
        """With a first state that holds the infusion's rate."""
        matrix = np.zeros((1 + self.size, 1 + self.size))
        for (source, target), rate in zip((map(int, f) for f in self.flows), rates, strict=True):
            matrix[source, source] -= rate
            matrix[target, source] += rate * (target > 0)
        return matrix

    def exact(self, rates, first=0.0, second=0.0, both=0.0):
        """The amounts, and their derivatives along two changes of the rates and along both.

        The exponential of a block triangular matrix holds the derivatives of that of its diagonal.
        """
        k, a, b, ab = (self.matrix(np.zeros(len(rates)) + r) for r in (rates, first, second, both))
        inflow, o = np.zeros((2, *k.shape))
        inflow[1, 0] = 1
        after = np.block([[k, o, o, o], [a, k, o, o], [b, o, k, o], [ab, b, a, k]])
        during = after + np.kron(np.eye(4), inflow)
        start = np.zeros(len(after))
        start[:2] = AMOUNT / DURATION, AMOUNT
        states = [
            expm(after * max(t - DURATION, 0)) @ expm(during * min(t, DURATION)) @ start
            for t in TIMES
        ]
        return np.reshape(states, (len(TIMES), 4, -1))[..., 1:].transpose(1, 0, 2).reshape(4, -1)


ROUND = st.sampled_from([0, 0.1, 0.2, 0.5, 1])
NEARLY = st.builds(
    lambda k, gap: k * (1 + 10.0**-gap), ROUND, st.sampled_from([2, 2.8, 3.2, 6, 12])
)
RATES = st.lists(ROUND | NEARLY | st.floats(-5, 2).map(lambda x: 10**x), min_size=6, max_size=6)


@pytest.mark.parametrize("name", SYSTEMS)
def test_amounts_and_derivatives_at_any_rates(name):
    system = Linear(name)
    assert lower(parsed(system.text), [MEAN]).linear.closed_form

    @settings(max_examples=40)
    @given(RATES)
    @example([0, 0, 0.1, 0.20031697863849224, 0.3, 0.7])
    def check(rates):
        rates = np.array(rates[: len(system.flows)], float)
        jets, units = system.jets(rates, 2), np.eye(len(rates))
        for k, unit in enumerate(units):
            along = rates[0] * units[0]
            value, by_eta, by_rate, by_both = system.exact(rates, along, unit, units[0] * (k == 0))
            scale = max(rates[k], 0.01)
            assert_allclose(jets[:, 0, 0], value, rtol=1e-8, atol=1e-9 * AMOUNT)
            assert_allclose(jets[:, 0, 1], by_eta, atol=1e-7 * AMOUNT)
            assert_allclose(jets[:, 0, 3 + k], by_rate, atol=1e-7 * AMOUNT / scale)
            assert_allclose(jets[:, 1, 3 + k], by_both, atol=1e-5 * AMOUNT / scale)

    check()


def test_a_negative_rate_is_growth():
    system = Linear("two compartments")
    for rates in ([-0.1, 0.3, 0.2], [-0.3, 0.1, 1e-9], [-0.5, 0.3, 0.2]):
        assert_allclose(system.jets(rates)[:, 0, 0], system.exact(rates)[0], rtol=1e-8, atol=1e-9)


def test_a_compartment_that_nothing_has_reached_is_exactly_empty():
    text = Linear("oral, two compartments").text
    records = [dose(0), *samples(0, DVID=2), dose(1, EVID=4, CMT=2), *samples(5, DVID=1)]
    assert Solved(text, records)(K12=0.7, K20=0.13, K23=0.4).tolist() == [0, 0]


def test_a_transit_chain_with_one_rate():
    text = """
        $COMPARTMENTS a, b, c
        $THETA K = 0.7
        $DES
          DADT(a) = -K*a
          DADT(b) = K*(a - b)
          DADT(c) = K*(b - c)
        $ERROR Y = c"""
    x = 0.7 * np.array(TIMES)
    assert_allclose(Solved(text, [dose(0), *samples(*TIMES)])(), 50 * x**2 * np.exp(-x), rtol=1e-6)


@pytest.mark.parametrize("rate", [0, 1e-9, 0.02, 3])
def test_production_towards_a_baseline(rate):
    text = "$COMPARTMENTS a\n$THETA K = 1\n$DES DADT(a) = 5 - K*a\n$ERROR Y = a"
    times = np.array([0, *TIMES])
    expected = -5 * np.expm1(-rate * times) / rate if rate else 5 * times
    assert_allclose(Solved(text, samples(*times))(K=rate), expected, rtol=1e-9)


@pytest.mark.parametrize("rate", [0, 1e-14, 1e-9, 0.1])
def test_an_area_under_a_curve_that_hardly_falls(rate):
    text = (
        "$COMPARTMENTS a, area\n$THETA K = 1\n$DES\nDADT(a) = -K*a\nDADT(area) = a\n$ERROR Y = area"
    )
    expected = -100 * np.expm1(-rate * 24) / rate if rate else 2400
    assert_allclose(Solved(text, [dose(0), *samples(24)])(K=rate), expected, rtol=1e-7)


def test_a_rate_that_is_not_a_number_is_a_failure():
    system = Linear("oral")
    with pytest.raises(pkdsl.ModelError, match="not a number"):
        system.jets([np.nan, 0.1])
