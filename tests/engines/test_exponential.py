"""Linear systems that have no closed form, against the solver and two matrix exponentials."""

import mpmath
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import linalg, stats
from solving import Solved, assert_near, dose, parsed, samples

import pkdsl
from pkdsl.engines.native.products import products_of
from pkdsl.model.stages.program import MEAN, lower

RATES = 4
PLAIN = {"W": 0, "NONE": 0}


class System:
    """Flows `(source, target, rate)` between compartments from 1, where 0 is outside. The rates
    are thetas, which several flows share. A DADT that reads `T` is left to the solver."""

    def __init__(self, size, flows, production=0):
        self.size, self.flows, self.production = size, flows, production

    def text(self, by_solver=False, extra=""):
        numbers = range(1, self.size + 1)
        terms = dict.fromkeys(range(self.size + 1), "0")
        terms[1] = f"{self.production}*Q0" + " + NONE*T" * by_solver
        for source, target, rate in self.flows:
            terms[source] += f" - Q{rate}*a{source}"
            terms[target] += f" + Q{rate}*a{source}"
        return "\n".join(
            [
                "$INPUT W LOCF, NONE\n$COMPARTMENTS " + ", ".join(f"a{k}" for k in numbers),
                *(f"$THETA K{k} = {0.9 - 0.2 * k:.1f}" for k in range(RATES)),
                f"$OMEGA E0 = 1\n$OMEGA E1 = 1\n{extra}\n$PK",
                "Q0 = K0*EXP(E0)\nQ1 = K1*EXP(E1 + W)\nQ2 = K2\nQ3 = K3\n$DES",
                *(f"DADT(a{k}) = {terms[k]}" for k in numbers),
                "$ERROR",
                *(f"IF (DVID == {k}) Y = a{k}" for k in numbers),
            ]
        )

    def readings(self, *times, **others):
        return [{"TIME": t, "DVID": k + 1, **others} for t in times for k in range(self.size)]

    def matrix(self, rates):
        matrix = np.zeros((1 + self.size, 1 + self.size))
        for source, target, rate in self.flows:
            matrix[source, source] -= rates[rate]
            matrix[target, source] += rates[rate]
        return matrix[1:, 1:]


def chain(length, peripheral=False):
    flows = [(k, k + 1, 0) for k in range(1, length + 1)] + [(length + 1, 0, 1)]
    flows += [(length + 1, length + 2, 2), (length + 2, length + 1, 3)] * peripheral
    return System(length + 1 + peripheral, flows)


def random_system(seed):
    """Drug reaches each compartment and can leave it, and any other flow may exist."""
    random = np.random.default_rng(seed)
    size = int(random.integers(4, 9))
    pairs = [(random.integers(1, k), k) for k in range(2, size + 1)]
    pairs += [(k, random.integers(k)) for k in range(1, size + 1)]
    pairs += [random.choice(size + 1, 2, replace=False) for _ in range(seed % 4)]
    flows = [(int(a), int(b), int(random.integers(RATES))) for a, b in pairs if a]
    return System(size, flows, production=seed % 2)


SYSTEMS = {
    "twelve transits": chain(12),
    "four transits and a peripheral": chain(4, True),
    "a ring of five": System(5, [(k, k % 5 + 1, 0) for k in range(1, 6)] + [(3, 0, 1)]),
    **{f"random {seed}": random_system(seed) for seed in range(5)},
}

ROUND = st.sampled_from([0.1, 0.5, 2])
NEARLY = st.builds(lambda k, gap: k * (1 + 10.0**-gap), ROUND, st.sampled_from([2, 4, 8, 14]))
ANY_RATE = ROUND | NEARLY | st.floats(-1.5, 1.3).map(lambda x: 10**x)


def named(rates):
    return {f"K{k}": rate for k, rate in enumerate(rates)}


@pytest.mark.parametrize("name", SYSTEMS)
def test_any_dosing_agrees_with_the_solver(name):
    system, lag = SYSTEMS[name], "$DOSE a2 LAG = 0.4*EXP(E1)"
    records = [dose(0, SS=1, II=12, DUR=1.3, **PLAIN), *system.readings(0.07, 3, 11.3)]
    records += [dose(12, CMT=2, ADDL=2, II=5, W=0.4), *system.readings(12.9, 21.5, W=0.4)]
    records += [dose(30, SS=2, II=8, CMT=2, W=-0.3), *system.readings(31, 55, W=-0.3)]
    exact, solved = (Solved(system.text(by, lag), records) for by in (False, True))
    assert lower(parsed(system.text(False, lag)), [MEAN]).linear
    assert not lower(parsed(system.text(True, lag)), [MEAN]).linear

    @settings(max_examples=6)
    @given(st.lists(ANY_RATE, min_size=RATES, max_size=RATES))
    def check(rates):
        found, expected = (s.jets(2, **named(rates)) for s in (exact, solved))
        for a, b in np.ndindex(found.shape[1:]):
            floor = 1e-7 * np.abs(expected[:, :, b]).max()
            assert_allclose(found[:, a, b], expected[:, a, b], rtol=1e-5, atol=floor + 1e-9)
        assert_allclose(exact(**named(rates)), found[:, 0, 0], rtol=1e-11)

    check()


@pytest.mark.parametrize("name", SYSTEMS)
def test_a_bolus_and_its_derivatives_agree_with_scipy(name):
    system = System(SYSTEMS[name].size, SYSTEMS[name].flows)
    times, size = (0.013, 1.0, 7.7, 60.0), system.size
    solved = Solved(system.text(), [dose(0, **PLAIN), *system.readings(*times)])
    # On a triangular matrix, SciPy loses digits to nearly equal diagonals.
    mirror = np.eye(4 * size) - 2 / (4 * size)

    @settings(max_examples=10)
    @given(st.lists(ANY_RATE | st.just(0), min_size=RATES, max_size=RATES), st.integers(0, 3))
    def check(rates, by):
        units, o = np.eye(RATES), np.zeros((size, size))
        changes = rates, rates[0] * units[0], units[by], units[0] * (by == 0)
        k, a, b, ab = map(system.matrix, changes)
        whole = (
            mirror @ np.block([[k, o, o, o], [a, k, o, o], [b, o, k, o], [ab, b, a, k]]) @ mirror
        )
        expected = np.array([100 * (mirror @ linalg.expm(whole * t) @ mirror)[:, 0] for t in times])
        jets = solved.jets(2, **named(rates))
        for part, (row, column) in enumerate([(0, 0), (0, 1), (0, 3 + by), (1, 3 + by)]):
            wanted = expected[:, part * size : (part + 1) * size].ravel()
            assert_allclose(jets[:, row, column], wanted, rtol=1e-7, atol=1e-6 if part else 1e-8)

    check()


@pytest.mark.parametrize("rate", [1e-3, 0.7, 40.0])
def test_each_compartment_of_a_chain_has_all_its_digits_however_little_it_holds(rate):
    system, times = chain(12), np.array([1e-6, 0.01, 1.0, 15.1])
    jets = Solved(system.text(), [dose(0, **PLAIN), *system.readings(*times)]).jets(
        2, K0=rate, K1=rate
    )
    passed, mean = np.arange(13), rate * times[:, None]
    expected = 100 * stats.poisson.pmf(passed, mean)
    assert_allclose(jets[:, 0, 0], expected.ravel(), rtol=1e-11)
    assert_allclose(jets[:, 0, 1] + jets[:, 0, 2], (expected * (passed - mean)).ravel(), rtol=1e-9)


@pytest.mark.parametrize("fast", [1e3, 1e8, 1e14])
def test_a_fast_chain_costs_the_slow_compartments_no_digits(fast):
    system, rates = chain(4, True), [fast, 0.03, 0.2, 0.011]
    records = [dose(0, **PLAIN), *system.readings(0.3, 1000.1)]
    found = Solved(system.text(), records)(**named(rates))
    with mpmath.workdps(50):
        matrix = mpmath.matrix(system.matrix(rates))
        expected = [100 * float(x) for t in (0.3, 1000.1) for x in mpmath.expm(matrix * t)[:, 0]]
    assert_allclose(found, expected, rtol=1e-11, atol=1e-300)


def test_a_negative_feedback_oscillates_for_many_periods():
    text = """
        $COMPARTMENTS x, v
        $THETA W = 3
        $DES
          DADT(x) = v
          DADT(v) = -W**2*x
        $ERROR Y = x"""
    for times in ([0.1, 2.0], [0.5, 77.7, 1000.0]):
        jets, times = Solved(text, [dose(0), *samples(*times)]).jets(1), np.array(times)
        assert_allclose(jets[:, 0, 0], 100 * np.cos(3 * times), atol=1e-9)
        assert_allclose(jets[:, 0, 1], -100 * times * np.sin(3 * times), rtol=1e-9)


def test_a_steady_state_is_the_sum_of_all_earlier_doses():
    system, times = chain(12), np.array([0.0, 0.6, 5.0])
    records = [dose(0, SS=1, II=6, **PLAIN), *samples(*times, DVID=13)]
    ages = times[:, None] + 6 * np.arange(200)
    expected = 100 * stats.poisson.pmf(12, 1.7 * ages).sum(axis=1)
    assert_allclose(Solved(system.text(), records)(K0=1.7, K1=1.7), expected, rtol=1e-12)


def test_a_compartment_of_a_chain_can_be_switched_off_and_on():
    system = chain(4, True)
    records = [dose(0, **PLAIN), {"TIME": 2, "EVID": 2, "CMT": -3}, *system.readings(3, 9)]
    records += [dose(9.5, DUR=4), {"TIME": 10, "EVID": 2, "CMT": 3}, *system.readings(12, 30)]
    exact, solved = (Solved(system.text(by), records).jets(2) for by in (False, True))
    assert exact[2, 0, 0] == 0 < exact[14, 0, 0]
    assert_near(exact, solved, 1e-8)


@pytest.mark.parametrize("rate", [np.nan, np.inf, 1e300, -50])
def test_a_rate_that_gives_no_number_is_a_failure(rate):
    solved = Solved(chain(12).text(), [dose(0, **PLAIN), *samples(100, DVID=13)])
    with pytest.raises(pkdsl.ModelError, match="not a number"):
        solved(K0=rate)


def test_the_exponential_of_a_chain_has_one_entry_for_each_distance():
    matrix = [(0, 0, 0), *(e for k in range(1, 9) for e in [(k, k - 1, 1), (k, k, 0)])]
    assert products_of(9, tuple(matrix), True).fields["entries"] == 9
    assert products_of(9, tuple(matrix), False).fields["entries"] == 45
