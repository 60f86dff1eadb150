from math import cosh, exp, log, tan

import pytest
from hypothesis import given
from hypothesis import strategies as st

from pkdsl import ModelError, UsageError
from pkdsl.language.syntax.printer import show
from pkdsl.language.syntax.tree import Call, Chain, Number
from pkdsl.model.ir import Kind
from pkdsl.nonmem.stream.code import formula
from pkdsl.nonmem.translation.trace import constant

NOISE = " + ETA(1) + EPS(1)"


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("1/2 - 2**3**2 + (-THETA(1))**2 - THETA(1)**2", 0.5 - 512),
        ("8/(4/THETA(1)) - (1 - THETA(1))*-3", 1),
        ("DEXP(DLOG(THETA(1))) + DSQRT(4.D0) + DMAX1(1, 5, 3)", 9),
        ("TAN(THETA(1)) + COSH(THETA(1))", tan(2) + cosh(2)),
        ("PLOG(-THETA(1)) + PSQRT(-THETA(1)) + PDZ(THETA(1))", log(2.8e-103) + 0.5),
        ("PEXP(100*THETA(1))", exp(100)),
        ("OMEGA(1,1)*SIGMA(1) + &\n  THETA(1)", 2.125),
    ],
)
def test_expressions(pred, values, text, expected):
    variances = {"VARIANCE(ETA1)": 0.5, "VARIANCE(EPS1)": 0.25}
    assert values(pred(f"Y = {text}{NOISE}"), **variances)[0] == pytest.approx(expected)


def _joined(operands):
    binary = st.sampled_from(["+", "-", "*", "/", "**"])
    return st.builds(lambda s, a, b: Chain((s,), (a, b)), binary, operands, operands) | st.builds(
        lambda a: Call("-", (a,)), operands
    )


@given(st.recursive(st.sampled_from([-2.0, 1.5, 2.0, 3.0]).map(Number), _joined, max_leaves=6))
def test_printing_keeps_the_order_of_operations(expression):
    again = constant(formula(show(expression)))
    assert again == pytest.approx(constant(expression), rel=1e-12, nan_ok=True)


def test_names_with_a_meaning_in_pkdsl_are_renamed(pred, values):
    code = f"T = TAD + 1\nRATE = 2*T\nlimit = RATE + ID\nY = LIMIT{NOISE}"
    translation = pred(code, columns="ID TAD DV")
    assert values(translation) == [3, 5, 4, 6]
    assert any("TAD is renamed TAD_" in note for note in translation.notes)


def test_abbreviations(pred, values):
    theta = """$THETA 2 3 5 7
        $ABBR REPLACE PI=3.5 REPLACE THETA(A,B)=THETA(2,1)
        $ABBR REPLACE THETA(ID_CL)=THETA(,4 TO 3)"""
    translation = pred(f"PIE = PI*THETA(A)\nY = PIE + THETA(ID_CL){NOISE}", theta=theta)
    assert values(translation) == [17.5, 17.5, 15.5, 15.5]
    assert [theta.name for theta in translation.model.thetas[:2]] == ["B", "A"]


def test_code_for_simulation_and_tables_is_skipped_with_a_note(pred, values):
    code = """
        X = 1
        IF (ICALL.EQ.4) THEN
          DO WHILE (X.GT.0)
            CALL RANDOM(2, X)
          ENDDO
          DV = X
        ELSE IF (COMACT == 0 .AND. TIME > 0) THEN
          X = 5
        ENDIF
        IF (X.LT.0) EXIT 1 10
        Z = FUNCA(X)
        Y = X + ETA(1) + EPS(1)
    """
    translation = pred(code, steps="$EST METHOD=1\n$TABLE ID Z X NPDE")
    assert values(translation) == [1, 5, 1, 5]
    assert [name for name, _ in translation.model.table] == ["X"]
    for noted in (":6: code that does not run", ":14: EXIT", ":15: left out", "NPDE"):
        assert any(noted in note for note in translation.notes)


@pytest.mark.parametrize(
    ("line", "named"),
    [
        ('" X = 2', "verbatim code"),
        ("DO WHILE (X < 2)", "DO WHILE"),
        ("CALL MINE(X)", "CALL"),
        ("IF (X > 0) RETURN", "RETURN"),
        ("X = FUNCA(X)", r"FUNCA\(...\)"),
        ("X = MIXNUM", "MIXNUM"),
        ("CTLO = 0", "CTLO"),
        ("IF (ICALL.EQ.1) X = 2", "ICALL 0 or 1"),
        ("$MIX", "NSPOP"),
        ("$PRIOR TNPRI", "TNPRI"),
        ("$MSFI run.msf", r"\$MSFI"),
        ("$AES", r"\$AES"),
        ("$SIM (1)", "a fit to the simulated data"),
        ("X = 1 +", "ends too soon"),
        ("ELSE", "follows no IF"),
        ("IF (X > 0) THEN", "has no ENDIF"),
        ("TIME = 2", "cannot be assigned"),
        ("IF (X) X = 2", "a condition is needed"),
        ("$THETAX 1", "not a NONMEM record"),
        ("X = " + "-(" * 60 + "1" + ")" * 60, "at most 50 deep"),
        ("X = 1" + " + 1" * 6000, "at most 20,000 characters"),
    ],
    ids=lambda text: text[:20],
)
def test_what_cannot_be_translated_is_refused_by_name_and_line(pred, line, named):
    with pytest.raises(ModelError, match=f"run.ctl:6: error: .*{named}"):
        pred(f"X = 1\n{line}\nY = X{NOISE}")


def test_verbatim_code_that_only_raises_the_step_limit_is_skipped(pred):
    notes = pred(f'"FIRST\n" USE PRDATA, ONLY: MXSTP01\n" MXSTP01=100000\nY = 1{NOISE}').notes
    assert any("verbatim code" in note for note in notes)


@pytest.mark.parametrize(
    "code",
    [
        "IF (DV > 2) THEN\nF_FLAG = 2\nY = 6\nELSE\nF_FLAG = 0\nY = 7 + ETA(1) + EPS(1)\nENDIF",
        "Y = 7 + ETA(1) + EPS(1)\nIF (DV > 2) F_FLAG = 1\nIF (DV > 2) Y = EXP(-3)",
        "B = 0\nIF (DV > 2) B = 1\nF_FLAG = 2*B\nY = 6*B + (1 - B)*(7 + ETA(1) + EPS(1))",
    ],
)
def test_f_flag(pred, values, code):
    translation = pred(code, steps="$EST METHOD=1 LAPLACE INTER")
    assert values(translation) == pytest.approx([7, 7, -3, -3])
    kinds = values(translation, translation.model.kind)
    assert kinds == [Kind.NORMAL] * 2 + [Kind.LOGLIKELIHOOD] * 2


@pytest.mark.parametrize(
    ("option", "code"),
    [("LIKE", "Y = EXP(ETA(1) - 3)"), ("-2LL", "Y = 2 + ETA(1) + 4"), ("-2LL", "Y = 3\nY = 2*Y")],
)
def test_a_likelihood_on_every_row(pred, values, option, code):
    translation = pred(code, sigma="", steps=f"$EST METHOD=COND LAPLACIAN {option}")
    assert values(translation) == pytest.approx([-3] * 4)
    assert translation.model.kind == Kind.LOGLIKELIHOOD


@pytest.mark.parametrize(
    ("steps", "expected"),
    [
        ("$EST MAX=999", ("FO", True, None, "NONE")),
        ("$ESTIM METHOD 1 MAXEVAL=0\n$COV", ("FOCE", True, 0, "SANDWICH")),
        ("$EST MET=COND INT\n$COV MATRIX=S", ("FOCEI", True, None, "S")),
        ("$EST METH=1 LAPLACIAN", ("LAPLACE", False, None, "NONE")),
        ("$EST METHOD=ITS INTER LAP\n$EST METHOD=COND", ("LAPLACE", True, None, "NONE")),
        ("$EST METHOD=1 INTER\n$EST NOINTER\n$PROB two\n$MSFI x", ("FOCE", True, None, "NONE")),
        ("$SIM (1) ONLYSIM", ("FO", True, 0, "NONE")),
    ],
)
def test_estimation_steps(pred, steps, expected):
    settings = pred(steps=steps).model.settings
    assert (
        settings.method,
        settings.interaction,
        settings.maxeval,
        settings.covariance,
    ) == expected


@pytest.mark.parametrize(
    "steps",
    [
        "$EST METHOD=HYBRID",
        "$EST METHOD=HYBRID\n$EST METHOD=IMP EONLY=1",
        "$EST CENTERING METHOD=1",
        "$EST METHOD=0 INTER",
        "$EST METHOD=SAEM NOINTERACTION",
    ],
)
def test_a_method_that_we_lack_needs_a_choice(pred, steps):
    code = "Y = (THETA(1) + ETA(1))*(1 + EPS(1))"
    with pytest.raises(ModelError, match="cannot translate METHOD=.*--method"):
        pred(code, steps=steps)
    settings = pred(code, steps=steps, method="focei").model.settings
    assert (settings.method, settings.maxeval) == ("FOCEI", None)
    with pytest.raises(UsageError):
        pred(steps=steps, method="its")


@pytest.mark.parametrize(("option", "modes"), [("", "NEAREST"), ("MCETA=10", "BEST")])
def test_etas_are_sought_from_where_nonmem_seeks_them(pred, option, modes):
    assert pred(steps=f"$EST METHOD=1 {option}").model.settings.modes == modes


def test_without_sigma_the_etas_are_residual_errors(pred):
    model = pred("Y = THETA(1) + ERR(1)", columns="X TIME DV", sigma="", steps="$EST").model
    assert (model.etas, model.sigmas[0].rows, model.settings.method) == ((), ((0.5,),), "POOLED")


LOOP = "I = 0\nS = 0\nDO WHILE (I.LT.3)\nI = I + 1\nS = S + I\nEND DO\n"


def test_a_loop_is_refused_only_if_the_fit_depends_on_it(pred, values):
    translation = pred(f"{LOOP}Y = THETA(1){NOISE}", steps="$EST METHOD=1\n$TABLE ID S")
    assert values(translation) == [2] * 4
    assert not translation.model.table
    with pytest.raises(ModelError, match=":7: .*DO WHILE"):
        pred(f"{LOOP}Y = THETA(1)*S{NOISE}")


def test_code_that_only_writes_files_or_follows_the_estimation_is_skipped(pred, values):
    code = f"""
        "! Each subject's eta
        " OPEN(UNIT=50, FILE='etas')
        " PRINT *, ID
        Y = THETA(1){NOISE}
        $INFN
        IF (ICALL.EQ.3) THEN
          DO WHILE (DATA)
            N = N + 1
            WRITE (50,*) N, ETA(1)
          ENDDO
        ENDIF
    """
    assert values(pred(code)) == [2] * 4
    with pytest.raises(ModelError, match=r"\$INFN"):
        pred(code.replace("EQ.3", "EQ.1"))


def test_a_data_item_as_a_subscript_in_a_condition(pred, values):
    code = f"X = 0\nIF (THETA(ID).GT.2) X = THETA(ID)\nY = X{NOISE}"
    assert values(pred(code, theta="$THETA 1 3")) == [0, 0, 3, 3]
