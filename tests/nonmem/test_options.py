"""Options of `$ESTIMATION` and `$DATA` that change a number."""

import numpy as np
import pytest
from scipy.stats import multivariate_normal

import pkdsl
from pkdsl.errors import DataError, ModelError
from pkdsl.nonmem import translate


@pytest.mark.parametrize(
    ("steps", "method"),
    [
        ("$EST METHOD=SAEM\n$EST METHOD=1", "FOCEI"),
        ("$EST METHOD=1 MAXEVAL=0\n$EST METHOD=IMP\n$EST METHOD=COND MAXEVAL=99", "FOCEI"),
        ("$EST METHOD=ITS NOINTER\n$EST METHOD=IMP\n$EST METHOD=1", "FOCE"),
        ("$EST METHOD=IMPMAP\n$EST METHOD=1 NOINTER", "FOCE"),
        ("$EST METHOD=CHAIN NSAMPLE=5\n$EST METHOD=1", "FOCE"),
        ("$EST METHOD=1 CENTERING\n$EST NOCENTERING", "FOCE"),
        ("$EST METHOD=HYBRID ZERO=(1)\n$EST METHOD=1", "FOCE"),
        ("$EST METHOD=1 GRD=TG(1):TS(2,3) MUM=M(1-3) FORMAT=,1PE15.8 CITER 10", "FOCE"),
        ("$EST METHOD=1 INTER ETADER=3", "LAPLACE"),
        ("$EST METHOD=1 NOABORT PRINT 5 SIG=3 NOTBT NOOMEGABOUNDTEST MSF=a.msf DF=2", "FOCE"),
    ],
)
def test_the_method_of_the_last_step(pred, steps, method):
    assert pred(steps=steps).model.settings.method == method


@pytest.mark.parametrize(
    ("steps", "cause"),
    [
        ("$EST METHOD=1 INTERACTON", "INTERACTON is not an option"),
        ("$EST METHOD=CHAIN\n$EST METHOD=1 MAXEVAL=0", "values from CHAIN"),
        ("$EST METHOD=1 LAPLACE\n$EST METHOD=0", "METHOD=0 with LAPLACIAN"),
        ("$EST METHOD=NUTS OLKJDF=2", "the priors of OLKJDF"),
        ("$EST METHOD=1 MAXEVAL=many", "MAXEVALS needs a number"),
    ],
)
def test_steps_that_are_refused(pred, steps, cause):
    with pytest.raises(ModelError, match=cause):
        pred(steps=steps)


@pytest.mark.parametrize(
    ("steps", "method", "maxeval"),
    [
        ("ITS", "FOCEI", None),
        ("ITS LAPLACE", "LAPLACE", None),
        ("ITS NITER=0|SAEM AUTO=1|IMP EONLY=1", "SAEM", None),
        ("IMPMAP|IMP EONLY=1|BAYES", "NUTS", None),
        ("SAEM|IMP EONLY=1|COND", "FOCEI", None),
        ("SAEM NBURN=0 NITER=0", "IMP", 0),
        ("SAEM MAXEVAL=0|1", "SAEM, FOCEI", None),
        ("1 INTER|1 MAXEVAL=0", "FOCEI", None),
        ("CHAIN NSAMPLE=0|DIRECT", "IMP", None),
    ],
)
def test_the_fewest_steps_that_give_the_last_ones_answer(pred, steps, method, maxeval):
    records = "".join(f"$EST METHOD={step}\n" for step in steps.split("|"))
    settings = pred(steps=records).model.settings
    assert (settings.method, settings.maxeval, settings.eonly) == (method, maxeval, "," in method)


@pytest.mark.parametrize("steps", ["$EST METHOD=1 NOCOV=1\n$COV", "$EST METHOD=1\n$COV NOFCOV"])
def test_a_covariance_step_that_is_switched_off(pred, steps):
    assert pred(steps=steps).model.settings.covariance == "NONE"


Y = np.array([[2.5, 1.6], [1.1, 2.2], [3.4, 2.9], [0.7, 1.5], [2.1, 2.4], [2.6, 3.3]])
TREATED = np.array([0, 1, 1, 1, 0, 1])


@pytest.fixture
def two_groups(write, tmp_path):
    """Fits a linear model whose eta only the treated have, from the written `.pkm` file."""

    def fit(options):
        rows = [f"{k + 1},{y},{TREATED[k]}" for k in range(len(Y)) for y in Y[k]]
        path = write(
            "$PROB\n$INPUT ID DV TRT\n$DATA d.csv\n$PRED Y = THETA(1) + TRT*ETA(1) + EPS(1)\n"
            f"$THETA 2\n$OMEGA 0.5\n$SIGMA 0.25\n$EST METHOD=1 MAXEVAL=0 {options}",
            "\n".join(rows),
        )
        model = pkdsl.import_nonmem(path, out=tmp_path / f"run{options}".replace("=", ""))
        return pkdsl.fit(model, model.with_name("data.csv"))

    return fit


def test_lntwopi_gives_the_whole_likelihood(two_groups):
    laws = (multivariate_normal([2, 2], 0.25 * np.eye(2) + 0.5 * treated) for treated in TREATED)
    shares = [-2 * law.logpdf(y) for law, y in zip(laws, Y, strict=True)]
    plain, whole = two_groups("OLNTWOPI"), two_groups("LNTWOPI")
    assert whole.ofv == pytest.approx(sum(shares))
    assert whole.etas["OBJ"].tolist() == pytest.approx(shares)
    assert whole.trace["ofv"].iloc[-1] == pytest.approx(whole.ofv)
    assert plain.ofv == pytest.approx(sum(shares) - Y.size * np.log(2 * np.pi))
    assert whole.aic == pytest.approx(sum(shares) + 2 * 3)
    assert (whole.aic, whole.bic) == pytest.approx((plain.aic, plain.bic))


@pytest.mark.parametrize(("option", "counted"), [("", TREATED >= 0), ("ETASTYPE=1", TREATED == 1)])
def test_whose_etas_count_towards_shrinkage(two_groups, option, counted):
    etas = TREATED * (Y.mean(axis=1) - 2) * 0.5 / (0.5 + 0.25 / 2)
    (omega,) = two_groups(option).result["omega"].values()
    assert omega["shrinkage"] == pytest.approx(1 - etas[counted].std(ddof=1) / 0.5**0.5)


BOLUS = "$SUB ADVAN1\n$PK K = THETA(1)*EXP(ETA(1))"


@pytest.mark.parametrize("evid", [3, 4])
def test_clock_times_count_from_each_reset(predpp, evid):
    data = f"1,22:00,1,9,.\n1,23:30,0,.,2\n1,8:00,{evid},{9 * (evid == 4)},.\n1,10:15,0,.,2\n"
    translation = predpp(BOLUS, columns="ID TIME EVID AMT DV", data=data)
    assert translation.data["TIME"].tolist() == [0, 1.5, 0, 2.25]


def test_times_in_hours_do_not_restart(predpp):
    data = "1,5,1,9,.\n1,24,4,9,.\n1,26,0,.,2\n"
    translation = predpp(BOLUS, columns="ID TIME EVID AMT DV", data=data)
    assert translation.data["TIME"].tolist() == [5, 24, 26]


@pytest.mark.parametrize(("label", "days"), [("DATE", 1), ("DAT1", 31)])
def test_the_label_says_which_of_day_and_month_is_first(pred, label, days):
    data = "1,1/1/21,8:00,1\n1,1/2/21,8:00,2\n"
    translation = pred(columns=f"ID {label}=DROP TIME DV", data=data)
    assert translation.data["TIME"].tolist() == [0, 24 * days]


def test_only_a_comment_may_be_in_another_encoding(write):
    text = (
        "$PROB Zürich\n$INPUT ID DV SITE=DROP\n$DATA d.csv {}\n$PRED Y = THETA(1) + EPS(1) ; µg\n"
    )
    text += "$THETA 1\n$SIGMA 1\n$EST"
    path = write("", "1,2,Bern\n2,3,Bern\n")
    path.write_bytes(text.format("").encode("latin-1"))
    assert translate(path).data["DV"].tolist() == [2, 3]
    path.write_bytes(text.format("IGNORE=(SITE.EQ.Zürich)").encode("latin-1"))
    with pytest.raises(ModelError, match=r"run.ctl:3: .*UTF-8"):
        translate(path)
    path.write_bytes(text.format("IGNORE=(SITE.EQ.Zürich)").encode())
    path.with_name("d.csv").write_bytes("1,2,Bern\n2,3,Zürich\n".encode("latin-1"))
    with pytest.raises(DataError, match=r"d.csv:2: .*UTF-8"):
        translate(path)


@pytest.mark.parametrize("code", ["IF (M.GT.3) EXIT 1 10", "IF (M.GT.3) THEN\nEXIT\nENDIF"])
@pytest.mark.parametrize(("data", "highest"), [("1,1\n2,3", 2), ("1,4\n2,6", 3)])
def test_a_fit_keeps_away_from_exit(write, code, data, highest):
    path = write(
        f"$PROB\n$INPUT ID DV\n$DATA d.csv\n$PRED M = THETA(1)\n{code}\nY = M + EPS(1)\n"
        "$THETA 1\n$SIGMA 1 FIX\n$EST",
        data,
    )
    (theta,) = pkdsl.fit(path).model.thetas
    assert highest - 0.1 < theta.value < highest + 1e-4


def test_refits_have_the_constant_too(pred, tmp_path):
    data = "\n".join(f"{k + 1},0,{y}" for k in range(len(Y)) for y in Y[k])
    ofvs = []
    for option in ("", "LNTWOPI"):
        translation = pred(data=data, steps=f"$EST METHOD=1 {option}")
        fit = pkdsl.fit(translation.model, translation.data, starts=2, seed=1)
        ofvs.append([fit.ofv, *fit.result["starts"]["ofvs"]])
    assert np.diff(ofvs, axis=0) == pytest.approx(Y.size * np.log(2 * np.pi), abs=1e-3)
