"""Hypothesis strategies for models and dosing histories.

Lags and durations are chosen so that no dose starts or ends at a sample, where a prediction has no
derivative.
"""

from hypothesis import strategies as st
from solving import dose, samples

FLOWS = (
    "{k}*{x}",
    "{k}*{x}",
    "{k}*WT/70*{x}",
    "{k}*{x}*(2 + 90/(60 + {x}))/2",
    "{k}*{x}*(1 + ({x}/50)**1.5)",
    "{k}*{x}*(1 + EXP(-TAD/3))",
    "{k}*{x}*(1 + TANH(a1/80))",
)

SAMPLES = (0.913, 2.371, 5.737, 9.149, 14.983, 29.617)


@st.composite
def models(draw):
    """A chain of compartments that all empty, with some flows back and some nonlinear."""
    size = draw(st.integers(1, 3))
    pairs = [(k, k + 1) for k in range(1, size + 1)]
    pairs += [(k, k - 1) for k in range(2, size + 1) if draw(st.booleans())]
    lines, terms = [], {k: [] for k in range(1, size + 2)}
    for source, target in pairs:
        name, eta = f"K{source}{target}", draw(st.sampled_from(["E1", "E2", "0"]))
        lines.append(f"$THETA {name} = (0, {draw(st.sampled_from([0.11, 0.3, 0.7, 1.9]))})")
        flow = draw(st.sampled_from(FLOWS)).format(k=f"{name}*EXP({eta})", x=f"a{source}")
        terms[source].append(f"- {flow}")
        terms[target].append(f"+ {flow}")
    return "\n".join(
        [
            f"$INPUT WT {draw(st.sampled_from(['LOCF', 'NOCB']))}",
            "$COMPARTMENTS " + ", ".join(f"a{k}" for k in range(1, size + 1)),
            *lines,
            "$THETA TLAG = (0, 0.4)\n$THETA D = (0, 2.9)",
            "$OMEGA E1 = 0.1\n$OMEGA E2 = 0.1\n$SIGMA PROP = 0.04\n$SIGMA ADD = 0.5",
            "$DOSE a1 F = EXPIT(1 + E2), LAG = TLAG*EXP(E1/10), DURATION = D",
            "$DES",
            *(f"DADT(a{k}) = 0 {' '.join(terms[k])}" for k in range(1, size + 1)),
            f"$ERROR Y = a{size}*(1 + PROP) + ADD",
        ]
    )


@st.composite
def histories(draw):
    """One subject's records, with a weight that changes."""
    doses = [
        dose(
            time,
            RATE=draw(st.sampled_from([0, -2])),
            ADDL=draw(st.integers(1, 2)),
            II=12,
            SS=draw(st.sampled_from([0, 0, 1, 2])),
            EVID=draw(st.sampled_from([1, 1, 4])),
        )
        for time in (0, 4)[: draw(st.integers(1, 2))]
    ]
    records = sorted([*doses, *samples(*SAMPLES)], key=lambda record: record["TIME"])
    return [record | {"WT": 60 + record["TIME"]} for record in records]


VALUES = (
    "{0}*{1}/(1 + {0}*{1}) + 0.5",
    "MAX({0}, {1}, 0.7)",
    "MIN({0}, 2*{1})**0.7",
    "1 + ({test})/3",
    "EXPIT({0} - {1}) + 0.3",
    "TVB*EXP(E2/4)",
)
TESTS = ("{0} > 0.83", "NOT ({0} < 1.07 OR WT > 71)", "(WT < 67 OR {0} > 1.3) AND {1} != 3")


@st.composite
def programs(draw):
    """Three positive variables that every block assigns again, in IF blocks within IF blocks."""

    def filled(forms, read):
        form, names = draw(st.sampled_from(forms)), [draw(st.sampled_from(read)) for _ in "ab"]
        return form.format(*names, test="{test}" in form and filled(TESTS, read))

    def statements(read, depth):
        lines = []
        for _ in range(draw(st.integers(1, 2))):
            branches = draw(st.integers(0, 3)) if depth else 0
            for k in range(branches):
                test = f"IF ({filled(TESTS, read[:6])}) THEN"
                lines.append(
                    test if k == 0 else draw(st.sampled_from(["ELSE " + test, "ELSE"][:k]))
                )
                lines += statements(read, depth - 1)
            assigned = f"{draw(st.sampled_from('UVW'))} = {filled(VALUES, read)}"
            lines.append("END IF" if branches else assigned)
        return lines

    static = ["U", "V", "W", "TVA", "(WT/70)", "EXP(E1)"]
    clock = draw(st.sampled_from([[], ["(1 + T/37)"]]))
    return "\n".join(
        [
            "$INPUT WT LOCF\n$COMPARTMENTS a\n$THETA TVA = (0, 0.9), TVB = (0, 1.2)",
            "$OMEGA E1 = 0.1, E2 = 0.1\n$SIGMA ADD = 0.5",
            "$PK\nU = TVA*EXP(E1)\nV = TVB\nW = 1.1",
            *statements(static + clock, 2),
            "$DES",
            *statements(static, 1),
            "DADT(a) = -U*a/(9*V + W)",
            "$ERROR",
            *statements([*static, "(1 + a/90)"], 2),
            "Y = U*a/30 + V - W + ADD",
        ]
    )
