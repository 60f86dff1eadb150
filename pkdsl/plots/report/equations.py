"""A model's equations, typeset from its IR as images that need no font, script or network."""

import io
import re
from collections.abc import Iterator
from typing import NamedTuple

import matplotlib
from matplotlib.font_manager import FontProperties
from matplotlib.mathtext import math_to_image
from sympy import Add, Expr

from pkdsl.drawing import style
from pkdsl.model.functions import symbol
from pkdsl.model.ir import Model, Network
from pkdsl.model.symbols import plain_name
from pkdsl.model.text.notation import Latex, Text
from pkdsl.model.text.precedence import Printed
from pkdsl.model.text.printing import Code, route_text, share_lines, text_levels

MOST_TYPESET = 80
LONGEST = 160
"""Lines beyond this number, or of more characters, stay in the model's own notation."""

_HEADINGS = {"PK": "Individual parameters", "DES": "Differential equations", "ERROR": "Observation"}


class Line(NamedTuple):
    depth: int
    keyword: str
    text: str
    svg: bytes = b""
    """Empty if the line is shown as its text."""
    descent: float = 0.0
    """In points, how far the image hangs below the line."""


class _Symbols(Latex):
    """With derivatives as fractions, and Greek letters for etas and residual errors."""

    def __init__(self, model: Model) -> None:
        super().__init__()
        self.errors = set(map(symbol, model.errors))
        for letter, names in (("eta", model.etas), ("varepsilon", model.errors)):
            stems = [re.sub(r"(?i)^(ETA|EPS)_?(?=.)", "", name) for name in names]
            for name, stem in zip(names, stems, strict=True):
                index = self.name(stem if stems.count(stem) == 1 else name)
                self.known[symbol(name)] = Printed(rf"\{letter}_{{{index}}}")
        for assignment in model.code:
            if found := re.fullmatch(r"DADT\((.+)\)", plain_name(assignment.target)):
                self.known[assignment.target] = Printed(rf"\frac{{d\,{self.name(found[1])}}}{{dt}}")

    def show(self, node: Expr) -> Printed:
        """A residual error that is added comes last, as it is usually written."""
        if node.is_Add:
            node = Add(*sorted(node.args, key=self.errors.__contains__), evaluate=False)
        return super().show(node)


class _Typeset(Code):
    def call(self, network: Network) -> str:
        inputs = ", ".join(self.text.show(value).text for value in network.inputs)
        return rf"\mathrm{{NN}}_{{{self.text.name(network.name)}}}{self.text.bracket(inputs)}"


def equations(model: Model) -> dict[str, list[Line]]:
    """By heading. A line that holds a string is left as text, since that is the user's."""
    plain, typeset = Code(model, Text(text_levels(model))), _Typeset(model, _Symbols(model))
    budget = iter(range(MOST_TYPESET))
    is_aligned = plain.values.keys() == typeset.values.keys()

    def lines(block: str) -> Iterator[Line]:
        formulas = typeset.statements(block)
        for line in plain.statements(block):
            formula = next(formulas).text if is_aligned else ""
            suits = formula and len(line.text) <= LONGEST and not re.search("[\"']", line.text)
            if suits and next(budget, None) is not None:
                yield Line(*line, *_image(formula))
            elif line.keyword != "END IF":
                yield Line(*line)

    sections = {heading: list(lines(block)) for block, heading in _HEADINGS.items()}
    sections["Classes"] = [Line(0, "", text) for text in share_lines(model, plain.text)]
    sections["Doses"] = [Line(0, "", route_text(r, model, plain.text)) for r in model.routes]
    return {heading: found for heading, found in sections.items() if found}


def _image(formula: str) -> tuple[bytes, float]:
    """Empty if the formula is nested more deeply than matplotlib can follow."""
    buffer, font = io.BytesIO(), FontProperties(size=12, math_fontfamily="stix")
    source = "$" + formula.replace(r"\frac", r"\dfrac") + "$"
    try:
        with (
            style.styled(),
            matplotlib.rc_context({"text.parse_math": True, "svg.fonttype": "path"}),
        ):
            descent = math_to_image(source, buffer, font, format="svg")
    except (RecursionError, ValueError):
        return b"", 0.0
    return re.sub(rb"(?s)<metadata>.*?</metadata>", b"", buffer.getvalue()), float(descent)
