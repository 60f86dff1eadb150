"""`$TABLE`: the variables that it lists go to the one table that a fit writes."""

import re

from pkdsl.language.syntax import dataflow
from pkdsl.language.syntax.tree import Name, assign
from pkdsl.nonmem.stream.options import Option, note_unused, read_options
from pkdsl.nonmem.translation.draft import Draft

OUR_OWN = ("PRED", "IPRED", "IWRES", "CWRES")


def list_table_variables(draft: Draft) -> None:
    """Variables are read at the end of each record, by statements `TABLE(X) = X`."""
    assigned = dataflow.targets(draft.statements)
    listed: dict[str, int] = {}
    unused: list[Option] = []
    for option in read_options(draft.stream, "TABLE"):
        sides = [side.upper for side in (option.key, option.value) if side and side.is_word]
        alone = option.value is None
        is_ours = alone and sides and (sides[0] in OUR_OWN or sides[0] == "Y")
        if is_ours or re.match(r"ET(AS?)?[(\d]", str(option).upper()):
            continue
        if alone and sides and sides[0] in assigned:
            listed.setdefault(sides[0], option.key.line)
        elif not (alone and sides and sides[0] in {*draft.data.synonyms, *draft.data.columns}):
            unused.append(option)
    draft.append("ERROR", *(assign(f"TABLE({k})", Name(k), line) for k, line in listed.items()))
    note_unused(draft.stream, "TABLE", unused)
