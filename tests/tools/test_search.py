"""`pkdsl search` on small studies whose truth is known."""

import importlib
import json
import math
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner

import pkdsl
from pkdsl.cli import main
from pkdsl.data import read_study
from pkdsl.estimation import Options
from pkdsl.likelihood.problem import open_objective
from pkdsl.tools.runner import Journal
from pkdsl.tools.search import scores
from pkdsl.tools.search.columns import Columns
from pkdsl.tools.search.fitting import Shared, Task
from pkdsl.tools.search.held_out import Fold, _refit, folds_of
from pkdsl.tools.search.reading import read_concentrations
from pkdsl.tools.search.structures import ABSORPTIONS, Dosing, Structure, structure_text

BOLUS = """$PROBLEM Mine
$COMPARTMENTS central
$THETA TVCL = (0, 4), TVV = (0, 40)  ; per hour, and litres
$OMEGA ETA_CL = 0.05, ETA_V = 0.05
$SIGMA PROP = 0.01
$PK
  CL = TVCL*EXP(ETA_CL)  ; my clearance
  V = TVV*EXP(ETA_V)
$DES DADT(central) = -CL/V*central
$ERROR Y = central/V*(1 + PROP)
"""


@pytest.fixture(scope="module")
def data():
    """From the closed form. Women clear 60% faster, and SMALL nearly says who they are."""
    rng, times, rows = np.random.default_rng(1), np.array([0.5, 2, 6, 12, 24]), []
    for subject in range(40):
        sex = "FM"[subject % 2]
        own = {"ID": subject + 1, "SEX": sex, "NOISE": rng.uniform(20, 80), "ONE": 1}
        own["SMALL"] = int((sex == "F") != (subject < 3))
        clearance, volume = [4 * 1.6 ** (sex == "F"), 40] * np.exp(rng.normal(0, 0.22, 2))
        levels = 100 / volume * np.exp(-clearance / volume * times) * rng.normal(1, 0.1, 5)
        rows.append(own | {"TIME": 0, "AMT": 100, "DV": np.nan})
        rows += [own | {"TIME": t, "AMT": 0, "DV": y} for t, y in zip(times, levels, strict=True)]
    return pd.DataFrame(rows)


def test_from_data_alone_it_finds_the_truth_in_any_units(data, tmp_path):
    odd = data.assign(TIME=data["TIME"] * 60, AMT=data["AMT"] * 1e3, DV=data["DV"] * 1e-3)
    odd.to_csv(tmp_path / "odd.csv", index=False)
    typed = ["search", str(tmp_path / "odd.csv"), "--route", "iv", "--covariates", "sex,NOISE"]
    assert CliRunner().invoke(main, typed).exit_code == 0

    folder = tmp_path / "odd.search"
    summary, best = (
        json.loads((folder / "summary.json").read_text()),
        pkdsl.load_fit(folder / "best"),
    )
    assert (summary["compartments"], summary["elimination"]) == (1, "linear")
    assert summary["covariates"] == [["CL", "SEX", "categorical"]]
    assert [check["beats_formula"] for check in summary["networks"]] == [False]
    truth = pkdsl.parse(BOLUS).with_covariate("CL", "SEX", "categorical", levels="F")
    assert best.bic < pkdsl.fit(truth, data).bic + 2 * 200 * math.log(1e-3) + 0.01

    table = pd.read_csv(folder / "candidates.csv").set_index("candidate")
    assert table["decision"].notna().all() and table["bic"][summary["best"]] == pytest.approx(
        best.bic
    )
    rival = table.loc[summary["rivals"][0]]
    assert pkdsl.fit(folder / rival["model"], odd).bic == pytest.approx(rival["bic"], abs=0.2)
    page = (folder / "report.html").read_text()
    assert "No network beats the formula" in page and 'id="parameters"' in page


def test_headers_and_units_go_into_the_winner_as_text(data):
    theirs = data.rename(columns={"ID": "Subject no", "DV": 'conc; "free", $x'})
    found = pkdsl.search(
        theirs,
        route="iv",
        columns='id=Subject no, "DV=conc; ""free"", $x"',
        units={"TIME": "h", "DV": "µg/L"},
        networks="skip",
    )
    assert dict(found.best.model.units) == {"TIME": "h", "DV": "µg/L"}
    assert found.best.result["subjects"] == 40 and found.summary["networks"] == []
    assert pkdsl.fit(found.best.model, theirs).ofv == pytest.approx(found.best.ofv, abs=0.01)


def test_held_out_subjects_are_scored_by_a_fit_to_the_others(data):
    study = read_study(data, pkdsl.parse(BOLUS))
    groups = folds_of(study, 0)
    assert len(groups) == 5 and sorted(sum(groups, ())) == list(range(40))
    large = pd.concat([data.assign(ID=data["ID"] + 40 * k) for k in range(11)])
    assert len(folds_of(read_study(large, pkdsl.parse(BOLUS)), 0)) == 2

    shared = Shared(Columns(study, None, ()).table, "model", Options(cov=False))
    ofvs = _refit(shared, Fold(Task(BOLUS, [{}]), groups[0]))["ofvs"]
    is_held = (data["ID"] - 1).isin(groups[0])
    others = pkdsl.fit(pkdsl.parse(BOLUS), data[~is_held])
    assert sum(ofvs) == pytest.approx(
        pkdsl.fit(others.model, data[is_held], maxeval=0).ofv, abs=0.05
    )


def stepwise(data, **more):
    return pkdsl.search(
        pkdsl.parse(BOLUS), data, covariates="SEX,NOISE,SMALL", only="covariates", **more
    )


def test_a_stepwise_search_keeps_the_text_and_names_the_stand_in(data):
    found = stepwise(data, on="CL,V")
    assert found.summary["covariates"] == [["CL", "SEX", "categorical"]]
    assert found.summary["stand_ins"] == [["CL", "SEX", "SMALL"]]
    assert "; my clearance" in found.best.model.text and found.best.model.errors == ("PROP",)
    assert stepwise(data, on="V").summary["covariates"] == []
    assert stepwise(data, backward=1e-30).summary["covariates"] == []


def test_an_interrupted_search_resumes_to_the_same_digits_on_other_threads(
    data, tmp_path, monkeypatch
):
    monkeypatch.setattr("pkdsl.tools.search.report.report_page", lambda *_: "")
    added, add = [], Journal.add

    def counted(journal, task, result):
        if len(added) == 3 and task not in added:
            added.append(task)
            raise KeyboardInterrupt
        added.append(task)
        add(journal, task, result)

    whole = stepwise(data, threads=1)
    monkeypatch.setattr(Journal, "add", counted)
    with pytest.raises(KeyboardInterrupt):
        stepwise(data, threads=2, out=tmp_path)
    with pytest.raises(pkdsl.UsageError, match="holds another run"):
        stepwise(data, on="V", out=tmp_path)
    resumed = stepwise(data, threads=2, out=tmp_path)
    assert set(added[:3]).isdisjoint(added[4:])
    pd.testing.assert_frame_equal(resumed.candidates, whole.candidates, check_exact=True)


def test_a_wrong_error_and_wrong_etas_are_mended():
    """Counts of one kind beside a straight line, with no compartments at all."""
    rng, times = np.random.default_rng(2), np.tile(np.arange(6.0), 40)
    slopes = np.repeat(3 * np.exp(rng.normal(0, 0.4, 40)), 6)
    rows = {
        "ID": np.repeat(np.arange(40), 6),
        "TIME": times,
        "DV": rng.normal(10 + slopes * times, 1),
    }
    model = pkdsl.parse(
        "$THETA BASE = (0, 8), SLOPE = (0, 2)\n$OMEGA ETA_BASE = 0.1\n$SIGMA E = 0.1\n"
        "$ERROR Y = (BASE*EXP(ETA_BASE) + SLOPE*TIME)*(1 + E)"
    )
    found = pkdsl.search(model, rows)
    assert found.summary["etas"] == [["ETA_SLOPE"]] and found.summary["error"] == "additive"


def test_a_discrete_model_gets_its_covariate():
    rng = np.random.default_rng(3)
    arms = np.repeat(np.arange(60) % 2, 8)
    counts = rng.poisson(np.exp(1 + 0.8 * arms + np.repeat(rng.normal(0, 0.4, 60), 8)))
    rows = {"ID": np.repeat(np.arange(60), 8), "ARM": arms, "DV": counts}
    model = pkdsl.parse("$THETA B = 0.5\n$OMEGA ETA = 0.1\n$ERROR Y ~ POISSON(EXP(B + ETA))")
    found = pkdsl.search(model, rows, covariates="ARM")
    assert found.best.method == "QUADRATURE" and found.converged
    assert abs(found.best.parameters["estimate"]["B_ARM"]) == pytest.approx(0.8, abs=0.25)


def test_a_score_test_predicts_the_fall_of_the_ofv(data):
    plain = pkdsl.fit(pkdsl.parse(BOLUS), data)
    wider = plain.model.with_covariate("V", "NOISE", reference=50)
    objective = open_objective(wider, read_study(data, wider), Options())
    ((gain, _),) = scores.score_tests(
        objective, objective.evaluate(objective.transform.start), [["V_NOISE"]]
    )
    assert gain == pytest.approx(plain.ofv - pkdsl.fit(wider, data).ofv, rel=0.1, abs=0.02)


@pytest.mark.parametrize("kind", ABSORPTIONS)
def test_each_absorption_lets_the_whole_dose_in_after_its_mean_time(kind):
    """Also where a RATE column would make a bolus of it. With all values at 1, the mean time in
    central is 1."""
    structure = Structure(absorption=kind, transits=3 * ("transit" in kind))
    model = pkdsl.parse(structure_text(structure, Dosing(True, has_rates=True)))
    times = (np.arange(3000) + 0.5) / 100
    design = {"TIME": [0, *times], "AMT": [1, *0 * times], "RATE": 0}
    levels = pkdsl.simulate(model, design, typical=True)["PRED"].to_numpy()[1:]
    mean = sum({"KA": 1, "TLAG": 1, "MTT": 1, "TK0": 0.5}[name] for name in ABSORPTIONS[kind])
    assert (levels.sum() / 100, levels @ times / 100) == pytest.approx((1, 1 + mean), rel=1e-3)


def test_doses_by_both_routes_are_told_apart(data):
    named = np.where((data["AMT"] > 0) & (data["ID"] > 10), "gut", "plasma")
    found = read_concentrations(data.assign(CMT=named), "oral")
    doses = found.study.records[found.study.records["amount"] > 0]
    assert found.first.is_partly_available and doses["compartment"].tolist() == [1] * 10 + [0] * 30


def test_zeros_before_the_dose_are_left_out_but_censored_rows_stay(data):
    before = data[data["AMT"] > 0].assign(AMT=0, DV=0.0)
    both = pd.concat([before, data]).sort_values("ID", kind="stable")
    found = read_concentrations(both, "iv")
    assert found.study.observed.sum() == 200 and "40 samples of 0" in found.notes[0]
    censored = both.assign(CENS=(both["DV"] == 0) * 1, DV=both["DV"].replace(0, 0.01))
    assert read_concentrations(censored, "iv").study.observed.sum() == 240


def test_a_model_that_predicts_samples_of_zero_exactly_cannot_win():
    """Its likelihood grows without limit as the additive error shrinks."""
    times = np.tile([0.0, 1, 2, 4], 10)
    rows = {
        "ID": np.arange(40) // 4,
        "TIME": times,
        "DV": times * np.random.default_rng(4).normal(1, 0.1, 40),
    }
    model = pkdsl.parse("$THETA S = (0, 1)\n$SIGMA E = 0.1\n$ERROR Y = S*TIME + 1e-17 + E")
    found = pkdsl.search(model, rows, only="error")
    assert found.summary["error"] == "additive"
    assert found.candidates["decision"].str.contains("has no maximum").sum() == 2


def test_gaps_in_a_covariate_are_filled_from_the_subject_or_else_by_the_median(data):
    weight = (data["ID"] + data["TIME"]).where(data["TIME"] != 6).mask(data["ID"] == 40, -99)
    columns = Columns(
        read_concentrations(data.assign(**{"V (kg)": weight}), "iv").study, None, {"V"}
    )
    (covariate,) = columns.covariates(["V"])
    assert (covariate.name, covariate.carry) == ("V_2", "LOCF")
    assert columns.table["V (kg)"][[3, -1]].tolist() == [3, 20] and "ID 40" in columns.notes[1]


@pytest.mark.parametrize(
    ("change", "options", "message"),
    [
        ({"AMT": 0}, {}, "there are no doses"),
        ({"DV": 0}, {}, "no concentrations above 0"),
        ({"DVID": lambda d: 1 + (d["TIME"] > 6)}, {}, "one kind of concentration"),
        ({"DV": lambda d: d["DV"].where(d["TIME"] == 6)}, {}, "every sample is taken 6 after"),
        ({"DV": lambda d: d["DV"].where(d.index < 3)}, {}, "only 2 samples follow a dose"),
        ({}, {"covariates": "WT"}, "there is no column WT"),
        ({}, {"covariates": "ONE"}, "ONE is constant"),
        ({}, {"covariates": "DV"}, "no covariate"),
        (
            {"NOISE": lambda d: d["NOISE"].astype(object).mask(d["ID"] == 3, "n.d.")},
            {"covariates": "NOISE"},
            "ID 3.*'n.d.', among numbers",
        ),
        ({}, {"occasion": "SEX"}, "no subject has observations at two values"),
        ({}, {"route": None}, "--route oral or --route iv"),
        ({}, {"columns": "DV=conc"}, "no column conc, which --columns gives for DV"),
        ({}, {"columns": "conc=DV"}, "the name comes first"),
        ({}, {"units": "mg/L"}, "takes pairs"),
        ({}, {"on": "CL"}, "from your own model"),
        ({}, {"forward": 5}, "between 0 and 1"),
    ],
)
def test_what_cannot_support_a_search_is_named(data, change, options, message):
    with pytest.raises(pkdsl.PkdslError, match=message):
        pkdsl.search(data.assign(**change), **{"route": "iv", **options})


def test_a_missing_column_is_told_how_to_be_named(data):
    with pytest.raises(pkdsl.DataError, match="--columns ID=its_header,DV=its_header"):
        pkdsl.search(data.rename(columns={"ID": "Subject", "DV": "conc"}), route="iv")


def test_a_network_is_not_flagged_for_imitating_correlated_etas(monkeypatch):
    """In this study the etas of CL and VMAX happen to be alike, and the truth is in the space."""
    monkeypatch.syspath_prepend(Path(__file__).parents[2] / "benchmarks")
    studies = importlib.import_module("search_studies")
    drawn = studies.study(8, studies.Plan())
    summary = pkdsl.search(drawn.data, route="iv", networks="check").summary
    (check,) = summary["networks"]
    assert summary["elimination"] == "mixed" and not check["beats_formula"]
    assert "with other etas" in check["verdict"]
