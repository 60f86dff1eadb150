import math
import textwrap
from itertools import product

import pytest
from hypothesis import given
from hypothesis import strategies as st
from language.support import FULL, message_of, value_of

from pkdsl import parse
from pkdsl.language import warnings
from pkdsl.model.functions import Equal, NetworkCall, symbol
from pkdsl.model.ir import CLOCK, SINCE_DOSE, Kind, dose_symbol
from pkdsl.model.text.printing import describe

VARIABLES = st.sampled_from("PQR")
OPERANDS = st.sampled_from(["P", "Q", "R", "A", "B", "1"])
ASSIGNMENTS = st.tuples(VARIABLES, OPERANDS, OPERANDS).map("{0[0]} = {0[1]} + 2*{0[2]}".format)
CONDITIONS = st.tuples(OPERANDS, st.sampled_from(["<", "==", ">="]), OPERANDS).map(" ".join)


def _blocks(statements):
    bodies = st.lists(statements, max_size=3)
    return st.tuples(st.lists(st.tuples(CONDITIONS, bodies), min_size=1, max_size=3), bodies)


PROGRAMS = st.lists(st.recursive(ASSIGNMENTS, _blocks, max_leaves=8), min_size=1, max_size=3)


def as_pkm(body):
    for statement in body:
        if isinstance(statement, str):
            yield statement
            continue
        branches, otherwise = statement
        for k, (condition, inner) in enumerate(branches):
            yield f"{'ELSE ' * bool(k)}IF ({condition}) THEN"
            yield from as_pkm(inner)
        yield from ["ELSE", *as_pkm(otherwise)] if otherwise else []
        yield "END IF"


def interpret(body, values):
    for statement in body:
        if isinstance(statement, str):
            exec(statement, {}, values)
        else:
            taken = (inner for condition, inner in statement[0] if eval(condition, {}, values))
            interpret(next(taken, statement[1]), values)


@given(PROGRAMS)
def test_single_assignment_form_and_its_description_compute_what_the_code_says(program):
    def model_of(code):
        return parse(f"$INPUT A, B\n$PK\n{code}\n$TABLE P, Q, R")

    model = model_of("\n".join(["P = 0", "Q = 1", "R = 2", *as_pkm(program)]))
    described = model_of(
        describe(model)
        .split("Individual parameters\n")[1]
        .split("\n\n")[0]
        .replace("(0)", "(1 < 0)")
        .replace("(1)", "(0 < 1)")
    )
    assert len({line.target for line in model.code}) == len(model.code)
    for a, b in product([0, 2], [0, 1]):
        expected = {"A": a, "B": b, "P": 0, "Q": 1, "R": 2}
        interpret(program, expected)
        for m in (model, described):
            assert [value_of(m, e, A=a, B=b) for _, e in m.table] == [expected[n] for n in "PQR"]


def test_a_guard_holds_just_where_its_line_runs():
    model = parse(
        "$INPUT A, B\n$ERROR\nIF (A > 0) THEN\nY = 1\nELSE IF (A > -2) THEN\n"
        "IF (B > 0) Y = 2\nELSE\nY = 3\nEND IF"
    )
    guards = {int(line.value): line.guard for line in model.code if line.value.is_Number}
    for (a, b), expected in {(1, 1): [1], (-1, 1): [2], (-1, 0): [], (-3, 1): [3]}.items():
        assert [k for k, guard in guards.items() if value_of(model, guard, A=a, B=b)] == expected


def test_blocks_run_in_their_own_order():
    model = parse(
        "$ERROR Y = X\n$DES X = X + 1\nDADT(c) = -c\n$DOSE c F = X\n$PK X = 1\n$COMPARTMENTS c"
    )
    assert [line.block for line in model.code] == ["PK", "DES", "DES", "ERROR"]
    assert value_of(model, model.observation) == 2
    assert value_of(model, model.routes[0].fraction) == 1


def test_rates_and_initial_amounts_may_be_conditional():
    model = parse(
        "$INPUT G\n$COMPARTMENTS a, b\n$PK IF (G == 1) A_0(b) = 5\n$DES\nDADT(a) = -a\n"
        "DADT(b) = -DADT(a)\nIF (TAD < 2) DADT(b) = DADT(b) + T\n$ERROR Y = b"
    )
    assert [value_of(model, e, G=g) for g in (0, 1) for e in model.initial] == [0, 0, 0, 5]
    assert [value_of(model, model.rates[1], a=3, T=10, TAD=tad) for tad in (1, 2)] == [13, 3]
    assert {CLOCK, SINCE_DOSE} < model.reads(model.rates)


@pytest.mark.parametrize(
    ("code", "kind"),
    [
        ("Y = 1 + E", Kind.NORMAL),
        ("IF (DVID == 1) THEN\nY = 1\nELSE\nY = 2\nEND IF", Kind.NORMAL),
        ("Y = 1 + E\nIF (Y < 0) Y = 0", Kind.NORMAL),
        ("Y = 1\nLOG(Y) = E", Kind.LOGNORMAL),
        ("LIKELIHOOD = 0\nIF (DV == 1) LOGLIKELIHOOD = -1", Kind.LOGLIKELIHOOD),
        ("X = 1\n$TABLE X", Kind.NONE),
    ],
)
def test_the_kind_is_a_constant_where_all_paths_agree(code, kind):
    assert parse(f"$SIGMA E = 1\n$ERROR\n{code}").kind == kind


def test_each_row_has_its_own_kind_and_value():
    model = parse(
        "$ERROR\nIF (DVID == 1) Y = 5\nIF (DVID == 2) LOG(Y) = 2\nSEEN = Y\n"
        "IF (DVID == 3) THEN\nLIKELIHOOD = 0.25\nLIKELIHOOD = 1 - LIKELIHOOD\nEND IF\n$TABLE SEEN"
    )

    def by_dvid(expression):
        return [value_of(model, expression, DVID=dvid) for dvid in range(4)]

    assert by_dvid(model.kind) == [Kind.NONE, Kind.NORMAL, Kind.LOGNORMAL, Kind.LOGLIKELIHOOD]
    expected = [math.nan, 5, 2, math.log(0.75)]
    assert by_dvid(model.observation) == pytest.approx(expected, nan_ok=True)
    assert by_dvid(model.table[0][1])[1:3] == pytest.approx([5, math.exp(2)])


def per_dose(code, observation="c"):
    return f"$COMPARTMENTS c, d\n$DES\nDADT(d) = 0\n{code}\n$ERROR Y = {observation}"


def test_a_dose_may_be_a_factor_through_variables_and_branches():
    code = "X = DOSE(c)*TAD/2\nIF (TAD > 4) X = 0\nDADT(c) = (X + DOSE(d))*EXP(-TAD) - c"
    model = parse(per_dose(code))
    assert {dose_symbol("c"), dose_symbol("d")} < model.reads(model.rates)


@pytest.mark.parametrize(
    "use",
    ["EXP(X)", "X**2", "2**X", "1/X", "X*DOSE(d)", "(X + 1)*(X - c)", "NN(X)", "(X > 0)"]
    + ["MAX(X, 0)", "0\nIF (X > 100) DADT(c) = 1"],
)
def test_any_other_use_of_a_dose_is_refused(use):
    assert "DOSE(" in message_of(per_dose(f"X = 2*DOSE(c)\nDADT(c) = {use}")).splitlines()[0]


def test_networks_are_named_and_placed():
    text = textwrap.dedent("""\
        $INPUT WT
        $COMPARTMENTS c
        $PK
          Gain = NN((WT + 1)/2, (WT), HIDDEN = 5)
          Gain = NN(WT)
          c_1 = 1
        $DES DADT(c) = -GAIN*NN(c, bias) - DOSE(c)*nn(t, neg, act = ReLU)
        $ERROR Y = c""")
    model = parse(text)
    first, _, biased, negative = model.networks
    assert [network.name for network in model.networks] == ["Gain", "Gain_1", "c_2", "c_3"]
    assert (first.input_texts, first.hidden, first.size) == (("(WT + 1)/2", "(WT)"), 5, 20)
    assert (biased.bias, negative.negative, negative.activation) == (True, True, "relu")
    calls = {line.target: line.value for line in model.code if line.value.has(NetworkCall)}
    assert calls == {n.output: NetworkCall(k, *n.inputs) for k, n in enumerate(model.networks)}


def test_text_is_compared_by_its_level():
    model = parse(
        "$INPUT SEX\n$COMPARTMENTS a, b\n$IGNORE DV == 'BLQ'\n$DES DADT(a) = 0\nDADT(b) = 0\n"
        '$ERROR\nY = (SEX == "F") + 2*("M" != sex) + 4*(CMT == "B") + 8*(ID == 3) + DV'
    )
    levels = {column.name: column.levels for column in model.columns}
    assert levels == {"SEX": ("F", "M"), "DV": ("BLQ",), "CMT": (), "ID": ()}
    assert model.ignore == (Equal(symbol("DV"), 0),)
    assert value_of(model, model.observation, SEX=0, CMT=2, ID=3, DV=0) == 15
    assert value_of(model, model.observation, SEX=1, CMT=1, ID=4, DV=0) == 0


def test_a_table_leaves_out_what_it_always_holds():
    model = parse(
        "$INPUT WT, BW = weight\n$THETA K = 1\n$PK IPRED = 2*K\n$TABLE ID TIME WT bw PRED ipred k K"
    )
    assert [name for name, _ in model.table] == ["BW", "IPRED", "K"]


def test_warnings_name_what_has_no_effect():
    model = parse(
        "$THETA A = 1 B = 2\n$OMEGA H = 1 G = 1\n$SIGMA E = 1\n"
        "$PK\nX = B*H\nZ = NN(TIME)\n$ERROR Y = A*VARIANCE(G)",
        source="m.pkm",
    )
    assert [line.removesuffix(" has no effect on the model") for line in warnings(model)] == [
        "m.pkm: the theta B",
        "m.pkm: the eta H",
        "m.pkm: the residual error E",
        "m.pkm: the network Z",
        "m.pkm:5: the variable X",
    ]
    assert warnings(parse(FULL)) == []
