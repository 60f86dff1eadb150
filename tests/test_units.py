"""`$UNITS` labels, and `parameters.csv`."""

import pandas as pd
import pytest

import pkdsl
from pkdsl.language import warnings
from pkdsl.model.units import labelled, unit_of

MODEL = """
$INPUT UNITS, DV = conc
$COMPARTMENTS central
$THETA K = (0, 0.1) ; =rate
$OMEGA ETA = 0.1
$SIGMA EPS = 1
$DES DADT(central) = -K*EXP(ETA)*UNITS*central
$ERROR Y = central/10 + EPS
"""
UNITS = '$UNITS TIME = "h", dv = "mg/L", AMT = "mg"\n  K = "1/h", DV_2 = "$\\oops{<b>$"'
REGIMEN = {"dose": 100, "times": "1:9:2", "subjects": 12, "set": {"UNITS": 1}, "seed": 1}


@pytest.fixture(scope="module")
def fit():
    model = pkdsl.parse(MODEL + UNITS)
    return pkdsl.fit(model, pkdsl.simulate(model, **REGIMEN))


def test_units_change_no_number():
    plain, named = (
        pkdsl.simulate(pkdsl.parse(MODEL + u), summary=True, **REGIMEN) for u in ("", UNITS)
    )
    assert named.pop("UNIT").tolist() == ["mg·h/L", "mg/L", "h", "mg/L"]
    pd.testing.assert_frame_equal(plain, named)


def test_a_name_finds_its_unit(fit):
    names = "TAD", "conc", "IPRED", "DOSE", "k", "UNITS"
    assert [unit_of(fit.model, name) for name in names] == ["h", "mg/L", "mg/L", "mg", "1/h", ""]
    assert [unit_of(fit.model, "PRED", endpoint) for endpoint in "12"] == ["mg/L", "$\\oops{<b>$"]
    assert (
        labelled(fit.model, "TIME", "Time (h)") == labelled(fit.model, "TIME", "Time") == "Time (h)"
    )


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("TIME = h", "in quotes"),
        ("DV = mg/L", "in quotes"),
        ('K = "1/h", k = "1/d"', "a unit already"),
    ],
)
def test_mistakes_are_named(line, message):
    with pytest.raises(pkdsl.ModelError, match=message):
        pkdsl.parse(f"{MODEL}$UNITS {line}")


def test_a_name_that_the_model_lacks_gets_a_warning():
    found = warnings(pkdsl.parse(MODEL + UNITS + ', TIEM = "h", conc = "g", central = "mg"'))
    assert [text.split()[-1] for text in found] == ["TIME?", "DV?"]


def test_the_folder_has_the_printed_table(fit, tmp_path):
    assert "TIME in h, DV in mg/L" in repr(fit) and "1/h" in repr(fit)
    file = fit.save(tmp_path / "fit") / "parameters.csv"
    table = pd.read_csv(file, index_col="parameter")
    assert list(table) == list(fit.parameters)
    for column in "estimate", "se":
        assert list(table[column]) == pytest.approx(list(fit.parameters[column]), rel=1e-12)
    assert (table.unit["K"], table.label["K"]) == ("1/h", "'=rate")

    fit.save(tmp_path / "fit", force=True)
    file.write_text("rounded for a paper")
    assert pkdsl.load_fit(tmp_path / "fit").model.units == fit.model.units
    file.unlink()
    assert pkdsl.load_fit(tmp_path / "fit").ofv == fit.ofv
