"""`$ESTIMATION`."""

from typing import Any

from pkdsl.language import hints
from pkdsl.language.diagnostics import Fault, Report, suggestion
from pkdsl.language.lowering.items import (
    items_of,
    read_number,
)
from pkdsl.language.syntax.mistakes import misplaced
from pkdsl.language.syntax.printer import one_line
from pkdsl.language.syntax.tree import (
    Block,
    Bracket,
    Entry,
    Expression,
)
from pkdsl.model.ir import Settings
from pkdsl.model.methods import METHODS, steps

_CHOICES: dict[str, tuple[str, ...]] = {
    "METHOD": tuple(METHODS),
    "INTERACTION": ("YES", "NO"),
    "MODES": ("BEST", "NEAREST"),
    "COVARIANCE": ("SANDWICH", "R", "S", "NONE"),
    "LOSS": ("MSE", "WMSE"),
    "OPTIMIZER": ("ADAM",),
    "SHRINKAGE": ("INFORMED", "ALL"),
    "LNTWOPI": ("YES", "NO"),
    "SIMULATION": ("YES", "NO"),
    "EONLY": ("YES", "NO"),
}
_OPTIONS = (*_CHOICES, "MAXEVAL", "TOL", "SEED", "SAMPLED", "BOLUSES", "RAW_DATA", "PRIOR_CONSTANT")
_LARGEST_COUNT = 2**53
"""Every whole number below this is read exactly."""


def read_settings(blocks: list[Block], report: Report) -> Settings:
    values: dict[str, Any] = {}
    places: dict[str, Expression] = {}
    previous = ""
    for item in items_of(*blocks):
        if previous == "METHOD" and not isinstance(item, Entry) and item.word in METHODS:
            values["method"] += f", {item.word}"
            continue
        with report.catching():
            name, value = _option(item)
            if places.setdefault(name.word, item) is not item:
                raise Fault(name, f"{name.word} is given twice", "keep one of them")
            values[name.word.lower()] = _value(name.word, value)
            previous = name.word
    method = steps(values["method"])[-1] if "method" in values else None
    interaction = values.pop("interaction", None)
    if method and interaction and method.interaction not in (None, interaction == "YES"):
        remedy = "FOCEI is FOCE with interaction; the option INTERACTION is for LAPLACE"
        report.add(places["INTERACTION"], f"this contradicts METHOD = {method.name}", remedy)
    if "loss" in values and method and method.has_etas:
        remedy = "leave out LOSS or METHOD"
        report.add(places["LOSS"], f"LOSS is for pooled fits, not for {method.name}", remedy)
    lntwopi = values.pop("lntwopi", None) == "YES"
    values["eonly"] = values.get("eonly") == "YES"
    values["simulation"] = values.get("simulation") != "NO"
    return Settings(**values, interaction=interaction != "NO", lntwopi=lntwopi)


def _option(item: Expression) -> tuple[Expression, Expression]:
    name = item.name if isinstance(item, Entry) else item
    if isinstance(item, Entry) and name.word in _OPTIONS:
        return name, item.value
    if not isinstance(item, Entry) and name.word not in hints.OPTIONS:
        raise misplaced(item, "ESTIMATION")
    remedy = hints.OPTIONS.get(name.word) or suggestion(one_line(name), _OPTIONS)
    raise Fault(name, f"$ESTIMATION does not take {one_line(item)}", remedy)


def _value(option: str, node: Expression) -> str | float | tuple[int, ...]:
    if option in ("SAMPLED", "BOLUSES"):
        numbers = node.items if isinstance(node, Bracket) else [node]
        return tuple(_count(option, number) for number in numbers)
    if option in _CHOICES:
        if node.word not in _CHOICES[option]:
            hint = hints.OPTIONS.get(one_line(node).upper()) if option == "METHOD" else None
            remedy = hint or suggestion(one_line(node), _CHOICES[option])
            raise Fault(node, f"{option} cannot be {one_line(node)}", remedy)
        return node.word
    if option == "PRIOR_CONSTANT":
        return read_number(node)
    if option == "TOL":
        value = read_number(node)
        if not 0 < value < 1:
            remedy = "it is the solver's relative tolerance: for 6 digits, write TOL = 1e-6"
            raise Fault(node, "TOL must lie between 0 and 1", remedy)
        return value
    return _count(option, node)


def _count(option: str, node: Expression) -> int:
    value = read_number(node)
    if not (0 <= value < _LARGEST_COUNT and value.is_integer()):
        raise Fault(node, f"{option} must be a whole number from 0 to {_LARGEST_COUNT - 1}")
    return int(value)
