"""`Y ~ FAMILY(...)`: densities against SciPy, fits against R, and the mistakes that are refused."""

import json
import math

import numpy as np
import pandas as pd
import pytest
from reference import CASES, needs_cases
from scipy import integrate, special, stats

import pkdsl
from pkdsl.errors import DataError, ModelError
from pkdsl.language import parse
from pkdsl.language.syntax.parser import parse_file
from pkdsl.language.syntax.printer import print_file
from pkdsl.model.evaluate import evaluate, evaluate_code
from pkdsl.model.functions import symbol
from pkdsl.model.text.printing import describe


def at_initial_values(text, data, **options):
    return pkdsl.fit(parse(text), data, maxeval=0, cov=False, **options)


def log_density(call, dv, a=0.0, b=0.0, left="Y"):
    model = parse(f"$INPUT A, B\n$ERROR\n{left} ~ {call}")
    values = {symbol("DV"): dv, symbol("A"): a, symbol("B"): b}
    return evaluate(model.observation, evaluate_code(model.code, [model.observation], values))


ORDINAL = np.diff([0, *special.expit(np.array([-1, 0.5, 2]) - 0.3), 1])


@pytest.mark.parametrize(
    ("call", "dv", "a", "b", "expected"),
    [
        ("BERNOULLI(A)", [0, 1], 0.3, 0, np.log([0.7, 0.3])),
        ("BERNOULLI(A)", [0, 1], 1e-300, 0, [0, math.log(1e-300)]),
        ("BERNOULLI(EXPIT(A))", 0, 40, 0, -40),
        ("BERNOULLI(1/(1 + EXP(-A)))", 0, 40, 0, -40),
        ("BERNOULLI(EXP(A)/(1 + EXP(A)))", 0, 40, 0, -40),
        ("BERNOULLI(1 - EXP(-A))", 0, 40, 0, -40),
        ("BERNOULLI(PHI(A))", 0, 12, 0, stats.norm.logsf(12)),
        ("BINOMIAL(A, B)", [0, 3, 9], 9, 0.2, stats.binom.logpmf([0, 3, 9], 9, 0.2)),
        ("BINOMIAL(A, B)", [0, 9], 9, [0, 1], 0),
        ("POISSON(A)", [0, 10000], [0, 9900], 0, stats.poisson.logpmf([0, 10000], [0, 9900])),
        ("NEGBINOMIAL(A, B)", [0, 7], 3, 2, stats.nbinom.logpmf([0, 7], 2, 0.4)),
        ("NEGBINOMIAL(A, B)", 7, 3, 101, stats.nbinom.logpmf(7, 101, 101 / 104)),
        ("NEGBINOMIAL(A, B)", [0, 7], 3, 1e18, stats.poisson.logpmf([0, 7], 3)),
        ("CATEGORICAL(A, B, 1 - A - B, first = 1)", [1, 2, 3], 0.2, 0.3, np.log([0.2, 0.3, 0.5])),
        ("ORDINAL(A, -1, 0.5, 2)", [0, 1, 2, 3], 0.3, 0, np.log(ORDINAL)),
        ("ORDINAL(A, 0, 1)", 1, -800, 0, -800 + math.log(1 - math.exp(-1))),
        ("STUDENT(A, 1, B)", [-4, 1.01], 3, 2, stats.t.logpdf([-4, 1.01], 3, 1, 2)),
        ("STUDENT(A, 1, B)", -4, 1e17, 2, stats.norm.logpdf(-4, 1, 2)),
        ("BETA(A, B)", [0.1, 0.9], 0.3, 10, stats.beta.logpdf([0.1, 0.9], 3, 7)),
    ],
)
def test_log_density(call, dv, a, b, expected):
    np.testing.assert_allclose(log_density(call, dv, a, b), expected, rtol=1e-10, atol=1e-12)


def test_the_density_of_a_logarithm_has_its_jacobian():
    found = log_density("STUDENT(A, 1, B)", 5.0, 3, 2, left="LOG(Y)")
    assert found == pytest.approx(stats.t.logpdf(math.log(5), 3, 1, 2) - math.log(5))


EPILEPSY = "EXP(B0 + B_BASE*LBASE + B_TRT*TRT + B_AGE*LAGE + B_V4*V4 + B_BASE_TRT*LBASE*TRT + ETA)"
STATEMENTS = {
    "cbpp_binomial": "Y ~ BINOMIAL(SIZE, EXPIT(X))",
    "toenail_binary": "Y ~ BERNOULLI(EXPIT(X))",
    "epil_poisson": f"Y ~ POISSON({EPILEPSY})",
    "epil_negbin": "Y ~ NEGBINOMIAL(MU, SIZE)",
    "quine_negbin": "Y ~ NEGBINOMIAL(MU, SIZE)",
    "wine_ordinal": "Y ~ ORDINAL(X, CUT1, CUT2, CUT3, CUT4, first = 1)",
    "lung_weibull": "Y ~ EVENT(SHAPE/SCALE*(T/SCALE)**(SHAPE - 1))",
    "cosmesis_interval": "Y ~ EVENT(SHAPE/SCALE*(T/SCALE)**(SHAPE - 1))",
}


@needs_cases
@pytest.mark.parametrize("case", STATEMENTS)
def test_the_default_fit_is_that_of_r(case):
    folder = CASES / "exact" / case
    expected = json.loads((folder / "expected.json").read_text())
    text = (folder / "model.pkm").read_text().partition("  CUMULATIVE")[0]
    data = pd.read_csv(folder / "data.csv")
    if "SINCE" in data:
        visits = data[(data.DV == 2) & (data.SINCE > 0)]
        data = pd.concat([visits.assign(TIME=visits.SINCE, DV=0), data]).sort_values(["ID", "TIME"])
    fit = pkdsl.fit(parse(text.partition("LOGLIKELIHOOD")[0] + STATEMENTS[case]), data)
    assert fit.converged
    assert fit.ofv == pytest.approx(expected["ofv"], abs=0.05)
    for name, value in expected["estimates"].items():
        error = expected["standard_errors"][name]
        assert fit.parameters.estimate[name] == pytest.approx(value, abs=0.05 * error)
    assert "CWRES" not in fit.table
    assert abs(fit.table.RQR.mean()) < 0.25


def weibull(shape, options=""):
    hazard = "SHAPE/10*(T/10)**(SHAPE - 1)"
    return f"$INPUT START\n$THETA SHAPE = (0, {shape})\n$ERROR\nY ~ EVENT({hazard}{options})"


@pytest.mark.parametrize(
    ("shape", "engine"), [(0.2, "native"), (1, "native"), (2.5, "native"), (0.6, "scipy")]
)
def test_a_weibull_hazard_accrues_from_time_zero(shape, engine):
    data = {"ID": [1, 2, 3, 3, 4, 4], "TIME": [4, 9, 2, 7, 0, 3], "DV": [1, 0, 0, 2, 0, 1]}
    law = stats.weibull_min(shape, scale=10)
    expected = law.logpdf(4) + law.logsf(9) + math.log(law.sf(2) - law.sf(7)) + law.logpdf(3)
    fit = at_initial_values(weibull(shape), data | {"START": [0] * 6}, engine=engine)
    assert fit.ofv == pytest.approx(-2 * expected, abs=1e-4)


def test_repeated_events_after_a_delayed_entry():
    data = {"ID": [1] * 4, "TIME": [3, 5, 8, 12], "DV": [1, 2, 2, 0], "START": [2] * 4}
    gaps = np.diff((np.array([2, 3, 5, 8, 12]) / 10) ** 0.5)
    expected = math.log(0.05 / 0.3**0.5) - gaps[[0, 3]].sum() + np.log(-np.expm1(-gaps[1:3])).sum()
    fit = at_initial_values(weibull(0.5, ", repeated, entry = START"), data)
    assert fit.ofv == pytest.approx(-2 * expected, abs=1e-5)


DRUG = """
$COMPARTMENTS central
$THETA BASE = (0, 0.05), SLOPE = {slope}
$DES
  DADT(central) = -0.2*central
$ERROR
  IF (DVID == 1) Y ~ EVENT(BASE + SLOPE*central)
  IF (DVID == 2) Y ~ EVENT(0.7*BASE*T**(-0.3), terminal)
"""
STEADY = {"ID": [1] * 3, "TIME": [0, 20, 30], "AMT": [10, 0, 0], "SS": [1, 0, 0], "II": [12, 0, 0]}
STEADY |= {"DV": [np.nan, 1, 0], "DVID": [1, 1, 2]}


def test_two_hazards_beside_a_steady_state():
    def hazard(time):
        return 0.05 + 0.01 * 10 / -math.expm1(-2.4) * math.exp(-0.2 * time)

    expected = math.log(hazard(20)) - integrate.quad(hazard, 0, 20)[0] - 0.05 * 30**0.7
    fit = at_initial_values(DRUG.format(slope=0.01), STEADY)
    assert fit.ofv == pytest.approx(-2 * expected, abs=1e-4)


def test_a_hazard_that_is_negative_only_between_rows_is_refused():
    with pytest.raises(ModelError, match=r"ID 1, time 20: the hazard cannot be negative.*line 7"):
        at_initial_values(DRUG.format(slope=-0.006), STEADY)


def test_previous_is_of_the_same_endpoint():
    text = """$THETA A = 0.2\n$ERROR
    IF (DVID == 1) Y ~ BERNOULLI(A + 0.5*PREVIOUS(DV, 0.2))
    IF (DVID == 2) Y ~ POISSON(1 + PREVIOUS(DV, 0))"""
    data = {"ID": [1, 1, 1, 1, 1, 2], "DVID": [1, 2, 1, 1, 2, 1], "DV": [1, 4, np.nan, 0, 2, 0]}
    expected = math.log(0.3 * 0.3 * 0.7) + stats.poisson.logpmf([4, 2], [1, 5]).sum()
    assert at_initial_values(text, data).ofv == pytest.approx(-2 * expected)


def test_a_tiny_probability_has_derivatives():
    text = "$THETA A = -690\n$OMEGA ETA = 1\n$ERROR\nY ~ BERNOULLI(EXP(A + ETA))"
    fit = at_initial_values(text, {"ID": [1], "DV": [1]})
    assert fit.ofv == pytest.approx(-2 * (-690 + 0.5))


@pytest.mark.parametrize(
    ("call", "dv", "error", "message"),
    [
        ("BERNOULLI(A)", [0, 2], DataError, "DV must be 0 or 1"),
        ("POISSON(A)", [0, 1.5], DataError, "DV must be a whole number"),
        ("BINOMIAL(3, A)", [0, 4], DataError, "from 0 to N"),
        ("ORDINAL(A, 0, 1, first = 1)", [3, 0], DataError, "from 1 up"),
        ("BETA(A, 3)", [0.5, 1], DataError, "below 1"),
        ("EVENT(A)", [1, 1], DataError, "second event"),
        ("EVENT(A)", [1, 0], DataError, "no longer at risk"),
        ("CATEGORICAL(A, TIME/2)", [0, 1], ModelError, "must sum to 1"),
        ("BERNOULLI(A + TIME/3)", [0, 1], ModelError, "P must be from 0 to 1"),
    ],
)
def test_an_impossible_row_is_named(tmp_path, call, dv, error, message):
    (tmp_path / "data.csv").write_text(f"ID,TIME,DV\n1,1,{dv[0]}\n1,2,{dv[1]}\n")
    with pytest.raises(error, match=rf"data.csv:3: .*{message}"):
        at_initial_values(f"$THETA A = 0.5\n$ERROR\nY ~ {call}", tmp_path / "data.csv")


@pytest.mark.parametrize(
    ("code", "message"),
    [
        ("Y ~ POISON(A)", "POISON is not a distribution"),
        ("Y = POISSON(A)", "write Y ~ POISSON"),
        ("X ~ POISSON(A)", "only Y or LOG"),
        ("LOG(Y) ~ POISSON(A)", "describes Y itself"),
        ("Y ~ NEGBINOMIAL(A)", "takes 2 arguments, not 1"),
        ("Y ~ POISSON(A, first = 1)", "not an option"),
        ("Y ~ POISSON(A*DV)", "cannot depend on DV"),
        ("Y ~ CATEGORICAL(0.5, 0.6)", "sum to 1"),
        ("Y ~ EVENT(A*TIME)", "write T, the running clock"),
        ("Y ~ EVENT(A, repeated, terminal)", "cannot be repeated"),
        ("IF (T > 3) Y ~ EVENT(A)", "let the IF choose the hazard"),
        ("IF (A > 3) Y ~ POISSON(A)", "cannot depend on A"),
        ("Y ~ POISSON(PREVIOUS(DV))", "a first value"),
    ],
)
def test_mistakes_in_the_statement(code, message):
    with pytest.raises(ModelError, match=message) as raised:
        parse(f"$THETA A = 1\n$ERROR\n{code}")
    assert str(raised.value).count("error:") == 1


def test_it_prints_as_written_and_reserves_no_name():
    text = "$THETA EVENT = 1, BETA = 2, PREVIOUS = 3\n$ERROR\n"
    text += "IF (DVID==1) y~poisson(EVENT*previous(DV, 2)) ; seizures\n"
    text += "IF (DVID==2) Y ~ EVENT(BETA*PREVIOUS, repeated)\n"
    assert print_file(parse_file(text)) == text
    assert "Y ~ POISSON(PREVIOUS(DV, 2)*EVENT)" in describe(parse(text))
    assert "Y ~ EVENT(BETA*PREVIOUS, repeated)" in describe(parse(text))


@pytest.mark.parametrize("df", [0.5, 4, 9, 1e12])
def test_censored_student_rows(df):
    limits = np.tile([-30, -2.01, -1.99, 0, 0.4, 1.99, 2.01, 9], 2)
    sides = np.repeat([1, -1], 8)
    data = {"ID": np.arange(16), "DV": 1 + 2 * limits, "CENS": sides}
    fit = at_initial_values(f"$THETA DF = {df}\n$ERROR\nY ~ STUDENT(DF, 1, 2)", data)
    expected = stats.t.logcdf(sides * limits, df)
    np.testing.assert_allclose(fit.etas.OBJ, -2 * expected, rtol=1e-7, atol=1e-12)


def test_a_censored_student_fit_is_that_of_scipy():
    values = 1 + 0.5 * np.random.default_rng(1).standard_t(3, 300)
    is_low = values < 0.5
    data = {"ID": np.arange(300), "DV": np.exp(values.clip(min=0.5)), "CENS": is_low * 1}
    text = "$THETA DF = (0, 5), C = 0.5, S = (0, 1)\n$ERROR\nLOG(Y) ~ STUDENT(DF, C, S)"
    expected = stats.t.fit(stats.CensoredData.left_censored(values.clip(min=0.5), is_low))
    np.testing.assert_allclose(pkdsl.fit(parse(text), data).parameters.estimate, expected, 2e-3)


def test_a_limit_truncates_a_censored_student_row():
    data = {"ID": [1, 2], "DV": [1, 1], "CENS": [1, 1], "LIMIT": [0, np.nan]}
    law = stats.t(4, 2, 1.5)
    expected = np.log([(law.cdf(1) - law.cdf(0)) / law.sf(0), law.cdf(1)])
    fit = at_initial_values("$THETA C = 2\n$ERROR\nY ~ STUDENT(4, C, 1.5)", data)
    np.testing.assert_allclose(fit.etas.OBJ, -2 * expected)
    with pytest.raises(DataError, match="CENS cannot be set on a row that is POISSON"):
        at_initial_values("$THETA C = 2\n$ERROR\nY ~ POISSON(C)", data)


@pytest.mark.parametrize("option", ["", ", terminal"])
def test_competing_risks_need_a_row_for_each_cause(option):
    model = pkdsl.parse(f"""
        $THETA A = (0, 1), B = (0, 1)
        $ERROR
          IF (DVID == 1) THEN
            Y ~ EVENT(A{option})
          ELSE
            Y ~ EVENT(B{option})
          ENDIF
    """)
    times, causes = np.array([2.0, 3, 5, 10]), np.array([1, 2, 1, 0])
    by_cause = {
        "ID": range(4),
        "TIME": times,
        "DVID": np.maximum(causes, 1),
        "DV": (causes > 0) * 1,
    }
    with pytest.raises(DataError, match="no row for the event of line"):
        pkdsl.fit(model, by_cause)
    both = {"ID": np.repeat(range(4), 2), "TIME": times.repeat(2), "DVID": np.tile([1, 2], 4)}
    fitted = pkdsl.fit(model, both | {"DV": (causes.repeat(2) == both["DVID"]) * 1})
    assert list(fitted.parameters.estimate) == pytest.approx([2 / 20, 1 / 20], rel=1e-2)


def test_a_markov_forecast_goes_one_row_past_the_last_value():
    model = pkdsl.parse("$THETA P = 0.6\n$ERROR Y ~ BERNOULLI(0.1 + P*PREVIOUS(DV, 0))")
    rows = pkdsl.predict(model, {"ID": [1] * 4, "TIME": range(4), "DV": [1, *[np.nan] * 3]})
    assert list(rows.IPRED) == pytest.approx([0.1, 0.7, np.nan, np.nan], nan_ok=True)


def test_repeated_events_need_the_end_of_follow_up():
    data = {"ID": [1, 1, 2], "TIME": [1, 3, 2], "DV": [1, 1, 1]}
    with pytest.raises(DataError, match="end of its follow-up"):
        at_initial_values("$THETA A = (0, 1)\n$ERROR Y ~ EVENT(A, repeated)", data)


def test_an_else_that_may_be_zero_or_the_highest_category_is_not_guessed():
    model = parse("""
        $THETA P = 0.2
        $ERROR
          LIKELIHOOD = 0.7 - P
          IF (DV == 1) LIKELIHOOD = P
          IF (DV == 2) LIKELIHOOD = 0.3
    """)
    with pytest.raises(ModelError, match="the lowest of them"):
        pkdsl.simulate(model, {"ID": [1], "TIME": [1]}, seed=1)
    for shown, drawn in ((0, {0, 1, 2}), (3, {1, 2, 3})):
        design = {"ID": [1], "TIME": [1], "DV": [shown]}
        assert set(pkdsl.simulate(model, design, replicates=60, seed=1).DV) == drawn
