import io

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import pkdsl
from pkdsl import plots
from pkdsl.drawing.marks import smoothed
from pkdsl.model.flows import flows
from pkdsl.plots.report.equations import equations

DECAY = """
$COMPARTMENTS central, lost
$OMEGA ETA = 0.1
$SIGMA E = 1
$DES
  DADT(central) = -0.1*EXP(ETA)*central
  DADT(lost) = 0.1*EXP(ETA)*central
$ERROR
  Y = central + E
  IF (CMT == 2) Y = lost + E
"""


def line(axes, label):
    (found,) = (line for line in axes.lines if line.get_label() == label)
    return found.get_xydata()[np.isfinite(found.get_xydata()).all(axis=1)].T


def dots(axes):
    return next(line for line in axes.lines if line.get_marker() == "o").get_xydata()


def test_points_are_the_endpoints_rows_of_the_table(library):
    fit = library("effect_compartment")
    rows = fit.table.assign(NPDE=pkdsl.npde(fit, replicates=100)).query("DVID == 2")
    figure = plots.predictions(fit, endpoint=2, log=True)
    assert figure.axes[0].get_xscale() == figure.axes[0].get_yscale() == "log"
    for axes, name in zip(figure.axes, ["PRED", "IPRED"], strict=True):
        assert_allclose(dots(axes), rows[[name, "DV"]])
    panels = plots.residuals(fit, "2", replicates=100).axes
    assert_allclose(dots(panels[0]), rows[["TIME", "CWRES"]])
    assert_allclose(dots(panels[-1]), rows[["PRED", "NPDE"]])


def test_profiles_follow_the_closed_form_for_each_endpoint():
    columns = {"TIME": [0, 5, 9, 30], "AMT": [100, 0, 0, 0], "CMT": [1, 1, 2, 1]}
    columns |= {"ADDL": [2, 0, 0, 0], "II": [12, 0, 0, 0], "DV": [np.nan, 55, 65, 70]}
    fit = pkdsl.fit(pkdsl.parse(DECAY), pd.DataFrame(columns).assign(ID=1), maxeval=0)
    for label, rate in ("PRED", 0.1), ("IPRED", 0.1 * np.exp(fit.etas.ETA[0])):
        for endpoint in 1, 2:
            (axes,) = plots.individuals(fit, endpoint).axes
            time, y = line(axes, label)
            time, y = time[time % 12 > 0], y[time % 12 > 0]
            ages = time[:, None] - [0, 12, 24]
            left = np.exp(-rate * ages)
            exact = 100 * ((ages > 0) * (left if endpoint == 1 else 1 - left)).sum(axis=1)
            assert len(time) > 200
            assert_allclose(y, exact, rtol=1e-5)
    assert line(axes, "Dose")[0].tolist() == [0, 12, 24]


def test_profiles_pass_through_ipred_on_every_occasion(library):
    fit = library("between_occasion")
    time, y = line(plots.individuals(fit, subjects=[7]).axes[0], "IPRED")
    rows = fit.table.query("ID == '7'").dropna(subset="IWRES")
    assert_allclose(y[np.isin(time, rows.TIME)], rows.IPRED, rtol=1e-5)


def test_a_large_study_is_shown_from_its_best_fit_to_its_worst(line_data, at_truth):
    fit = at_truth(line_data())
    errors = (fit.table.IWRES**2).groupby(fit.table.ID).mean()
    titles = [axes.get_title() for axes in plots.individuals(fit).axes]
    assert (len(titles), titles[0], titles[-1]) == (
        16,
        f"ID {errors.idxmin()}",
        f"ID {errors.idxmax()}",
    )


def test_etas_against_covariates(line_data, at_truth):
    data = line_data().assign(WT=lambda d: d.ID + 50.0, SEX=lambda d: np.where(d.ID % 2, "F", "M"))
    fit = at_truth(data.assign(VISIT=data.TIME))
    weight, sex = plots.eta_covariates(fit).axes
    assert weight.get_title() == f"r = {np.corrcoef(np.arange(40), fit.etas.ETA)[0, 1]:.2f}"
    assert [label.get_text() for label in sex.get_xticklabels()] == ["F", "M"]
    assert len(plots.eta_covariates(fit, ["sex"]).axes) == 1


def test_the_trend_reproduces_a_line():
    x = np.random.default_rng(0).exponential(size=200).round(1)
    places, fitted = smoothed(x, 3 - 2 * x)
    assert_allclose(fitted, 3 - 2 * places, atol=1e-6)


def test_users_text_is_never_parsed_in_a_figure(line_data, at_truth):
    odd = r"$\nope{$"
    data = line_data(subjects=2).assign(ID=lambda d: odd + d.ID.astype(str))
    fit = at_truth(data.assign(**{odd: data.ID}))
    figures = plots.individuals(fit), plots.eta_covariates(fit), plots.vpc(fit, by=odd)
    for figure in figures:
        figure.savefig(io.BytesIO(), dpi=20)
    assert figures[0].axes[0].get_title() == f"ID {odd}1"


@pytest.mark.parametrize(
    ("draw", "message"),
    [
        (lambda fit: plots.individuals(fit, subjects=["x"]), "has no ID x"),
        (lambda fit: plots.eta_covariates(fit, ["WT"]), "not among the covariates"),
        (plots.eta_pairs, "no two etas"),
        (plots.convergence, "no iterations"),
        (plots.compartments, "not 0"),
        (lambda fit: plots.predictions("run1"), "use load_fit"),
    ],
)
def test_refusals(line_data, at_truth, draw, message):
    with pytest.raises(pkdsl.UsageError, match=message):
        draw(at_truth(line_data()))


@pytest.mark.parametrize(
    ("code", "expected"),
    [
        ("DADT(a) = -(K + L)*a + M*b\nDADT(b) = L*a - M*b", "a>b b>a a>"),
        ("N = K + L\nDADT(a) = -N*a\nDADT(b) = L*a", "a>b a>"),
        ("F = K*(a - b/L)\nDADT(a) = -F - M*a\nDADT(b) = F", "a>b b>a a>"),
        ("DADT(a) = -K*a\nDADT(b) = (1 - L)*K*a - M*b", "a>b a> b>"),
        ("DADT(a) = -K*a\nDADT(b) = L*(1 - a/(a + 1)) - M*b", "a> >b b> a~b"),
        ("F = NN(a)\nDADT(a) = -F\nDADT(b) = F - K*b", "a>bF b>"),
        ("F = NN(a)\nDADT(a) = -K*a\nDADT(b) = L - M*b*(1 + F)", "a> >b b> b>F a~b"),
        ("DADT(a) = -K*a\nDADT(b) = 0\nIF (T > 2) DADT(b) = K*a", "a>b"),
    ],
)
def test_flows(code, expected):
    thetas = "$THETA\nK = 1\nL = 0.5\nM = 1\n"
    model = pkdsl.parse(f"$COMPARTMENTS a, b\n{thetas}$DES\n{code}\n$ERROR Y = b")
    names = {0: "a", 1: "b", None: ""}
    found = {
        names[f.source] + ">~"[f.rate is None] + names[f.target] + "".join(f.networks)
        for f in flows(model)
    }
    assert found == set(expected.split())


def test_equations_are_typeset_but_for_those_with_strings():
    code = 'IF (S == "$\\x") THEN\nY = NN(a_1)**2 + EPS\nELSE\nY = MAX(a_1, 1e-8)\nEND IF'
    text = f"$INPUT S\n$COMPARTMENTS a_1\n$SIGMA EPS = 1\n$DES DADT(a_1) = -a_1\n$ERROR\n{code}"
    sections = equations(pkdsl.parse(text))
    assert b"<svg" in sections["Differential equations"][0].svg
    shown = [(line.depth, line.keyword, bool(line.svg)) for line in sections["Observation"]]
    assert shown == [(0, "IF", False), (1, "", True), (0, "ELSE", False), (1, "", True)]
