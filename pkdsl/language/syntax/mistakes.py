"""The messages for lines that do not follow the grammar."""

import re

from pkdsl.language import hints, limits
from pkdsl.language.diagnostics import Fault, Span
from pkdsl.language.syntax.lines import Line
from pkdsl.language.syntax.printer import one_line
from pkdsl.language.syntax.tree import Expression

_FORMS = {
    "INPUT": 'an entry is a column (WT), or a rename (DV = conc, ID = "Subject no")',
    "IGNORE": "each line is a condition on data columns, such as TIME > 24 AND DVID == 2",
    "COMPARTMENTS": "list the names: $COMPARTMENTS depot, central",
    "DOSE": "a line is a compartment and its terms: depot F = BIO, LAG = TLAG",
    "THETA": "write NAME = initial, (lower, initial) or (lower, initial, upper), in plain numbers",
    "OMEGA": "write NAME = variance, in plain numbers",
    "SIGMA": "write NAME = variance, in plain numbers",
    "PRIOR": "each line is a parameter and its distribution: TVCL ~ LOGNORMAL(LOG(3), 0.2)",
    "MIXTURE": "write GROUP slow = PSLOW, fast = 1 - PSLOW; a line that ends with a comma goes on",
    "UNITS": 'write each unit in quotes: $UNITS TIME = "h", DV = "mg/L"',
    "TABLE": "list the names of variables: $TABLE CL, V",
    "ESTIMATION": "an option is written NAME = value, such as METHOD = FOCEI",
    "WEIGHTS": "delete $WEIGHTS, and fit the model again",
}


def misplaced(node: Expression, block: str) -> Fault:
    return Fault(
        node, f"{' '.join(one_line(node).split()[:8])} is not expected here", _FORMS[block]
    )


def check_brackets(line: Line) -> None:
    opened: list[Span] = []
    for match in re.finditer(r""""[^"]*"|'[^']*'|[()]""", line.code):
        place = Span(line.start + match.start(), line.start + match.end())
        if match[0] == "(":
            opened.append(place)
            limits.NESTING.check(len(opened), place)
        elif match[0] == ")":
            if not opened:
                raise Fault(place, "this bracket closes nothing", "remove it, or add a ( before it")
            opened.pop()
    if opened:
        raise Fault(opened[-1], "this bracket is never closed", "add a ) where it should end")


def syntax_fault(line: Line, block: str, offset: int, found: str) -> Fault:
    place = Span(line.start + offset, line.start + offset + len(found))
    remedy = hints.syntax_remedy(line.code, line.code[offset:], is_code=block not in _FORMS)
    if not found:
        return Fault(place, "the statement ends too early", remedy or _FORMS.get(block, ""))
    if not remedy and block not in _FORMS and re.match(r"[\w(]", found):
        remedy = "an operator may be missing before it: a product is written with *"
    shown = found if found.isprintable() else f"the character U+{ord(found[0]):04X}"
    return Fault(place, f"{shown} is not expected here", remedy or _FORMS.get(block, ""))
