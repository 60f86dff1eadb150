import hashlib
import re
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner

import pkdsl
from pkdsl.cli import main
from pkdsl.results.diagnostics.concerns import concerns
from pkdsl.tools import report as reporting

MIXED = """
$THETA A = 10
$OMEGA ETA = 4
$SIGMA EPS = 1
$ERROR
  IF (DVID == 1) Y = A - TIME + ETA + EPS
  IF (DVID == 2) LIKELIHOOD = DV*EXPIT(ETA) + (1 - DV)*EXPIT(-ETA)
"""


@pytest.fixture
def no_plots(monkeypatch):
    monkeypatch.setattr(reporting, "gallery", lambda *_: {})


def figures(html):
    """How many each section has."""
    sections = re.findall(r'(?s)<section id="(\w+)">(.*?)</section>', html)
    return {name: body.count("<figure>") for name, body in sections}


def test_a_sound_fit_needs_no_attention(library, no_plots):
    assert pkdsl.report(library("theophylline")).attention == []


def test_what_needs_attention(line_data, line_text, no_plots):
    def attention(text, data, **options):
        return " ".join(pkdsl.report(pkdsl.fit(pkdsl.parse(text), data, **options)).attention)

    data = line_data()
    assert "did not converge" in attention(line_text.replace("A = 10", "A = 90"), data, maxeval=2)
    assert "Nothing was estimated" in attention(line_text, data, maxeval=0)
    assert "B is on its bound" in attention(line_text.replace("B = -1", "B = (0, 1)"), data)
    assert "apart" in attention(line_text, data.assign(TIME=data.TIME + 200))
    bent = attention(line_text, data.assign(DV=data.DV + 2 * (data.TIME == 2)))
    assert "the model predicts too little where Time is 2 " in bent


def test_high_shrinkage(line_data, line_text, at_truth):
    fit = at_truth(line_data(), line_text.replace("EPS = 1", "EPS = 100"))
    shrinkage = fit.parameters.shrinkage["ETA"]
    assert f"Shrinkage is high for ETA ({shrinkage:.0%})" in " ".join(concerns(fit))
    result = fit.result | {"omega": {"ETA": fit.result["omega"]["ETA"] | {"shrinkage": 0.29}}}
    assert "Shrinkage is high" not in " ".join(concerns(replace(fit, result=result)))


def test_the_command_replaces_its_own_report_and_nothing_else(library, tmp_path, no_plots):
    folder = library("theophylline").save(tmp_path / "fit")

    def status(*more):
        return CliRunner().invoke(main, ["report", str(folder), *map(str, more)]).exit_code

    assert (status(), status()) == (0, 0)
    html = (folder / "report.html").read_text(encoding="utf-8")
    assert hashlib.sha256((folder / "data.csv").read_bytes()).hexdigest() in html
    (folder / "report.html").write_text("my notes")
    assert status() == status("--out", folder / "model.pkm", "--force") == 2
    assert status("--out", tmp_path / "r.html", "--replicates", 3) == 2
    assert (folder / "report.html").read_text() == "my notes"
    assert status("--force") == 0


def test_intervals_of_resampling_are_shown_if_they_are_this_fits(library, tmp_path, no_plots):
    fit = library("theophylline")
    folder, estimate = fit.save(tmp_path / "fit"), fit.parameters.estimate["TVCL"]
    for name, value in ("bootstrap", estimate), ("sir", estimate + 0.1):
        (folder / name).mkdir()
        row = {"parameter": "TVCL", "estimate": value, "lower": 1.234, "upper": 5.678}
        pd.DataFrame([row]).to_csv(folder / name / "intervals.csv", index=False)
    report = pkdsl.report(folder)
    assert report.html.count("1.234 to 5.678") == report.html.count("Bootstrap interval") == 1
    assert "SIR interval" not in report.html
    assert "sir/intervals.csv" in report.attention[0]


def test_a_fit_by_loss_has_residuals_but_no_simulation(line_data):
    text = "$THETA A = 1\n$ERROR Y = A - TIME\n$ESTIMATION LOSS = MSE"
    fit = pkdsl.fit(pkdsl.parse(text), line_data(subjects=2))
    html = pkdsl.report(fit).html
    assert [figures(html)[name] for name in ("goodness", "vpc", "individuals")] == [3, 0, 1]
    assert "no error model to simulate from" in html
    with pytest.raises(pkdsl.UsageError, match="no error model"):
        pkdsl.vpc(fit)


def test_a_network_has_its_section_and_its_weights_are_folded_away(line_data, line_text):
    text = line_text.replace("  B = -1\n", "").replace("B*TIME", "NN(TIME, hidden = 3)")
    html = pkdsl.report(pkdsl.fit(pkdsl.parse(text), line_data(subjects=3)), replicates=50).html
    assert figures(html)["networks"] == 1
    assert html.index("<details>") < html.index("$WEIGHTS")


def test_a_likelihood_is_checked_only_if_it_can_be_drawn(line_data, at_truth, library):
    data = line_data(subjects=3).assign(DVID=lambda d: 1 + (d.TIME == 6))
    fit = at_truth(data.assign(DV=np.where(data.DVID == 2, data.ID % 2, data.DV)), MIXED)
    assert pkdsl.npde(fit).notna().equals(data.DVID == 1)
    assert set(pkdsl.vpc(fit).table.endpoint) == {"DVID 1", "DVID 2"}
    html = pkdsl.report(library("time_to_event")).html
    assert [figures(html)[name] for name in ("goodness", "structure", "convergence")] == [0, 1, 1]
    assert "every observation of this fit is a LIKELIHOOD" in html


def test_data_without_time_are_plotted_against_pred(line_data):
    text = "$INPUT X\n$THETA A = 1\n$SIGMA E = 1\n$ERROR Y = A - X + E"
    fit = pkdsl.fit(pkdsl.parse(text), line_data(subjects=8).rename(columns={"TIME": "X"}))
    html = pkdsl.report(fit, replicates=100).html
    assert [figures(html)[name] for name in ("goodness", "vpc", "individuals")] == [3, 1, 0]
    assert pkdsl.vpc(fit, against="X").table.middle.unique().tolist() == [0, 1, 2, 4, 6]
