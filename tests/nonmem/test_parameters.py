from math import inf

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from pkdsl import ModelError
from pkdsl.language.syntax.printer import show
from pkdsl.language.syntax.tree import Number
from pkdsl.nonmem.translation.naming import name_from_comment


@pytest.mark.parametrize(
    ("record", "expected"),
    [
        ("2", [(-inf, 2, inf, False)]),
        ("(0,2) (0 2 5)", [(0, 2, inf, False), (0, 2, 5, False)]),
        ("(-INF,-2.7,0) (-1000000,1,1000000)", [(-inf, -2.7, 0, False), (-inf, 1, inf, False)]),
        ("2 FIX 3FIXED (4 FIX) (1.1, FIX)", [(-inf, v, inf, True) for v in (2, 3, 4, 1.1)]),
        ("(0,1) FIX", [(0, 1, inf, True)]),
        ("(2,2,2) (0,0) FIX", [(-inf, 2, inf, True), (-inf, 0, inf, True)]),
        ("(0,1)x2 (5 FIX) X 2", [(0, 1, inf, False)] * 2 + [(-inf, 5, inf, True)] * 2),
        ("(1,,3) .5D1 NUMBERPOINTS=9", [(1, 2, 3, False), (-inf, 5, inf, False)]),
        ("(0, ; low\n 2,\n 9)\n$THE 3", [(0, 2, 9, False), (-inf, 3, inf, False)]),
    ],
)  # fmt: skip
def test_forms_of_theta(pred, record, expected):
    thetas = pred(theta=f"$THETA {record}").model.thetas
    assert [(t.lower, t.value, t.upper, t.fixed) for t in thetas] == expected


@pytest.mark.parametrize(
    "record",
    [
        "BLOCK(2) 0.64 -0.24 0.25",
        "STANDARD BLOCK(2) 0.8 -0.24 0.5",
        "BLOCK(2) SD CORR 0.8 -0.6 0.5",
        "BLOCK(2) 0.64 -0.6 0.25 VARIANCE CORRELATION",
        "CHOLESKY BLOCK(2) 0.8 -0.3 0.4",
        "BLOCK(2)\n A= 0.64\n B= -0.24, 0.25",
    ],
)
def test_scales_of_a_block(pred, record):
    (block,) = pred(omega=f"$OMEGA {record}").model.omegas
    assert [*block.rows[0], *block.rows[1]] == pytest.approx([0.64, -0.24, 0.25])


def test_diagonal_values_have_options_of_their_own(pred):
    blocks = pred(omega="$OMEGA DIAG(5) 0.1 (SD 3) 2 FIX (0.2)x2\n$OMEGA 0 FIX").model.omegas
    expected = [(0.1, False), (9, False), (2, True), (0.2, False), (0.2, False), (0, True)]
    assert [(block.rows[0][0], block.fixed) for block in blocks] == expected


def test_values_names_and_zeros(pred):
    omega = "$OMEGA BLOCK(2) NAMES(ECL,EV) VALUES(0.3,0.01) FIX\n$OMEGA BLOCK(3) 1 .1 1 0 .1 1"
    full, band = pred("Y = THETA(1) + ETA(EV) + EPS(1)", omega=omega).model.omegas
    assert (full.names, full.rows, full.fixed) == (("ECL", "EV"), ((0.3,), (0.01, 0.3)), True)
    assert band.zeros == {(2, 0)}


@pytest.mark.parametrize(
    ("records", "cause"),
    [
        ({"theta": "$THETA (3,2)"}, "not inside its bounds"),
        ({"theta": "$THETA (0,1,2,3)"}, "expected initial"),
        ({"theta": "$THETA (0,1 (0,2)"}, "do not pair up"),
        ({"theta": "$THETA 1 FAX"}, "'FAX' is not a number"),
        ({"theta": "$THETA (1)x600 (1)x600"}, "at most 1,000"),
        ({"omega": "$OMEGA 0"}, "must be positive"),
        ({"omega": "$OMEGA SD 0.3"}, "must follow the value"),
        ({"omega": "$OMEGA BLOCK(2) 1 2 1"}, "not positive definite"),
        ({"omega": "$OMEGA BLOCK(2) 1 0.1"}, "2 values where it needs 3"),
        ({"omega": "$OMEGA BLOCK(1) SAME"}, "must follow a block"),
        ({"omega": "$OMEGA 1.0E+06 FIXED"}, "unconstrained etas"),
        ({"omega": ""}, r"ETA\(1\) is not declared in \$OMEGA"),
    ],
)
def test_mistakes_name_their_line(pred, records, cause):
    with pytest.raises(ModelError, match=rf"run.ctl:\d: error: .*{cause}"):
        pred(**records)


@pytest.mark.parametrize(
    ("comment", "name"),
    [
        ("2. CL (L/h)", "CL"),
        ("TH3 Q", "Q"),
        ("1 - prop.err", "prop_err"),
        ("[LN(CL)]", "LN_CL"),
        ("[CL~WT]", "CL_WT"),
        ("[P] IIV V2", "IIV_V2"),
        ("KA 1/h", "KA"),
        ("V2 = central volume", "V2"),
        ("[P]", ""),
        ("exponent of weight on clearance", ""),
    ],
)
def test_names_from_comments(comment, name):
    assert name_from_comment(comment) == name


def test_names_come_from_labels_then_comments_then_use(pred):
    code = """
        TVV = THETA(3)
        MU_1 = THETA(4)
        K = EXP(MU_1 + ETA(1)) ; per hour
        CL = THETA(2)
        Y = THETA(INFRATE)*CL*K/TVV + EPS(1)
    """
    translation = pred(code, theta="$THETA INFRATE=1\n 2 ; CL\n 3 4")
    assert [theta.name for theta in translation.model.thetas] == ["INFRATE", "CL", "TVV", "TVK"]
    assert "K = EXP(TVK + ETA_K)  ; per hour" in translation.text


@given(st.floats(allow_nan=False, allow_infinity=False))
def test_numbers_keep_every_bit(value):
    assert np.float64(show(Number(value))) == value
