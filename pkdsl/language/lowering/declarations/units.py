"""`$UNITS`."""

from pkdsl.language.diagnostics import Fault, Report
from pkdsl.language.lowering.items import items_of
from pkdsl.language.syntax.mistakes import misplaced
from pkdsl.language.syntax.printer import one_line
from pkdsl.language.syntax.tree import Block, Entry, String


def read_units(blocks: list[Block], report: Report) -> tuple[tuple[str, str], ...]:
    units: dict[str, str] = {}
    for item in items_of(*blocks):
        with report.catching():
            if not isinstance(item, Entry) or not isinstance(item.value, String):
                raise misplaced(item, "UNITS")
            if item.name.word in units:
                raise Fault(item.name, f"{one_line(item.name)} has a unit already", "keep one")
            text = "".join(c if c.isprintable() else " " for c in item.value.text[1:-1])
            units[item.name.word] = " ".join(text.split())
    return tuple(units.items())
