import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from pkdsl import ModelError

NOISE = " + ETA(1) + EPS(1)"
DATA = {
    "columns": "ID TIME DOSE DV",
    "data": "1,0,5,1\n1,2,0,1\n1,3,7,1\n1,6,0,1\n2,1,0,1\n2,4,9,1\n",
}


@pytest.mark.parametrize(
    ("code", "expected"),
    [
        ("IF (DOSE > 0) TD = TIME\nX = TIME - TD", [0, 2, 0, 3, -2, 0]),
        ("IF (NEWIND < 2) N = 0\nN = N + 1\nX = N", [1, 2, 3, 4, 1, 2]),
        ("IF (NEWIND.NE.2) LAST = 0\nX = TIME - LAST\nLAST = TIME", [0, 2, 1, 3, 1, 3]),
        ("IF (DOSE > 0) X = THETA(1)*DOSE", [10, 10, 14, 14, 14, 18]),
        ("IF (DOSE == 5) X = THETA(1)\nIF (DOSE > 5) X = DOSE - THETA(1)", [2, 2, 5, 5, 5, 7]),
        ("IF (DOSE > 0) X = DOSE*EXP(ETA(1))", [5, 0, 7, 0, 0, 9]),
        ("IF (DOSE > 0) THEN\nX = DOSE*EXP(ETA(1))\nELSE\nX = X\nENDIF", [5, 5, 7, 7, 0, 9]),
        ("IF (THETA(1) > TIME) X = 1\nIF (THETA(1) <= TIME) X = 4", [1, 4, 4, 4, 1, 4]),
        ("X = 10*NIREC + NDREC", [11, 12, 13, 14, 21, 22]),
    ],
)  # fmt: skip
def test_what_a_record_leaves_to_the_next(pred, values, code, expected):
    assert values(pred(f"{code}\nY = X{NOISE}", **DATA)) == pytest.approx(expected)


def test_a_kept_number_becomes_a_column_of_its_own_name(pred):
    translation = pred(f"IF (DOSE > 0) TD = TIME\nY = TIME - TD{NOISE}", **DATA)
    assert translation.data["TD"].tolist() == [0, 0, 3, 3, 3, 4]
    assert "IF" not in translation.text


def test_a_kept_formula_follows_the_parameters(pred, values):
    translation = pred(f"IF (DOSE > 0) X = THETA(1)*DOSE\nY = X{NOISE}", **DATA)
    assert values(translation, TVX=3) == [15, 15, 21, 21, 21, 27]


def test_conditions_that_cover_the_data_add_no_column(pred):
    translation = pred(f"IF (ID == 1) X = 1\nIF (ID == 2) X = THETA(1)\nY = X{NOISE}", **DATA)
    assert list(translation.data) == ["ID", "TIME", "DOSE", "DV", "ID_NUMBER"]


def test_a_kept_error_is_refused_only_if_the_fit_needs_it(pred):
    noise = "IF (NEWIND.NE.2) SUM = 0\nSUM = SUM + EPS(1)\n"
    notes = pred(f"{noise}Y = 1{NOISE}").notes
    assert any("left out" in note and "SUM" in note for note in notes)
    with pytest.raises(ModelError, match="run.ctl:6: error: .*SUM, which carries"):
        pred(f"{noise}Y = SUM{NOISE}")


NAMES = st.sampled_from("ABC")
TERMS = st.sampled_from(["A", "B", "C", "TIME", "DOSE", "1", "THETA(1)"])
TESTS = st.sampled_from(["", "DOSE > 0", "TIME < 3", "NEWIND < 2", "DOSE == 0"])
STATEMENTS = st.tuples(TESTS, NAMES, TERMS, st.sampled_from("+-*"), TERMS)


@settings(max_examples=30, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.lists(STATEMENTS, min_size=1, max_size=4))
def test_any_code_gives_what_running_it_record_by_record_gives(pred, values, statements):
    statements = [*statements, *(("DOSE == 7", name, name, "+", "1") for name in "ABC")]
    state, expected = {"A": 0, "B": 0, "C": 0, "1": 1, "THETA(1)": 2}, []
    for row, line in enumerate(DATA["data"].split()):
        _, time, dose, _ = map(int, line.split(","))
        state |= {"TIME": time, "DOSE": dose}
        holds = {"": True, "DOSE > 0": dose > 0, "TIME < 3": time < 3, "NEWIND < 2": row in (0, 4)}
        holds |= {"DOSE == 0": dose == 0, "DOSE == 7": dose == 7}
        for test, name, left, sign, right in statements:
            x, y = state[left], state[right]
            state[name] = {"+": x + y, "-": x - y, "*": x * y}[sign] if holds[test] else state[name]
        expected.append(state["A"] + 3 * state["B"] + 7 * state["C"])
    lines = [
        f"{test and f'IF ({test})'} {name} = {' '.join(rest)}" for test, name, *rest in statements
    ]
    translation = pred("\n".join([*lines, f"Y = A + 3*B + 7*C{NOISE}"]), **DATA)
    # A long formula that one subject leaves is not passed to the next.
    compared = 4 if any("starts at 0" in note for note in translation.notes) else 6
    assert values(translation)[:compared] == pytest.approx(expected[:compared])
