"""`$UNITS`."""

from pkdsl.language.diagnostics import Fault, nearest
from pkdsl.language.lowering.items import items_of
from pkdsl.language.lowering.scope import STANDARD_COLUMNS, Scope
from pkdsl.language.syntax.mistakes import misplaced
from pkdsl.language.syntax.printer import one_line
from pkdsl.language.syntax.tree import Block, Entry, Name, String
from pkdsl.model.units import OF_ENDPOINT


def read_units(blocks: list[Block], scope: Scope) -> tuple[tuple[str, str], ...]:
    units: dict[str, str] = {}
    for item in items_of(*blocks):
        with scope.report.catching():
            if not isinstance(item, Entry) or not isinstance(item.value, String):
                raise misplaced(item, "UNITS")
            _check_known(item.name, scope)
            if item.name.word in units:
                raise Fault(item.name, f"{one_line(item.name)} has a unit already", "keep one")
            text = "".join(c if c.isprintable() else " " for c in item.value.text[1:-1])
            units[item.name.word] = " ".join(text.split())
    return tuple(units.items())


def _check_known(name: Name, scope: Scope) -> None:
    known = {*scope.names, *scope.columns, *STANDARD_COLUMNS, "TAD"}
    if name.word in known | scope.report.excused or name.word.startswith(OF_ENDPOINT):
        return
    headers = {column.header.upper(): column.name for column in scope.columns.values()}
    match = headers.get(name.word) or nearest(name.word, sorted(known))
    remedy = f"did you mean {match}?" if match else "a data column is listed in $INPUT"
    raise Fault(name, f"{one_line(name)} is not a column, a parameter or a variable", remedy)
