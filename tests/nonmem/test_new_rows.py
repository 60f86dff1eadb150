"""A stream and its import on regimens and designs, against closed forms."""

import runpy

import numpy as np
import pandas as pd
import pytest

import pkdsl
from pkdsl.errors import DataError, UsageError

STUDY = "ID,TIME,AMT,DV,WT\n1,0,100,.,70\n1,2,.,2.1,70\n2,0,100,.,70\n2,12,.,0.8,70\n"
STEADY = {"every": 12, "ss": True, "times": "0:12:1", "typical": True}


@pytest.fixture
def stream(write):
    """Elimination at 0.1 from a volume of 40."""

    def stream(pk="", data=STUDY, columns=None, error="Y = F + EPS(1)", options="", ending=""):
        columns = columns or data.partition("\n")[0].replace(",", " ")
        return write(
            f"$PROB\n$INPUT {columns}\n$DATA d.csv IGNORE=@ {options}\n$SUB ADVAN1\n$PK\n"
            f"K = THETA(1)*EXP(ETA(1))\nV = 40\n{pk}\nS1 = V\n$ERROR\n{error}\n$THETA 0.1\n"
            f"$OMEGA 0.1\n$SIGMA 1\n$EST METHOD=1 INTER MAXEVAL=0 {ending}",
            data,
        )

    return stream


def imported(path):
    return pkdsl.import_nonmem(path, out=path.parent / "imported")


def means(metric, *given, **options):
    table = pkdsl.simulate(*given, summary=True, **options)
    return table.MEAN[metric == table.METRIC].tolist()


@pytest.mark.parametrize("when", ["NEWIND.NE.2", "TIME.EQ.0"])
def test_a_kept_covariate_follows_set(stream, when):
    path = stream(f"IF ({when}) BWT = WT\nV = V*BWT/70")
    study, heavy = path.parent / "d.csv", {"set": {"WT": 140}}
    rows = pkdsl.simulate(path, study, typical=True, **heavy)
    assert rows.IPRED[0] == pytest.approx(100 / 80)
    for covariates in study, None:
        found = means("Cmax", path, dose=100, covariates=covariates, **heavy, **STEADY)
        assert found == pytest.approx([100 / 80 / (1 - np.exp(-1.2))])
    model = imported(path)
    with pytest.raises(UsageError, match="BWT, which was worked out from .*WT"):
        pkdsl.simulate(model, model.parent / "data.csv", **heavy)


def test_a_kept_dose_follows_the_regimen(stream):
    path = stream("IF (AMT.GT.0) DOS = AMT\nF1 = 1 - DOS/(DOS + 300)")
    for covariates in None, path.parent / "d.csv":
        found = means("AUC", path, dose=[100, 900], covariates=covariates, **STEADY)
        assert found == pytest.approx([18.75, 56.25], rel=0.01)
    model = imported(path)
    with pytest.raises(UsageError, match="--set DOS="):
        pkdsl.simulate(model, dose=900, covariates=model.parent / "data.csv", **STEADY)
    found = means("AUC", model, dose=900, set={"DOS": 900}, **STEADY)
    assert found == pytest.approx([56.25], rel=0.01)


def test_a_time_after_dose_in_the_table_of_a_single_dose_study(stream, caplog):
    path = stream("IF (AMT.GT.0) TDOS = TIME\nSINCE = TIME - TDOS", ending="\n$TABLE SINCE")
    design = {"TIME": [0, 5, 12, 15], "AMT": [100, 0, 100, 0]}
    assert pkdsl.simulate(path, design, typical=True).SINCE.tolist() == [0, 5, 0, 3]
    regimen = {"dose": 100, "every": 12, "doses": 2, "times": [5, 15], "typical": True}
    assert pkdsl.simulate(path, **regimen).SINCE.tolist() == [0, 5, 0, 3]
    model = imported(path)
    assert "SINCE" not in pkdsl.simulate(model, design, typical=True)
    assert "SINCE" not in pkdsl.simulate(model, **regimen)
    assert "SINCE" not in pkdsl.predict(model, design, samples=10)
    assert "SINCE is left out" in caplog.text


@pytest.mark.parametrize(
    ("rates", "is_bolus"), [((0, 0), True), ((0, -2), True), ((-2, -2), False)]
)
def test_a_modelled_duration_is_used_as_in_the_study(stream, rates, is_bolus):
    rows = "".join(f"{k},0,100,{rate},.\n{k},1,.,.,2\n" for k, rate in enumerate(rates))
    path = stream("D1 = 8", "ID,TIME,AMT,RATE,DV\n" + rows)
    bolus, infused = 2.5 * np.exp(-0.1), 100 / 8 / 4 * (1 - np.exp(-0.1))
    design, expected = {"TIME": [0, 1], "AMT": [100, 0]}, bolus if is_bolus else infused
    for model in path, imported(path):
        for rows, wanted in (design, expected), (design | {"RATE": [-2, 0]}, infused):
            assert pkdsl.simulate(model, rows, typical=True).IPRED[1] == pytest.approx(wanted)
        found = pkdsl.simulate(model, dose=100, times=[1], typical=True)
        assert found.IPRED[1] == pytest.approx(expected)
    pkdsl.export(path, to="scipy", out=path.parent / "exported.py")
    exported = runpy.run_path(str(path.parent / "exported.py"))
    assert exported["predict"](design)[1] == pytest.approx(expected, rel=1e-5)


@pytest.mark.parametrize(
    ("columns", "options"),
    [
        ("ID TIME AMT=DROP OTHER=AMT RATE DV", ""),
        ("ID TIME AMT OTHER=DV RATE DV=DROP", ""),
        ("ID TIME AMT OTHER RATE=DROP DV", ""),
        (None, "TRANSLATE=(TIME/24)"),
        (None, "IGNORE=(ID.EQ.2)"),
    ],
)
def test_the_import_does_not_misread_the_streams_file(stream, columns, options):
    data = "ID,TIME,AMT,OTHER,RATE,DV\n1,0,100,250,5,.\n1,2,.,.,.,5\n2,0,9,9,5,.\n2,2,.,.,.,1\n"
    path = stream("", data, columns, options=options)
    model, raw = imported(path), path.parent / "d.csv"
    for table in raw, pd.read_csv(raw, na_values="."):
        with pytest.raises(DataError, match="through \\$INPUT"):
            pkdsl.simulate(model, table)
    own = pkdsl.simulate(model, model.parent / "data.csv", typical=True)
    assert own.PRED.tolist() == pytest.approx(pkdsl.simulate(path, raw, typical=True).PRED.tolist())


def test_a_file_that_reads_the_same_by_header_is_taken(stream):
    path = stream(columns="ID TIME AMT DV WT=DROP", options="IGNORE=(ID.EQ.3)")
    assert len(pkdsl.simulate(imported(path), path.parent / "d.csv")) == 4


@pytest.mark.parametrize("clause", ["", ".OR.ICALL.EQ.4"])
def test_m3_code_is_simulated_without_censoring(stream, clause):
    data = "ID,TIME,AMT,DV,BLQ\n" + "".join(
        f"{k},0,100,.,0\n{k},2,.,2,0\n{k},24,.,0.3,{k}\n" for k in (0, 1)
    )
    error = f"IF (BLQ.EQ.0{clause}) THEN\nF_FLAG = 0\nY = F + EPS(1)\nELSE\nF_FLAG = 1\n"
    path = stream("", data, error=error + "Y = PHI(0.3 - F)\nENDIF", ending="LAPLACE")
    troughs = means("Trough", path, path.parent / "d.csv", typical=True)
    assert troughs == pytest.approx([2.5 * np.exp(-2.4)])
    peaks = means("Cmax", path, dose=100, times="0:24:1", set={"BLQ": 0}, typical=True)
    assert peaks == pytest.approx([2.5])
    rows = pkdsl.simulate(path, path.parent / "d.csv", seed=1)
    assert rows.DV[rows.TIME > 0].notna().all() and not rows.BLQ.any()
    assert pkdsl.vpc(pkdsl.fit(path), replicates=40) is not None


def test_a_flag_for_categories_stays(stream):
    data = "ID,TIME,AMT,DV,TYPE\n1,0,100,.,0\n1,2,.,2,0\n1,3,.,0,1\n1,4,.,1,1\n"
    error = "IF (TYPE.EQ.0) THEN\nF_FLAG = 0\nY = F + EPS(1)\nELSE\nF_FLAG = 1\n"
    path = stream("", data, error=error + "Y = PHI((2*DV - 1)*F)\nENDIF", ending="LAPLACE")
    assert pkdsl.simulate(path, path.parent / "d.csv", typical=True).TYPE.tolist() == [0, 0, 1, 1]
