"""Large models are read, too large ones are refused, and no text gives a traceback."""

import random
import re

import pytest
from language.support import FULL, STORED, formula, message_of, value_of

from pkdsl import ModelError, parse
from pkdsl.language import rewrite, warnings
from pkdsl.model.text.printing import describe


def repeated(line, count, separator="\n"):
    return separator.join(line.format(k=k) for k in range(count))


TOO_MUCH = {
    "characters": "; " + "x" * 1_000_000,
    "statements": "$PK\n" + "X = 1\n" * 10_001,
    "levels of nesting": "$ERROR Y = " + "(" * 101 + "1" + ")" * 101,
    "levels of nesting in": "$ERROR Y = " + "-" * 5000 + "1",
    "levels of nesting in an": "$ERROR Y = " + "TIME**" * 2000 + "1",
    "levels of nesting in .IGNORE": "$IGNORE " + "LOGIT(" * 40 + "A" + ")" * 40 + " > 1",
    "IF blocks": "$PK\n" + "IF (TIME > 1) THEN\n" * 51,
    "compartments": "$COMPARTMENTS " + repeated("c{k}", 201, " "),
    "thetas": "$THETA " + repeated("a{k} = 1", 1001),
    "etas": "$OMEGA " + repeated("a{k} = 1", 201),
    "residual errors": "$SIGMA " + repeated("a{k} = 1", 201),
    "hidden units": "$ERROR Y = NN(TIME, hidden = 1e15)",
    "network weights": "$ERROR Y = " + "NN(TIME, hidden = 1000) + " * 7 + "1",
}


@pytest.mark.parametrize("what", TOO_MUCH)
def test_too_much_is_refused_briefly(what):
    message = message_of(TOO_MUCH[what])
    assert re.search(f"at most [0-9,]+ {what}", message)
    assert len(message) < 500


def test_errors_stop_at_fifty():
    assert message_of("$PK\n" + "X = (1\n" * 2000).count(": error: ") == 50


def test_a_long_sum():
    model = formula(repeated("SIN(A + {k})**2 + COS(A + {k})**2", 600, " + "))
    assert value_of(model, model.observation, A=0.3) == pytest.approx(600)


def test_long_chains_of_conditions():
    model = formula(f"({repeated('A == {k}', 1200, ' OR ')}) + MAX({repeated('{k}*B', 300, ',')})")
    assert value_of(model, model.observation, A=1100, B=2) == 1 + 2 * 299


def test_a_long_else_if_chain_stays_linear():
    defaults, size = repeated("X{k} = 0", 500), 500
    chain = repeated("IF (ID == {k}) THEN\nY = {k}\nX{k} = 1", size, "\nELSE ")
    model = parse(f"$ERROR\n{defaults}\n{chain}\nEND IF\n$TABLE X498")
    assert len(model.code) < 12 * size
    assert value_of(model, model.observation, ID=499) == 499
    assert [value_of(model, model.kind, ID=k) for k in (499, 500)] == [1, 0]
    assert [value_of(model, model.table[0][1], ID=k) for k in (497, 498)] == [0, 1]
    assert describe(model).count("ELSE IF") == size - 1


def test_reassignment_stays_linear():
    model = parse("$THETA A = 0.25\n$PK X = 0\n" + "X = X*X + A\n" * 1000 + "$ERROR Y = X")
    assert len(model.code) == 1002
    assert value_of(model, model.observation) == pytest.approx(0.499, abs=1e-4)


@pytest.mark.parametrize("wrapper", ["LOGIT({})", "MOD({}, B)", "ABS({})", "EXP(-{})", "(2*{})**4"])
def test_deep_nesting_stays_small(wrapper):
    text = "A"
    for _ in range(4 if "**" in wrapper else 49):
        text = wrapper.format(text)
    assert len(describe(formula(text))) < 100_000


def test_a_high_power_is_never_expanded():
    text = "LOG(TANH((1 + SQRT(B) + LOG(A))**900))"
    assert text in describe(formula(text))
    assert "cannot take TANH" in message_of(f"$IGNORE {text} > 1\n$ERROR Y = 1")


def test_the_deepest_if_blocks():
    opening = repeated("IF (TIME > {k}) THEN\nY = {k}", 50)
    model = parse(f"$ERROR\n{opening}\n" + "END IF\n" * 50)
    assert value_of(model, model.observation, TIME=30.5) == 30


WORDS = (
    "(|)|=|,|;|&|\"|'|$|**|-|/|0|1e308|-1|.|NN(|DOSE(|DADT(|LOG(Y)|Y|T|TAD|IF|THEN|ELSE|END IF|FIX"
    "|BLOCK|PER|FROM|NOBOLUS|LOCF|INF|neg|AND|NOT|==|<|CMT|THETA(1)|A(2)|A_0|$PK|'F'"
    "|\n|\0|\u00df|\u00b2|\U0001f600|\ud800|\x0c|\u2028"
)


@pytest.mark.parametrize("seed", range(4))
def test_mutated_models_give_a_model_or_a_message(seed):
    chance = random.Random(seed)
    outcomes = set()
    for _ in range(120):
        parts = re.findall(r"\w+|\s+|.", chance.choice([FULL, FULL, STORED]))
        for _ in range(chance.choice([1, 1, 2, 8])):
            at = chance.randrange(len(parts))
            new = chance.choice([[], [chance.choice(WORDS.split("|"))], [chance.choice(parts)]])
            parts[at : at + chance.choice([0, 1, 1, 5])] = new
        try:
            model = parse("".join(parts))
        except ModelError as error:
            assert re.match(r"<model>:\d+:\d+: error: ", str(error))
            str(error).encode()
            outcomes.add("message")
        else:
            assert parse(rewrite(model).text) == model
            assert describe(model) and isinstance(warnings(model), list)
            outcomes.add("model")
    assert outcomes == {"message", "model"}
