"""Every dosing rule on every engine, against closed forms."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from solving import Solved, dose, samples

import pkdsl

K, V, KA = 0.1, 10.0, 1.0

IV = """
$COMPARTMENTS central
$THETA
  K = 0.1
  V = 10
  BIO = 1
  DELAY = 0
  R1 = 20
  D1 = 3
$DOSE central F = BIO, LAG = DELAY, RATE = R1, DURATION = D1
$DES DADT(central) = -K*central
$ERROR Y = central/V
"""

ORAL = """
$COMPARTMENTS depot, central, urine
$THETA
  K = 0.1
  V = 10
  KA = 1
  DELAY = 0
$DOSE depot LAG = DELAY
$DES
  DADT(depot) = -KA*depot
  DADT(central) = KA*depot - K*central
  DADT(urine) = K*central
$ERROR
  Y = central/V
  IF (DVID == 1) Y = urine
  IF (DVID == 2) Y = depot + central + urine
"""

SATURABLE = """
$COMPARTMENTS central
$THETA
  VMAX = 30
  KM = 50
  DELAY = 0
$DOSE central LAG = DELAY
$DES DADT(central) = -VMAX*central/(KM + central)
$ERROR Y = central
"""

TRAP_15 = {
    "a formula in TAD": (
        "$DES DADT(central) = -(K + 0.3*MAX(0, 1 - TAD/4))*central",
        [6.254284, 2.954315],
    ),
    "a per-dose term": (
        "$DOSE central NOBOLUS\n$DES DADT(central) = DOSE(central)*0.2*EXP(-0.2*TAD) - K*central",
        [8.688342, 8.419120],
    ),
}


@pytest.fixture(params=["native", "scipy", "torch"])
def solve(request):
    if request.param == "torch":
        pytest.importorskip("torchdiffeq")

    def solve(text, records, **values):
        records = [{"RATE": 0, "DVID": 0} | record for record in records]
        return Solved(text, records, request.param, 1e-9)(**values)

    return solve


def iv(times, start=0.0, amount=100.0, duration=0.0):
    """The concentration from one bolus or infusion."""
    since = np.asarray(times, float) - start
    if not duration:
        return amount / V * np.exp(-K * np.maximum(since, 0)) * (since >= 0)
    running = np.clip(since, 0, duration)
    reached = amount / (duration * K * V) * -np.expm1(-K * running)
    return reached * np.exp(-K * np.maximum(since - duration, 0))


def oral(times, start=0.0, amount=100.0):
    since = np.maximum(np.asarray(times, float) - start, 0)
    return amount * KA / (V * (KA - K)) * (np.exp(-K * since) - np.exp(-KA * since))


def series(shape, times, last, interval, **others):
    """An endless series of doses, of which the last enters at `last`."""
    return sum(shape(times, last - k * interval, **others) for k in range(200))


def assert_same(found, expected):
    assert_allclose(found, expected, rtol=1e-6, atol=1e-8)


TIMES = (0.5, 1.7, 4.2, 7.3, 11.1, 30.0)


class TestSingleDoses:
    @pytest.mark.parametrize(
        ("record", "duration"),
        [
            ({}, 0),
            ({"RATE": 25}, 2),
            ({"RATE": -1}, 2.5),
            ({"RATE": -2}, 3),
            ({"DUR": 5}, 5),
        ],
        ids=["bolus", "rate", "modelled rate", "modelled duration", "DUR"],
    )
    def test_f_shortens_a_rate_and_slows_a_duration(self, solve, record, duration):
        found = solve(IV, [dose(0, **record), *samples(*TIMES)], BIO=0.5, DELAY=1)
        assert_same(found, iv(TIMES, 1, 50, duration))

    def test_first_order_absorption(self, solve):
        assert_same(solve(ORAL, [dose(0), *samples(*TIMES)], DELAY=1), oral(TIMES, 1))

    def test_the_clock_may_start_anywhere(self, solve):
        times = np.array(TIMES) - 20
        assert_same(solve(IV, [dose(-20, RATE=50), *samples(*times)]), iv(times, -20, 100, 2))

    @pytest.mark.parametrize("rate", [0, 25, -1, -2])
    def test_a_dose_that_is_not_absorbed_changes_nothing(self, solve, rate):
        assert_same(solve(IV, [dose(0, RATE=rate), *samples(1, 5)], BIO=0), [0, 0])

    def test_a_second_route_takes_its_share(self, solve):
        text = ORAL.replace("LAG = DELAY", "F = 0.7\n$DOSE central FROM depot F = 0.3 DURATION = 2")
        text = text.replace("DURATION = 2", "DURATION = 2 LAG = DELAY")
        found = solve(text, [dose(0, ADDL=1, II=6), *samples(*TIMES)], DELAY=1)
        assert_same(found, sum(oral(TIMES, t, 70) + iv(TIMES, t + 1, 30, 2) for t in (0, 6)))

    @pytest.mark.parametrize(
        ("values", "rate", "cause"),
        [
            ({"DELAY": -1}, 0, "LAG is negative"),
            ({"BIO": -1}, 0, "F is negative"),
            ({"R1": 0}, -1, "RATE is not a positive"),
            ({"D1": -1}, -2, "DURATION is negative"),
        ],
    )
    def test_an_impossible_dose_is_named(self, solve, values, rate, cause):
        with pytest.raises(pkdsl.ModelError, match=f"ID 1 .*{cause}"):
            solve(IV, [dose(0, RATE=rate), *samples(1)], **values)


class TestSeveralDoses:
    def test_overlapping_infusions_add_up(self, solve):
        records = [dose(0, RATE=10, ADDL=2, II=4), dose(0.25, 30), *samples(*TIMES)]
        expected = iv(TIMES, 0.25, 30) + sum(iv(TIMES, t, 100, 10) for t in (0, 4, 8))
        assert_same(solve(IV, records), expected)

    def test_the_shortest_infusion_has_let_nothing_in_as_it_begins(self, solve):
        found = solve(IV, [dose(0, RATE=-2), *samples(0, 1)], D1=1e-13)
        assert found[0] == 0
        assert_same(found[1:], iv([1]))

    def test_no_drug_is_lost(self, solve):
        records = [dose(0, RATE=50, ADDL=2, II=8, CMT=1), dose(1, 7, CMT=2)]
        found = solve(ORAL, [*records, *samples(1.5, 5, 10, 40, DVID=2)], DELAY=0.5)
        assert_same(found, [57, 107, 182, 307])

    def test_rows_at_one_time_act_in_the_files_order(self, solve):
        assert_same(
            solve(IV, [*samples(0), dose(0), *samples(0), dose(0), *samples(0)]), [0, 10, 20]
        )

    def test_a_lagged_additional_dose_precedes_a_sample_at_its_time(self, solve):
        found = solve(IV, [dose(0, ADDL=2, II=12), *samples(13.5, 14, 30)], DELAY=2)
        assert_same(found, [3.166368, 13.011942, 9.330266])

    def test_a_tie_survives_rounding(self, solve):
        found = solve(IV, [dose(0, ADDL=3, II=0.1), *samples(0.3)])
        assert_same(found, sum(iv([0.3], t) for t in (0, 0.1, 0.2, 0.3)))

    def test_f_is_read_when_a_dose_enters_and_the_lag_on_its_record(self, solve):
        text = "$INPUT X NOCB" + IV.replace("F = BIO, LAG = DELAY", "F = X, LAG = X")
        found = solve(text, [dose(0, ADDL=1, II=6, X=1), *samples(3, X=0.5), *samples(9, X=2)])
        assert_same(found, iv([3, 9], 1, 50) + iv([3, 9], 7, 200))

    def test_a_modelled_rate_follows_a_covariate_until_the_dose_is_in(self, solve):
        text = "$INPUT X LOCF" + IV.replace("RATE = R1", "RATE = R1*X")
        found = solve(text, [dose(0, RATE=-1, X=1), *samples(2, 3, 9, X=2)])
        assert_same(found, iv([2, 3, 9], 0, 40, 2) + iv([2, 3, 9], 2, 60, 1.5))

    @pytest.mark.parametrize(("carry", "exposures"), [("LOCF", [2, 8]), ("NOCB", [6, 16])])
    def test_a_covariate_holds_its_last_or_its_next_value(self, solve, carry, exposures):
        text = f"$INPUT X {carry}" + IV.replace("-K*central", "-K*X*central")
        found = solve(text, [dose(0, X=1), *samples(2, X=3), *samples(4, X=5)])
        assert_same(found, iv(exposures))


class TestResets:
    def test_the_clock_may_restart(self, solve):
        found = solve(IV, [dose(0), *samples(2, 8), dose(0, 50, EVID=4), *samples(2, 8)])
        assert_same(found, [8.187308, 4.493290, 4.093654, 2.246645])

    def test_a_reset_restores_the_baseline_and_cancels_what_is_pending(self, solve):
        text = IV + "$PK A_0(central) = 30"
        records = [dose(0, RATE=10, ADDL=5, II=4), dose(2.5), {"TIME": 3, "EVID": 3}]
        assert_same(solve(text, [*records, *samples(3, 9)], DELAY=1), iv([3, 9], 3, 30))

    def test_a_compartment_that_is_off_stays_empty_until_a_dose(self, solve):
        off = {"TIME": 1, "EVID": 2, "CMT": -1}
        records = [dose(0, RATE=10, ADDL=3, II=2), off, *samples(1, 5), dose(6), *samples(9)]
        assert_same(solve(IV, records), iv([1, 5, 9], 6))

    def test_flow_towards_a_compartment_that_is_off_is_lost(self, solve):
        off, on = ({"TIME": time, "EVID": 2, "CMT": cmt} for time, cmt in ((0.5, -2), (2, 2)))
        found = solve(ORAL, [dose(0), off, *samples(1), on, *samples(5)])
        assert_same(found, oral([1, 5], 2, 100 * np.exp(-2 * KA)))


class TestSteadyState:
    def test_a_sample_inside_the_lag_sees_the_previous_dose(self, solve):
        found = solve(ORAL, [dose(0, SS=1, II=12), *samples(1, 3, 12)], DELAY=2)
        assert_same(found, [5.292512, 10.299469, 5.848831])

    @pytest.mark.parametrize(
        ("lag", "duration"), [(0, 0), (0, 12), (0, 29), (11, 3), (12, 0), (26, 0), (14, 20)]
    )
    def test_it_is_an_endless_series(self, solve, lag, duration):
        times = (0, *TIMES, 50)
        records = [dose(0, SS=1, II=12, RATE=duration and 100 / duration), *samples(*times)]
        assert_same(solve(IV, records, DELAY=lag), series(iv, times, lag, 12, duration=duration))

    def test_it_replaces_all_earlier_doses_and_goes_on_with_addl(self, solve):
        records = [dose(-5, RATE=5, ADDL=3, II=4), dose(0, SS=1, II=6, ADDL=2), *samples(*TIMES)]
        assert_same(solve(IV, records), series(iv, TIMES, 12, 6))

    def test_ss_2_adds_a_second_series_and_cancels_nothing(self, solve):
        first, second = dose(-8, SS=1, II=24, RATE=10, ADDL=1), dose(0, 40, SS=2, II=24)
        expected = series(iv, TIMES, 17, 24, duration=10) + series(iv, TIMES, 1, 24, amount=40)
        assert_same(solve(IV, [first, second, *samples(*TIMES)], DELAY=1), expected)

    @pytest.mark.parametrize(("rate", "level"), [(5, 5), (-1, 20)])
    def test_a_constant_infusion_ignores_f_and_stops_at_its_row(self, solve, rate, level):
        found = solve(IV, [dose(0, 0, SS=1, RATE=rate), *samples(0, 4)], BIO=0.5)
        assert_same(found, iv([0, 4], 0, level / K))

    def test_a_saturable_model_under_a_constant_infusion(self, solve):
        assert_same(solve(SATURABLE, [dose(0, 0, SS=1, RATE=29), *samples(0)]), [50 * 29])

    def test_a_saturable_model_equals_a_long_run(self, solve):
        records = [dose(480, SS=1, II=12, RATE=40), *samples(481, 484, 490)]
        run = Solved(SATURABLE, [dose(0, ADDL=40, II=12, RATE=40), *records[1:]])
        assert_same(solve(SATURABLE, records, DELAY=2), run(DELAY=2))

    @pytest.mark.parametrize("name", TRAP_15)
    def test_time_since_dose(self, solve, name):
        code, expected = TRAP_15[name]
        text = f"$COMPARTMENTS central\n$THETA K = 0.1\n{code}\n$ERROR Y = central/10"
        assert_same(solve(text, [dose(480, SS=1, II=12), *samples(482, 488)]), expected)

    def test_a_passive_compartment_keeps_its_amount(self, solve):
        records = [dose(0, 7, CMT=3), dose(0, SS=1, II=12, CMT=1), *samples(0, 12, DVID=1)]
        assert_same(solve(ORAL, records), [7, 107])

    @pytest.mark.parametrize(
        ("text", "values"), [(IV, {"K": 0}), (IV, {"K": -0.01}), (SATURABLE, {"VMAX": 8})],
        ids=["no elimination", "growth", "more than VMAX"],
    )  # fmt: skip
    def test_without_one_there_is_an_error(self, solve, text, values):
        with pytest.raises(pkdsl.ModelError, match="no steady state"):
            solve(text, [dose(0, SS=1, II=12), *samples(1)], **values)


DOSES = st.fixed_dictionaries(
    {
        "TIME": st.integers(0, 40).map(lambda k: k / 2),
        "AMT": st.sampled_from([10, 100]),
        "RATE": st.sampled_from([0, 0, 4, 50, -1, -2]),
        "ADDL": st.integers(0, 3),
        "II": st.sampled_from([1.5, 6, 12]),
        "SS": st.sampled_from([0, 0, 0, 1, 2]),
        "EVID": st.sampled_from([1, 1, 1, 4]),
    }
)


@settings(max_examples=150)
@given(st.lists(DOSES, min_size=1, max_size=5), st.sampled_from([0, 0.5, 2, 13]))
def test_any_history_is_a_sum_of_single_doses(doses, lag):
    doses = [d | {"II": d["II"] if d["ADDL"] or d["SS"] else 0} for d in doses]
    records = sorted([*doses, *samples(*np.arange(0, 40, 2.5))], key=lambda r: r["TIME"])
    expected, acting = [], []
    for record in records:
        if "AMT" not in record:
            expected.append(sum(iv(record["TIME"], *given).sum() for given in acting))
            continue
        amount, rate = 0.8 * record["AMT"], {-1: 20}.get(record["RATE"], record["RATE"])
        numbers = np.arange(-200 if record["SS"] else 0, record["ADDL"] + 1)
        starts = record["TIME"] + lag + record["II"] * numbers
        acting = [] if record["SS"] == 1 or record["EVID"] == 4 else acting
        acting.append((starts, amount, 3 if rate == -2 else rate and amount / rate))
    assert_same(Solved(IV, records)(BIO=0.8, DELAY=lag), expected)


def test_tad_counts_from_when_the_latest_dose_began_to_enter(solve):
    text = IV.replace("Y = central/V", "Y = TAD")
    records = [*samples(-1), dose(0, ADDL=1, II=6, RATE=50), *samples(0.5, 3, 6.5, 7, 9)]
    records += [{"TIME": 10, "EVID": 3}, *samples(11), dose(20, SS=1, II=12), *samples(20.5, 22)]
    assert_same(solve(text, records, DELAY=1), [0, 0, 2, 5.5, 0, 2, 0, 11.5, 1])
