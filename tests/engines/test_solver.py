"""The solvers at the default tolerance, against exact solutions: the native one above all."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import special, stats
from scipy.integrate import quad, solve_ivp
from solving import Solved, dose, samples

import pkdsl
from pkdsl.engines.contract import ENGINES, TOLERANCE
from pkdsl.engines.native.runtime.integration import steppers


def solved(text, records, engine="native"):
    return Solved(text, records, engine, TOLERANCE)


def trees(order):
    """The rooted trees with so many nodes, each a sorted tuple of its subtrees."""
    if order == 1:
        return {()}
    pairs = ((a, b) for k in range(1, order) for a in trees(k) for b in trees(order - k))
    return {tuple(sorted((*trunk, branch))) for trunk, branch in pairs}


def order_of(matrix, weights):
    """The highest order whose conditions all hold (Butcher, 1963)."""

    def elementary(tree):
        """The stages' weights, the number of nodes, and the density."""
        stages, nodes, density = np.ones(len(matrix)), 1, 1
        for below, count, share in map(elementary, tree):
            stages, nodes, density = stages * (matrix @ below), nodes + count, density * share
        return stages, nodes, density * nodes

    order = 0
    while all(abs(weights @ s - 1 / d) < 1e-13 for s, _, d in map(elementary, trees(order + 1))):
        order += 1
    return order


class TestTables:
    def test_the_explicit_pair_has_orders_5_and_4(self):
        matrix = np.array([[*row, *[0] * (7 - len(row))] for row in ((), *steppers.EXPLICIT)])
        assert order_of(matrix, matrix[-1]) == 5
        assert order_of(matrix, matrix[-1] - steppers.EXPLICIT_ERROR) == 4
        assert_allclose(matrix.sum(axis=1)[1:], steppers.EXPLICIT_TIMES, atol=1e-14)

    def test_the_implicit_pair_has_orders_4_and_3_and_damps_fast_modes(self):
        matrix = np.diag([0, *[steppers.DIAGONAL] * 5])
        matrix[1:, :5] += steppers.IMPLICIT
        assert order_of(matrix, matrix[-1]) == 4
        assert order_of(matrix, matrix[-1] - steppers.IMPLICIT_ERROR) == 3
        assert abs(np.linalg.solve(np.eye(6) + 1e8 * matrix, np.ones(6))[-1]) < 1e-6


SATURABLE = """
$COMPARTMENTS a
$THETA
  VMAX = 10
  KM = 20
$DES DADT(a) = -VMAX*a/(KM + a)
$ERROR Y = a
"""


class TestAccuracy:
    @pytest.mark.parametrize("mass", [1e-9, 1, 1e9])
    @pytest.mark.parametrize("hour", [1 / 8760, 1, 3600])
    def test_it_is_the_same_in_any_units(self, mass, hour):
        """Down to a millionth of the dose, by Lambert's W."""
        times = np.array([0.1, 3, 9, 16, 38])
        exact = 20 * special.lambertw(5 * np.exp(5 - times / 2)).real
        model = solved(SATURABLE, [dose(0, 100 * mass), *samples(*times * hour)])
        jets = model.jets(1, VMAX=10 * mass / hour, KM=20 * mass)[:, 0]
        assert_allclose(jets[:, 0] / mass, exact, rtol=1e-5)
        assert_allclose(jets[:, 1] / hour, -times * exact / (20 + exact), rtol=1e-4)

    @pytest.mark.parametrize(
        ("mass", "engine"), [(1, "native"), (1e12, "native"), *((1e-12, name) for name in ENGINES)]
    )
    def test_a_response_in_other_units_than_the_dose(self, mass, engine):
        text = """
            $COMPARTMENTS a, response
            $THETA BASE = 1
            $PK A_0(response) = BASE
            $DES
              DADT(a) = -0.01*a
              DADT(response) = 2*BASE*100/(100 + a/1E4) - 2*response
            $ERROR Y = response/BASE"""
        times = (0.5, 3, 50, 400)

        def rate(t, y):
            return 2 / (1 + 10 * np.exp(-0.01 * t)) - 2 * y

        exact = solve_ivp(rate, (0, 400), [1], t_eval=times, rtol=1e-10, atol=1e-12).y[0]
        found = solved(text, [dose(0, 1e7), *samples(*times)], engine)(BASE=mass)
        assert_allclose(found, exact, rtol=1e-5)

    def test_late_in_a_study_that_is_timed_in_seconds_since_1970(self):
        times = np.array([60.0, 3600, 36000])
        early, late = (
            solved(SATURABLE, [dose(start, DUR=30), *samples(*start + times)])(VMAX=10 / 3600)
            for start in (0, 1.7e9)
        )
        assert_allclose(late, early, rtol=1e-6)

    def test_robertsons_stiff_problem(self):
        """The values at 40 are those of Hairer and Wanner's test set."""
        text = """
            $COMPARTMENTS a, b, c
            $THETA K = 0.04
            $DES
              DADT(a) = -K*a + 1E4*b*c
              DADT(b) = K*a - 1E4*b*c - 3E7*b**2
              DADT(c) = 3E7*b**2
            $ERROR
              Y = a
              IF (DVID == 2) Y = b"""
        found = solved(text, [dose(0, 1), *samples(40), *samples(40, DVID=2)])()
        assert_allclose(found, [0.7158270687, 9.185534765e-6], rtol=1e-5)

    @pytest.mark.parametrize("mean", [1e-2, 1e-3, 3e-4, 1e-5])
    def test_stiffness_that_only_the_derivatives_show(self, mean):
        """Once the transit compartments are empty, their amounts tell nothing of their rates."""
        text = """
            $COMPARTMENTS a, b, c, gut, central
            $THETA MTT = 1, KA = 3, K = 0.5
            $DES
              KTR = 3/MTT
              DADT(a) = -KTR*a
              DADT(b) = KTR*(a - b)
              DADT(c) = KTR*(b - c)
              DADT(gut) = KTR*c - KA*gut
              DADT(central) = KA*gut - K*central/(1 + 1e-12*central)
            $ERROR Y = central"""
        times = np.array([1, 4, 12, 36])
        model = solved(text, [dose(0), *samples(*times)])
        value, by_mean = model.jets(1, MTT=mean)[:, 0, :2].T
        k, ka = (np.exp(-r * times) / (1 - r * (mean + 1e-20j) / 3) ** 3 for r in (0.5, 3))
        exact = 100 * 3 / 2.5 * (k - ka)
        assert_allclose(value, exact.real, rtol=1e-4)
        assert_allclose(by_mean, exact.imag * 1e20, rtol=1e-3)
        assert model.engine.job.steps_taken[0] < 1000

    @pytest.mark.parametrize("km", [1e-2, 1e-5, 1e-8])
    @pytest.mark.parametrize("engine", ["native", "scipy"])
    def test_elimination_that_is_saturated_until_the_drug_is_gone(self, km, engine):
        """A step past zero would meet the pole at -KM, and beyond it lose drug for ever."""
        records = [dose(0), *samples(5, 24), dose(24), *samples(29)]
        found = solved(SATURABLE, records, engine)(KM=km)
        assert_allclose(found, [50, 0, 50], atol=km + 1e-4)

    def test_torch_refuses_that_as_stiff(self):
        with pytest.raises(pkdsl.ModelError, match="stiff"):
            solved(SATURABLE, [dose(0), *samples(5, 24)], "torch")(KM=1e-8)

    def test_a_root_of_an_amount_that_runs_out(self):
        text = "$COMPARTMENTS a\n$THETA K = 2\n$DES DADT(a) = -K*SQRT(a)\n$ERROR Y = a"
        jets = solved(text, [dose(0), *samples(4, 20)]).jets(1)[:, 0]
        assert_allclose(jets, [[36, -24], [0, 0]], atol=1e-3)


WINDOW = """
$COMPARTMENTS clock
$THETA ONE = 1
$DES
  ON = 0
  IF ({}) ON = ONE
  DADT(clock) = ON
$ERROR Y = clock
"""


class TestBriefEvents:
    """A long step must not pass over something short."""

    @pytest.mark.parametrize(("count", "mean"), [(3, 2), (20, 0.5), (100, 1), (300, 6)])
    @pytest.mark.parametrize("interval", [24, 168])
    @pytest.mark.parametrize("engine", ENGINES)
    def test_a_sharp_transit_input_after_each_dose(self, count, mean, interval, engine):
        text = """
            $COMPARTMENTS a
            $THETA
              N = 1
              KTR = 1
            $DOSE a NOBOLUS
            $DES DADT(a) = DOSE(a)*KTR*EXP(N*LOG(KTR*TAD + 1E-30) - KTR*TAD - GAMLN(N + 1)) - 0.01*a
            $ERROR Y = a"""
        rate, times = (count + 1) / mean, interval * np.arange(1, 4)
        records = [dose(0, ADDL=2, II=interval), *samples(*times)]
        found = solved(text, records, engine)(N=count, KTR=rate)
        each = 100 * np.exp(-0.01 * times) * (1 - 0.01 / rate) ** -(count + 1)
        assert_allclose(found, np.cumsum(each), rtol=1e-5)

    @pytest.mark.parametrize(
        ("condition", "hours"),
        [
            ("T > 50 AND T < 51", 1),
            ("ABS(T - 50) < 0.5", 1),
            ("MOD(T, 24) < 1", 10),
            ("MOD(T, 24) > 8 AND MOD(T, 24) < 9", 10),
            ("FLOOR(T/24) == 3", 24),
            ("SIN(T*6.283185307179586/24) > 0.5", 80),
            ("COS(T*6.283185307179586/24) > 0.5", 80),
            ("(T - 50)**2 < 4", 4),
        ],
    )
    def test_time_spent_in_a_window(self, condition, hours):
        assert_allclose(solved(WINDOW.format(condition), samples(0, 240))(), [0, hours], rtol=1e-6)

    @pytest.mark.parametrize("engine", ["scipy", "torch"])
    def test_a_window_that_is_shorter_than_the_other_solvers_steps(self, engine):
        found = solved(WINDOW.format("(T - 50)**2 < 1"), samples(0, 240), engine)()
        assert_allclose(found, [0, 2], rtol=1e-6)

    def test_a_surge_that_was_sampled_long_after_the_start(self):
        text = """
            $COMPARTMENTS a
            $THETA SD = 0.5
            $PK A_0(a) = 1
            $DES DADT(a) = EXP(-((T - 50)/SD)**2/2)
            $ERROR Y = a"""
        times = np.array([0, 49, 50, 51, 100])
        exact = 1 + 0.5 * np.sqrt(2 * np.pi) * stats.norm.cdf(times, 50, 0.5)
        assert_allclose(solved(text, samples(*times))(), exact, rtol=1e-5)

    @pytest.mark.parametrize("share", [0.5, 0.95, 0.999])
    def test_time_above_a_threshold(self, share):
        text = """
            $COMPARTMENTS depot, central, clock
            $THETA MIC = 1
            $DES
              ABOVE = 0
              IF (central > MIC) ABOVE = 1
              DADT(depot) = -depot
              DADT(central) = depot - central
              DADT(clock) = ABOVE
            $ERROR Y = clock"""
        first, last = (-special.lambertw(-share / np.e, branch).real for branch in (0, -1))
        found = solved(text, [dose(0), *samples(24)])(MIC=100 * share / np.e)
        assert_allclose(found, last - first, rtol=1e-3)

    def test_a_daily_surge_at_a_baseline(self):
        text = """
            $COMPARTMENTS a
            $THETA WIDTH = 1
            $PK A_0(a) = 10
            $DES DADT(a) = 0.1 + EXP(-((MOD(T, 24) - 8)/WIDTH)**2/2) - 0.01*a
            $ERROR Y = a"""
        one = quad(lambda t: stats.norm.pdf(t, 8) * np.exp(0.01 * (t - 24)), 0, 24)[0]
        exact = 10 + np.sqrt(2 * np.pi) * one * np.exp(-0.24 * np.arange(5)).sum()
        assert_allclose(solved(text, samples(0, 120))()[1], exact, rtol=1e-5)


@pytest.mark.parametrize(
    ("rate", "cause"),
    [
        ("K*a**2", "without bound|infinite"),
        ("LOG(50 - a)", "not a number"),
        ("-40*K*(1 + 2*FLOOR(a/1000))", "back and forth"),
    ],
)
def test_what_cannot_be_solved_is_named(rate, cause):
    text = f"$COMPARTMENTS a\n$THETA K = 1\n$DES DADT(a) = {rate}\n$ERROR Y = a"
    with pytest.raises(pkdsl.ModelError, match=cause):
        solved(text, [dose(0), *samples(5)])()


@pytest.mark.parametrize("engine", ENGINES)
@pytest.mark.parametrize(
    "entry", ["$DOSE a NOBOLUS\n$DES DADT(a) = DOSE(a)*", "$DES DADT(a) = 100*"]
)
def test_a_dose_that_rounding_puts_just_after_its_trough_has_no_negative_age(entry, engine):
    """The second dose is at 0.1 + 0.2, which is above 0.3. A power of its age would be NaN."""
    text = f"$COMPARTMENTS a\n$THETA N = 2.5\n{entry}TAD**N\n$ERROR Y = a"
    found = solved(text, [dose(0.1, ADDL=1, II=0.2), *samples(0.3, 0.5)], engine)()
    gain = 0.4**3.5 if "NOBOLUS" in entry else 0.2**3.5
    assert found[1] - found[0] == pytest.approx(100 * gain / 3.5, rel=1e-3)


def test_doses_that_outpace_a_saturable_elimination_have_no_steady_state_however_large():
    """At amounts of 1e10, one more dose is within the tolerance."""
    text = """
        $COMPARTMENTS a, b
        $THETA
          VMAX = 1
          KM = 20
          Q = 0.1
        $DES
          DADT(a) = -VMAX*a/(KM + a) - Q*(a - b)
          DADT(b) = Q*(a - b)
        $ERROR Y = a"""
    model, random = solved(text, [dose(0, SS=1, II=12), *samples(1)]), np.random.default_rng(0)
    for vmax, km, q in random.uniform([2, -1, -2.5], [8.3, 4, 0], (200, 3)):
        with pytest.raises(pkdsl.ModelError, match="no steady state"):
            model(VMAX=vmax, KM=10**km, Q=10**q)
