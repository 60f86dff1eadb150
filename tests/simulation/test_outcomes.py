"""Simulated families, Markov chains and event times, against their known laws."""

from itertools import product

import numpy as np
import pandas as pd
import pytest
from scipy import special, stats

import pkdsl
from pkdsl.errors import ModelError
from pkdsl.language import parse
from pkdsl.model.families import FAMILIES

ORDERED = stats.rv_discrete(values=([0, 1, 2], np.diff([0, *special.expit([-1.3, 0.7]), 1])))
LAWS = {
    "BERNOULLI": ((0.3,), stats.bernoulli(0.3)),
    "BINOMIAL": ((9, 0.3), stats.binom(9, 0.3)),
    "POISSON": ((4,), stats.poisson(4)),
    "NEGBINOMIAL": ((3, 2), stats.nbinom(2, 0.4)),
    "CATEGORICAL": ((0.2, 0.3, 0.5), stats.rv_discrete(values=([0, 1, 2], [0.2, 0.3, 0.5]))),
    "ORDINAL": ((0.3, -1, 1), ORDERED),
    "STUDENT": ((3, 1, 2), stats.t(3, 1, 2)),
    "BETA": ((0.3, 10), stats.beta(3, 7)),
}


def simulate(code, design, replicates=4000, **options):
    return pkdsl.simulate(parse(code), design, replicates=replicates, seed=1, **options)


def ofv(code, rows):
    return pkdsl.fit(parse(code), rows, maxeval=0, cov=False).ofv


def test_every_family_has_a_law_here():
    assert {*LAWS, "EVENT"} == set(FAMILIES)


@pytest.mark.parametrize("name", LAWS)
def test_draws_and_cdf_follow_the_law(name):
    arguments, law = LAWS[name]
    rows = simulate(f"$ERROR\nY ~ {name}({', '.join(map(str, arguments))})", {"ID": [1]})
    values = np.unique(rows.DV)
    assert np.abs(stats.ecdf(rows.DV).cdf.probabilities - law.cdf(values)).max() < 0.03
    cdf = FAMILIES[name].cdf(values, *(np.full(len(values), float(a)) for a in arguments))
    np.testing.assert_allclose(cdf, law.cdf(values), atol=1e-12)
    assert rows.IPRED[0] == pytest.approx(law.mean())


@pytest.mark.parametrize(
    "statement",
    [
        "Y ~ BERNOULLI(0.2 + 0.7*PREVIOUS(DV, 1))",
        "IF (PREVIOUS(DV, 1) == 1) THEN\nY ~ BERNOULLI(0.9)\nELSE\nY ~ BERNOULLI(0.2)\nEND IF",
        "P = 0.2 + 0.7*PREVIOUS(DV, 1)\nLIKELIHOOD = DV*P + (1 - DV)*(1 - P)",
    ],
)
def test_a_markov_chain_is_fed_its_own_draws(statement):
    design = {"ID": [1, 1, 1, 2], "TIME": [1, 2, 3, 1], "DV": [0] * 4}
    chain = simulate(f"$ERROR\n{statement}", design).DV.to_numpy().reshape(-1, 4)
    np.testing.assert_allclose(chain.mean(axis=0), [0.9, 0.83, 0.781, 0.9], atol=0.025)
    assert chain[chain[:, 1] == 0, 2].mean() == pytest.approx(0.2, abs=0.05)


def test_previous_in_a_normal_observation():
    code = "$SIGMA ERR = 1\n$ERROR\nY = 0.8*PREVIOUS(DV, 5) + ERR"
    rows = simulate(code, {"TIME": [1, 2]})
    np.testing.assert_allclose(rows.IPRED[1::2], 0.8 * rows.DV[::2])
    assert rows.DV[1::2].var() == pytest.approx(1.64, rel=0.07)


def test_a_likelihood_on_whole_numbers_is_drawn():
    rows = simulate("$ERROR\nLOGLIKELIHOOD = DV*LOG(40) - 40 - GAMLN(DV + 1)", {"ID": [1]})
    assert (rows.DV.mean(), rows.DV.var()) == pytest.approx((40, 40), rel=0.06)


def test_an_else_for_the_highest_category_does_not_draw_zeros():
    code = "$ERROR\nLIKELIHOOD = 0.7\nIF (DV == 1) LIKELIHOOD = 0.3"
    shares = simulate(code, {"ID": [1, 2], "DV": [1, 2]}).DV.value_counts(normalize=True)
    assert shares.to_dict() == pytest.approx({1: 0.3, 2: 0.7}, abs=0.02)


def test_an_impossible_argument_names_its_row():
    with pytest.raises(ModelError, match=r"time 2: P must be from 0 to 1.*BERNOULLI\(1.2\)"):
        simulate("$ERROR\nY ~ BERNOULLI(0.6*TIME)", {"TIME": [1, 2]})


DRUG = """
$COMPARTMENTS central
$DES
  DADT(central) = -0.2*central
$ERROR
  Y ~ EVENT({})
"""


def test_event_times_are_exact():
    """The same seed gives the same draws, which under a constant hazard are the times."""
    design = {"TIME": [0, 1000], "AMT": [10, 0], "SS": [1, 0], "II": [12, 0]}
    draws, times = (
        simulate(DRUG.format(hazard), design, 200).query("DV == 1").TIME.to_numpy()
        for hazard in ("1", "0.05*central + 0.15*T**(-0.5)")
    )
    peak = 10 / -np.expm1(-2.4)
    accrued = 0.25 * peak * -np.expm1(-0.2 * times) + 0.3 * np.sqrt(times)
    np.testing.assert_allclose(accrued, draws, rtol=2e-5)


def test_a_later_steady_state_keeps_the_hazard_so_far():
    design = {"TIME": [0, 5, 400], "AMT": [0, 10, 0], "SS": [0, 1, 0], "II": [0, 12, 0]}
    rows = simulate(DRUG.format("0.1"), design | {"EVID": [2, 1, 0]})
    assert stats.kstest(rows.query("DV == 1").TIME, stats.expon(scale=10).cdf).pvalue > 0.01


def test_follow_up_goes_on_with_the_last_regimen():
    design = {"ID": [1, 1, 2, 3], "TIME": [0, 25, 60, 40], "AMT": [5, 0, 0, 0], "DV": [0, 1, 0, 0]}
    design |= {"ADDL": [2, 0, 0, 0], "II": [10, 0, 0, 0], "END": [20, 20, 70, 40]}
    rows = simulate(DRUG.format("0*central"), design, 1)
    assert rows.TIME.tolist() == [0, 30, 40, 50, 60, 60, 40]
    assert rows.ADDL.tolist() == [2, *[0] * 6]
    rows = simulate(DRUG.format("0*central"), design, 1, follow_up="END")
    assert rows.TIME.tolist() == [0, 20, 60, 70, 40]


def test_competing_and_repeated_events_end_together():
    code = """$SIGMA ERR = 1\n$ERROR
    IF (DVID == 1) Y = ERR
    IF (DVID == 2) Y ~ EVENT(0.1, terminal)
    IF (DVID == 3) Y ~ EVENT(0.05, terminal)
    IF (DVID == 4) Y ~ EVENT(0.5, repeated)"""
    rows = simulate(code, {"TIME": [5, 10, 10, 10], "DVID": [1, 2, 3, 4]})
    events = rows[rows.DVID > 1]
    ends = events.groupby(["ID", "DVID"]).TIME.max().unstack()
    assert (ends.nunique(axis=1, dropna=False) == 1).all()
    assert set(rows.ID[rows.DVID == 1]) == set(ends.index[ends[2] > 5])
    counts, exposure = events.groupby("DVID").DV.sum(), ends[2].sum()
    np.testing.assert_allclose(counts / exposure, [0.1, 0.05, 0.5], rtol=0.07)
    expected = counts @ np.log([0.1, 0.05, 0.5]) - 0.65 * exposure
    assert ofv(code, events) == pytest.approx(-2 * expected)


def test_events_between_visits_stay_so():
    design = {"ID": [1, 2, 2, 2], "TIME": [5, 5, 10, 15], "DV": [2, 0, 0, 0]}
    rows = simulate("$ERROR\nY ~ EVENT(0.1)", design)
    shares = rows[(rows.ID == "1") & (rows.DV == 2)].TIME.value_counts().sort_index() / 4000
    np.testing.assert_allclose(shares, -np.diff(np.exp(-0.5 * np.arange(4))), atol=0.02)
    assert np.isfinite(ofv("$ERROR\nY ~ EVENT(0.1)", rows))


@pytest.mark.parametrize(("rule", "hazard"), [("LOCF", (0.1, 0.3)), ("NOCB", (0.3, 0.2))])
def test_event_rows_keep_the_covariates_of_their_time(rule, hazard):
    code = f"$INPUT RISK {rule}, START\n$ERROR\nY ~ EVENT(RISK, entry = START)"
    design = pd.DataFrame({"TIME": [1, 4, 8], "RISK": [0.1, 0.3, 0.2], "START": 1})
    rows = simulate(code, design, 2000)
    last = rows.dropna(subset="DV").groupby("ID").last()
    accrued = hazard[0] * (last.TIME.clip(upper=4) - 1) + hazard[1] * (last.TIME - 4).clip(lower=0)
    expected = last.DV @ np.log(np.where(last.TIME < 4, *hazard)) - accrued.sum()
    assert ofv(code, rows) == pytest.approx(-2 * expected)
    assert last.DV.sum() == pytest.approx(accrued.sum(), rel=0.07)


def test_the_summary_of_a_family_is_that_of_its_prediction():
    model = parse(DRUG.format("central").replace("EVENT", "POISSON"))
    summary = pkdsl.simulate(model, dose=10, times="0:100:0.5", summary=True, seed=1)
    np.testing.assert_allclose(summary.P50[:2], [50, 10], rtol=1e-3)


@pytest.mark.parametrize("seen", list(product([0, 2], repeat=3)))
def test_exact_and_interval_endpoints_mix_into_rows_that_refit(seen):
    code = """$INPUT SEX, RISK LOCF\n$THETA A = (0, 0.1), B = (0, 0.05), C = (0, 0.2)\n$ERROR
    IF (DVID == 1) Y ~ EVENT(A*RISK)
    IF (DVID == 2) Y ~ EVENT(B*(SEX == "F"), terminal)
    IF (DVID == 3) Y ~ EVENT(C*RISK, repeated)"""
    design = pd.DataFrame({"TIME": np.repeat([2, 4, 6], 3), "DVID": [1, 2, 3] * 3, "SEX": "F"})
    design = design.assign(RISK=design.TIME / 4, DV=[*[0] * 6, *seen])
    fit = pkdsl.fit(parse(code), simulate(code, design, 1000), cov=False)
    np.testing.assert_allclose(fit.parameters.estimate, [0.1, 0.05, 0.2], rtol=0.2)


def test_a_network_learns_a_hazard():
    design = {"ID": [1, 1, 2], "TIME": [0, 10, 10], "AMT": [5, 0, 0]}
    rows = simulate(DRUG.format("0.2*EXP(-0.5*central)"), design, 200)
    rows["ID"] = rows.ID.ne(rows.ID.shift()).cumsum()
    model = parse("$THETA B = (0, 0.1)" + DRUG.format("B*EXP(NN(central, hidden = 2))"))
    fit = pkdsl.fit(model, rows)
    assert fit.parameters.estimate["B"] == pytest.approx(0.2, rel=0.2)
    assert fit.network("Y_1", [2]).output.item() == pytest.approx(-1, abs=0.3)
