"""`fit --fix-from`."""

import pytest

import pkdsl

FIRST = (
    "$THETA A = 1.5\n$OMEGA BLOCK\nU = 0.2\nV = 0.1, 0.3\n$SIGMA E = 0.4\n$ERROR\nY = A + U + V + E"
)
DATA = {"ID": [1, 1, 2, 2], "DV": [1, 2, 4, 3]}


@pytest.fixture(scope="module")
def first():
    return pkdsl.fit(pkdsl.parse(FIRST), DATA, maxeval=0, cov=False)


def test_parameters_of_the_same_names_are_fixed_in_the_text(first, tmp_path):
    text = "$THETA a = (0, 9), B = 1 ; new\n$OMEGA BLOCK\nV = 1\nU = 0.5, 1\n$SIGMA E = 1\n"
    model = pkdsl.parse(text + "$ERROR\nY = a + B + U + V + E")
    pkdsl.fit(model, DATA, fix_from=first, out=tmp_path / "fit")
    found = pkdsl.load_fit(tmp_path / "fit").parameters
    fixed = {"a": 1.5, "V": 0.3, "U,V": 0.1, "U": 0.2, "E": 0.4}
    assert found.estimate[found.fixed].to_dict() == fixed
    assert found.estimate["B"] == pytest.approx(1, abs=1e-3)


@pytest.mark.parametrize(
    ("declared", "message"),
    [
        ("$THETA B = 1", "no parameter of"),
        ("$THETA A = (2, 3)", "outside its bounds"),
        ("$OMEGA BLOCK\nU = 1\nW = 0.1, 1", "has no W"),
        ("$OMEGA U = 1, V = 1", "correlated"),
    ],
)
def test_what_cannot_be_carried_over_is_refused(first, declared, message):
    with pytest.raises(pkdsl.UsageError, match=message):
        pkdsl.fit(pkdsl.parse(f"{declared}\n$ERROR\nY ~ POISSON(2)"), DATA, fix_from=first)
