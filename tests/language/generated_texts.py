"""Hypothesis strategies for whole model files, in any layout that the language allows."""

from hypothesis import strategies as st

SPACES = st.sampled_from(["", " ", " ", "  ", "\t", " &\n  ", " & ; goes on\n"])
ENDINGS = st.sampled_from(["", "", " ", " ; it's (so", ";", "\n", "\n  ; a line of its own"])
ATOMS = ("CL", "v", "WT", "E1", "2", "0.5", "1D-1", ".3", "1.E1")


@st.composite
def spaced(draw, *parts):
    """The parts, each a text or a strategy, with any gaps between them."""
    texts = [part if isinstance(part, str) else draw(part) for part in parts]
    return "".join(text + draw(SPACES) for text in texts[:-1]) + texts[-1]


def longer(inner):
    return st.one_of(
        spaced(inner, st.sampled_from(["+", "-", "*", "\u2212"]), inner),
        spaced(inner, "/", st.sampled_from(["CL", "(WT + 1)"])),
        spaced("WT", st.sampled_from(["**", "^"]), st.sampled_from(["2", "-v", "v**2"])),
        spaced("-", inner),
        spaced("(", inner, ")"),
        spaced(st.sampled_from(["sin", "COS"]), "(", inner, ")"),
        spaced("MAX(", inner, ",", inner, ")"),
    )


EXPRESSIONS = st.recursive(st.sampled_from(ATOMS), longer, max_leaves=4)
CONDITIONS = st.recursive(
    spaced("WT", st.sampled_from(["<", ".GE.", "/=", " .eqn. ", "=="]), EXPRESSIONS)
    | st.sampled_from(['SEX == "F;"', "SEX != \u201cM\u201d"]),
    lambda inner: (
        spaced(inner, st.sampled_from([" AND ", " .or. "]), inner)
        | spaced("NOT ", inner)
        | spaced("(", inner, ")")
    ),
    max_leaves=2,
)


@st.composite
def lines(draw, *parts):
    texts = [part if isinstance(part, str) else draw(part) for part in parts]
    return "".join(f"{draw(st.sampled_from(['', '  ']))}{t}{draw(ENDINGS)}\n" for t in texts)


ASSIGNMENTS = spaced("K", "=", EXPRESSIONS)
STATEMENTS = st.recursive(
    ASSIGNMENTS | spaced("if", "(", CONDITIONS, ")", ASSIGNMENTS),
    lambda inner: lines(
        spaced("IF (", CONDITIONS, ")", "Then"),
        inner,
        spaced("ELSEIF (", CONDITIONS, ") THEN") | st.just("else"),
        inner,
        st.sampled_from(["END IF", "endif"]),
    ),
    max_leaves=2,
)
PLACES = ("-K*a + DOSE(a)*HOLE", "HOLE*dose(a) - K*a", "-K*a & ; so far\n + DOSE(a) * HOLE")


@st.composite
def files(draw):
    """A valid model, in which `HOLE` is a theta that stands once in the code."""
    separator = draw(st.sampled_from([" ", ", ", ", ; then\n", "\n"]))
    options = draw(
        st.lists(st.sampled_from(["METHOD = FO", "seed=3", "MODES = BEST"]), unique=True)
    )
    blocks = {
        "PROBLEM": ["A title, (with & signs"],
        "INPUT": [separator.join(['WT = "Weight; kg" LOCF', "SEX"])],
        "IGNORE": [spaced("(", "TIME", ">", "24", ")")],
        "COMPARTMENTS": ["a"],
        "DOSE": [spaced("a ", "NOBOLUS", ",", "LAG", "=", "CL")],
        "THETA": [
            spaced("CL", "=", "(", "-INF", ",", "2", ")"),
            f"V = \u22123 FIX{separator}HOLE=1",
        ],
        "OMEGA": ["BLOCK", "E1 = 0.1", f"E2 = 0.01{separator}0.2"],
        "PK": ["K = 1", STATEMENTS],
        "DES": [spaced("DADT(a)", "=", st.sampled_from(PLACES))],
        "ERROR": [spaced("Y", "=", "a", "+", EXPRESSIONS)],
        **({"ESTIMATION": [separator.join(options)]} if draw(st.booleans()) else {}),
    }
    text = draw(st.sampled_from(["", "\n", "; above\n"]))
    for name in draw(st.permutations(list(blocks))):
        heading = draw(st.sampled_from([name, name.lower()]))
        text += f"${heading}{draw(st.sampled_from([' ', chr(10), ' ; about it' + chr(10)]))}"
        text += draw(lines(*blocks[name]))
    return text[: draw(st.sampled_from([-1, None]))]
