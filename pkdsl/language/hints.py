"""Syntax hints: what to write in place of the syntax of NONMEM and of other languages."""

import re

from pkdsl.model.methods import METHODS

BLOCKS = {
    "SUBROUTINES": "leave it out: write the equations in $DES, and the solver is chosen for you",
    "MODEL": "list the compartments by name: $COMPARTMENTS depot, central",
    "DATA": "name the data on the command line (pkdsl fit MODEL DATA); drop rows with $IGNORE",
    "PRED": "write a closed-form model in $PK and $ERROR, without $COMPARTMENTS",
    "COVARIANCE": "standard errors are computed by default; $ESTIMATION has the option COVARIANCE",
    "SIMULATION": "leave it out, and run pkdsl simulate MODEL",
}

_RESIDUAL = "name the residual error in $SIGMA (ADD = 0.1), and write that name"
CALLS = {
    "THETA": "name the theta in $THETA (TVCL = (0, 2.7)), and write that name",
    "ETA": "name the eta in $OMEGA (ETA_CL = 0.1), and write that name",
    "EPS": _RESIDUAL,
    "ERR": _RESIDUAL,
    "OMEGA": "write VARIANCE(name), with the name of the eta",
    "SIGMA": "write VARIANCE(name), with the name of the residual error",
    "A": "write the compartment's name from $COMPARTMENTS: it stands for the amount",
    "LN": "write LOG, which is the natural logarithm",
    "POW": "write x**n",
}

NAMES = {
    "F": "there is no built-in prediction: write it out, as in Y = central/V + ADD",
    "NEWIND": "nothing is carried from one record to the next; put such a value in a data column",
    "PI": "assign it: PI = 3.141592653589793",
}

*_OTHERS, _LAST = METHODS
_METHODS = f"write METHOD = {', '.join(_OTHERS)} or {_LAST}"
OPTIONS = {
    "0": "write METHOD = FO",
    "1": "write METHOD = FOCE, or FOCEI with interaction",
    "COND": "write METHOD = FOCE, or FOCEI with interaction",
    "CONDITIONAL": "write METHOD = FOCE, or FOCEI with interaction",
    "INTER": "write METHOD = FOCEI",
    "INTERACTION": "write METHOD = FOCEI; with LAPLACE, write INTERACTION = YES or NO",
    "LAPLACIAN": "write METHOD = LAPLACE",
    **dict.fromkeys(METHODS, _METHODS),
    **dict.fromkeys(("PRINT", "POSTHOC", "NOABORT", "SIGDIGITS", "NSIG", "SIGL"), "leave it out"),
}

_DOSE_TERMS = {"F": "F", "ALAG": "LAG", "R": "RATE", "D": "DURATION"}


def numbered_variable(name: str, compartments: tuple[str, ...]) -> str | None:
    """What to write for `S2`, `F1` or `ALAG1`, which NONMEM would act on unasked."""
    match = re.fullmatch(r"(S|F|ALAG|R|D)([1-9][0-9]{0,2})", name.upper())
    if not match or int(match[2]) > len(compartments):
        return None
    compartment = compartments[int(match[2]) - 1]
    if match[1] == "S":
        return f"divide by it in $ERROR, as in Y = {compartment}/{name}, or leave it out"
    return f"write $DOSE {compartment} {_DOSE_TERMS[match[1]]} = {name}, or leave it out"


_IN_ANY_LINE = (
    (r"(#|//|/\*|!(?!=))", "a comment starts with ; and a negation with NOT"),
    (r"&", "join conditions with AND; a & continues a statement only at the end of a line"),
    (r"\|", "join conditions with OR"),
    (r"[\[\]{}]", "only round brackets are used; an IF block runs from THEN to END IF"),
    (r"\$", "start each block on a line of its own"),
    (r"[\"'][^\"']*$", "close the quotes on the same line"),
    (r"<-|~|:=", "assign with ="),
    (r"%", "write MOD(x, y) for a remainder"),
)

_IN_CODE = (
    (r"(do|for|while|enddo|end\s+do)\b", "there are no loops"),
    (r"(exit|call|return)\b", "code is made of assignments and IF blocks alone"),
    (r"d\w*\s*/\s*dt", "write DADT(name) = ..."),
    (r"[-+*/]", "to continue a statement, end the line before with an operator or &"),
    (r"(else\s*)?if\b\s*[^\s(]", "put the condition in brackets: IF (WT > 70) ..."),
    (r"(else\s*)?if\s*\([^)]*[^=<>!/]=(?!=)", "compare with ==, as in IF (SEX == 1)"),
    (r"(else\s*)?if\b[^<>]*[<>][\w\s.=]*[<>]", "compare two at a time: 1 < X AND X < 2"),
    (r"(else\s*)?if\b.*\)$", "end the line with THEN, or with an assignment"),
    (r"else\b|.*\bthen\s+\w", "put the statement on a line of its own"),
    (r"end$", "close an IF block with END IF"),
    (r"(if|then|else|and|or|not)\s*=", "this word is part of the language: choose another name"),
)


def syntax_remedy(line: str, rest: str, is_code: bool) -> str:
    """Advice for a line that stops making sense where `rest` begins."""
    candidates = [(rest, _IN_ANY_LINE), (line, _IN_CODE if is_code else ())]
    for text, table in candidates:
        for pattern, remedy in table:
            if re.match(pattern, text[:500], re.IGNORECASE | re.DOTALL):
                return remedy
    call = re.match(r"(\w+)\s*\(", line)
    return CALLS.get(call[1].upper(), "") if call and not is_code else ""
