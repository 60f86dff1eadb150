import math
import re
from pathlib import Path

import pytest
from language.support import FULL

from pkdsl import ModelError, load, parse
from pkdsl.language import limits
from pkdsl.language.syntax import tables
from pkdsl.model.ir import Block, Column, Settings, Theta

MANUAL = Path(__file__).parents[2] / "docs" / "language.md"


def test_every_block_is_read():
    model = parse(FULL)
    assert model.title == 'It\'s "everything" (at once'
    assert model.columns == (
        Column("WT", "WT"),
        Column("CRCL", "Creat; cl", "LOCF"),
        Column("SEX", "SEX", levels=("F",)),
        Column("DV", "conc"),
        Column("OCC", "OCC"),
        Column("FLAG", "FLAG"),
        Column("ID", "ID", levels=("S-10",)),
        Column("DVID", "DVID"),
    )
    assert model.thetas == (
        Theta("TVCL", 2.7, 0, 100),
        Theta("V", 31, 0),
        Theta("FR", 0.5, 0, 1),
        Theta("TLAG", 0.3, fixed=True),
        Theta("SLOPE", -0.1),
    )
    assert [theta.label for theta in model.thetas] == ["L/h", "L", "", "", ""]
    rows = ((0.3,), (0.01, 0.1), (0, -0.02, 0.2))
    assert model.omegas == (
        Block(("ETA_D",), ((0.6,),)),
        Block(("ETA_CL", "ETA_V", "ETA_X"), rows, zeros=frozenset({(2, 0)})),
        Block(("KAPPA",), ((0.05,),), per="OCC"),
    )
    assert model.omegas[1].labels == ("", "volume", "")
    assert model.sigmas == (Block(("PROP",), ((0.04,),)), Block(("ADD",), ((0,),), fixed=True))
    assert [(r.source, r.target, r.bolus) for r in model.routes] == [(0, 0, False), (0, 1, True)]
    assert str(model.routes[1].fraction) == "1 - FR"
    assert str(model.routes[1].duration) == "DUR"
    assert model.settings == Settings("LAPLACE", False, covariance="R", maxeval=0, tol=1e-8, seed=7)


@pytest.mark.parametrize(
    ("text", "expected"),
    {
        "(-INF, -1, inf)": Theta("K", -1),
        "(0 1 2) FIXED": Theta("K", 1, 0, 2, True),
        "(0, 1 FIX)": Theta("K", 1, 0, math.inf, True),
        "(0, 0)": Theta("K", 0, 0),
        "(0,\n 2, ; on its bound\n 2)": Theta("K", 2, 0, 2),
        "(+1.5)": Theta("K", 1.5),
    }.items(),
)
def test_forms_of_a_theta(text, expected):
    assert parse(f"$THETA K = {text}\n$ERROR Y = K").thetas == (expected,)


@pytest.mark.parametrize("rows", ["A = 0\nB = 0, 1", "A = 0.1\nB = 0.3, 0.9\nC = -0.2 -0.6 0.4"])
def test_a_singular_block_is_accepted(rows):
    (block,) = parse(f"$OMEGA BLOCK FIX PER OCC\n{rows}\n$ERROR Y = A").omegas
    assert (block.fixed, block.per, block.zeros) == (True, "OCC", frozenset())


@pytest.mark.parametrize(
    "saved",
    [
        b"\xef\xbb\xbf" + FULL.replace("\n", "\r\n").encode(),
        FULL.replace("\n", "\r").encode(),
        FULL.replace("  ", "\t").replace(" = ", "\u00a0=\u00a0").encode(),
        FULL.replace("-0.", "\u22120.").replace('"F"', "\u201cF\u201d").rstrip().encode(),
        re.sub(r"\$\w+|\bIF\b|EXP|FIX|THEN", lambda m: m[0].lower(), FULL).encode(),
    ],
    ids=["bom and crlf", "cr", "tabs", "typography", "lower case"],
)
def test_files_as_editors_save_them(saved, tmp_path):
    (tmp_path / "model.pkm").write_bytes(saved)
    assert load(tmp_path / "model.pkm") == parse(saved.decode()) == parse(FULL)


@pytest.mark.parametrize(
    ("content", "cause"),
    [(None, "No such file"), (b"; \xb5g/L", "save it as UTF-8"), (b"; nothing\n", "empty")],
)
def test_files_that_cannot_be_read(content, cause, tmp_path):
    if content:
        (tmp_path / "model.pkm").write_bytes(content)
    with pytest.raises(ModelError, match=f"model.pkm: .*{cause}"):
        load(tmp_path / "model.pkm")


def test_the_stored_tables_are_those_of_the_grammar():
    hint = "run: python -m pkdsl.language.syntax.tables"
    assert tables.stored_tables()["grammar"] == tables.grammar_checksum(), hint
    line = "IF (a.lt.1 OR NOT b == 'x') DADT(c) = -2**-x/NN(t, hidden = 3)"
    built = tables.build(strict=True)
    assert tables.parser().parse(line, start="statement") == built.parse(line, start="statement")


def test_the_manuals_models_are_valid_and_its_limits_are_true():
    manual = MANUAL.read_text(encoding="utf-8")
    models = re.findall(r"```\n(\$PROBLEM.*?)```", manual, re.DOTALL)
    assert len([parse(text) for text in models]) >= 3
    for limit in vars(limits).values():
        if isinstance(limit, limits.Limit):
            assert f"| {limit.what.capitalize()} | {limit.most:,} |".lower() in manual.lower()
