"""What is said of outcomes that have no likelihood, or a scale that starts too low."""

import math

import pytest

import pkdsl


def evaluated(text, times, values):
    data = {"ID": range(len(times)), "TIME": times, "DV": values}
    return pkdsl.fit(pkdsl.parse(text), data, maxeval=0, cov=False)


@pytest.mark.parametrize(
    ("hazard", "time", "dv", "message"),
    [
        ("T**(-0.3)", 0, 1, "at time 0, and the hazard of line 2 is inf .*\n.*Weibull"),
        ("(3 - T)", 3, 1, "is 0 at this event"),
        ("MAX(0, T - 2)", 1, 2, "is 0 all through"),
        ("((T - 2)**2 - 0.5)", 4, 1, "falls below 0 before this row, and is back at 0.35"),
    ],
)
def test_an_impossible_event_is_explained(hazard, time, dv, message):
    with pytest.raises(pkdsl.ModelError, match=message):
        evaluated(f"$THETA L = (0, 0.1)\n$ERROR Y ~ EVENT(L*{hazard})", [time], [dv])


def test_a_scale_whose_first_category_is_empty_gets_a_warning():
    text = "$THETA C = -1\n$ERROR Y ~ ORDINAL(0, C, 0, 1)"
    (warning,) = evaluated(text, [0] * 3, [1, 2, 3]).warnings
    assert "first cut point has no data" in warning and "first = 1" in warning
    assert not evaluated(text, [0] * 3, [0, 2, 3]).warnings


def test_an_if_for_each_class_needs_no_else():
    text = "$THETA A = 1\n$SIGMA E = 1\n$MIXTURE G a = 0.3, b = 0.7\n"
    text += '$ERROR\n  IF (G == "a") Y = A + E\n'
    pair = evaluated(text + '  IF (G == "b") Y = 2*A + E', [0], [1])
    assert pair.ofv == pytest.approx(-2 * math.log(0.3 + 0.7 * math.exp(-0.5)))
    for rest in "", '  IF (G == "b") LOG(Y) = A + E':
        with pytest.raises(pkdsl.ModelError, match="cannot depend on G"):
            pkdsl.parse(text + rest)
