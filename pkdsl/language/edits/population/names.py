"""What a tree declares, and names that it does not use yet."""

import re
from collections.abc import Collection

from pkdsl.language.lowering.items import Declaration, declarations
from pkdsl.language.lowering.scope import BUILT_IN_NAMES, STANDARD_COLUMNS
from pkdsl.language.syntax.tree import CODE_BLOCKS, Body, File, names

RESERVED = {*BUILT_IN_NAMES, *STANDARD_COLUMNS, "IF", "THEN", "ELSE", "ELSEIF", "ENDIF"}
RESERVED |= {"AND", "OR", "NOT", "FIX", "FIXED", "BLOCK", "PER", "LOCF", "NOCB", "FROM"}


def declared(file: File, block: str) -> dict[str, Declaration]:
    """The entries of `$THETA`, `$OMEGA` or `$SIGMA`, by their keys."""
    entries = (entry for section in file.named(block) for entry in declarations(section)[1])
    return {entry.name.key: entry for entry in entries}


def code_of(file: File) -> Body:
    """The statements in the order that they run."""
    return tuple(line for name in CODE_BLOCKS for block in file.named(name) for line in block.body)


def free_name(wanted: str, taken: Collection[str]) -> str:
    """Any text as a name, with a number after it if the key is among those taken."""
    stem = re.sub(r"[^A-Za-z0-9]+", "_", wanted).strip("_")
    stem = stem if stem[:1].isalpha() else f"X{stem}"
    offers = (stem, *(f"{stem}_{number}" for number in range(2, len(taken) + 4)))
    return next(name for name in offers if name.upper() not in {*taken, *RESERVED})


def new_name(file: File, wanted: str) -> str:
    return free_name(wanted, names(file))
