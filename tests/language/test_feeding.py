"""Which compartments hold drug does not depend on how the flows are bracketed."""

import pytest

import pkdsl
from pkdsl.model.feeding import fed_by


def reached(first, second):
    model = pkdsl.parse(
        "$COMPARTMENTS a, b\n$THETA K = 1, K12 = 2, K21 = 3, V = 4, S = 5\n$PK OUT = K + K12\n"
        f"$DES\nDADT(a) = {first}\nDADT(b) = {second}\n$ERROR Y = a + b + OUT"
    )
    return fed_by(model, {0})


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ("-K*a - K12*a + K21*b", "K12*a - K21*b"),
        ("-(K + K12)*a + K21*b", "K12*a - K21*b"),
        ("-(K + K12)/V*a + K21*b", "K12/V*a - K21*b"),
        ("-OUT*a + K21*b", "K12*a - K21*b"),
        ("-K*a - K12*(a - b)", "K12*(a - b)"),
        ("-K*a", "K*(a - b)"),
    ],
)
def test_drug_passes_on(first, second):
    assert reached(first, second) == {0, 1}


@pytest.mark.parametrize("second", ["K21*(a/V - b)", "K21*(1 + S*a) - K21*b", "S*(1 - a) - b"])
@pytest.mark.parametrize("first", ["-(K + K12)*a", "-0.3*a", "-(0.3 + K)*a"])
def test_an_effect_holds_no_drug(first, second):
    assert reached(first, second) == {0}
