"""`$ESTIMATION`."""

from typing import Any

from pkdsl.language import hints
from pkdsl.language.diagnostics import Fault, Report, suggestion
from pkdsl.language.syntax.lines import Section
from pkdsl.language.syntax.parser import Node, misplaced, parse_items, read_number
from pkdsl.model.ir import Settings

METHODS = ("FO", "FOCE", "FOCEI", "LAPLACE", "POOLED")
_CHOICES = {
    "METHOD": METHODS,
    "INTERACTION": ("YES", "NO"),
    "MODES": ("BEST", "NEAREST"),
    "COVARIANCE": ("SANDWICH", "R", "S", "NONE"),
    "LOSS": ("MSE", "WMSE"),
    "OPTIMIZER": ("ADAM",),
    "SHRINKAGE": ("INFORMED", "ALL"),
    "LNTWOPI": ("YES", "NO"),
    "SIMULATION": ("YES", "NO"),
}
_OPTIONS = (*_CHOICES, "MAXEVAL", "TOL", "SEED", "SAMPLED")
_CONTRADICTIONS = {("FO", "YES"), ("FOCE", "YES"), ("FOCEI", "NO")}
_LARGEST_COUNT = 2**53
"""Every whole number below this is read exactly."""


def read_settings(sections: list[Section], report: Report) -> Settings:
    values: dict[str, Any] = {}
    places: dict[str, Node] = {}
    for item in (item for section in sections for item in parse_items(section, report)):
        with report.catching():
            name, value = _option(item)
            if places.setdefault(name.word, item) is not item:
                raise Fault(name, f"{name.word} is given twice", "keep one of them")
            values[name.word.lower()] = _value(name.word, value)
    method, interaction = values.get("method"), values.pop("interaction", None)
    if (method, interaction) in _CONTRADICTIONS:
        remedy = "FOCEI is FOCE with interaction; the option INTERACTION is for LAPLACE"
        report.add(places["INTERACTION"], f"this contradicts METHOD = {method}", remedy)
    if "loss" in values and method not in (None, "POOLED"):
        remedy = "leave out LOSS or METHOD"
        report.add(places["LOSS"], f"LOSS is for pooled fits, not for {method}", remedy)
    lntwopi = values.pop("lntwopi", None) == "YES"
    values["simulation"] = values.get("simulation") != "NO"
    return Settings(**values, interaction=interaction != "NO", lntwopi=lntwopi)


def _option(item: Node) -> tuple[Node, Node]:
    name = item.children[0] if item.kind == "entry" else item
    if item.kind == "entry" and name.word in _OPTIONS:
        return name, item.children[1]
    if item.kind != "entry" and name.word not in hints.OPTIONS:
        raise misplaced(item, "ESTIMATION")
    remedy = hints.OPTIONS.get(name.word) or suggestion(name.text, _OPTIONS)
    raise Fault(name, f"$ESTIMATION does not take {item.text}", remedy)


def _value(option: str, node: Node) -> str | float | tuple[int, ...]:
    if option == "SAMPLED":
        numbers = node.children if node.kind == "bracket" else [node]
        return tuple(_count(option, number) for number in numbers)
    if option in _CHOICES:
        if node.word not in _CHOICES[option]:
            habit = hints.OPTIONS.get(node.text.upper()) if option == "METHOD" else None
            remedy = habit or suggestion(node.text, _CHOICES[option])
            raise Fault(node, f"{option} cannot be {node.text}", remedy)
        return node.word
    if option == "TOL":
        value = read_number(node)
        if not 0 < value < 1:
            remedy = "it is the solver's relative tolerance: for 6 digits, write TOL = 1e-6"
            raise Fault(node, "TOL must lie between 0 and 1", remedy)
        return value
    return _count(option, node)


def _count(option: str, node: Node) -> int:
    value = read_number(node)
    if not (0 <= value < _LARGEST_COUNT and value.is_integer()):
        raise Fault(node, f"{option} must be a whole number from 0 to {_LARGEST_COUNT - 1}")
    return int(value)
