"""The names of the symbols in single-assignment code. No name of the user's can hold a `#`.

A symbol is a stem and a number: `CL#2` is the second value of the variable `CL`, whose first is
plain `CL`. The stem of a value that the user has not named starts with `#`, as in `#part#1`.
"""

import re

from sympy import Symbol

from pkdsl.model.functions import symbol


def unnamed(hint: str) -> str:
    """The stem of a value that has no name of the user's."""
    return f"#{hint}"


CONDITION = unnamed("if")
"""The condition of a branch of an IF block."""
PATH = unnamed("path")
"""Whether all the conditions on the way to an IF block hold."""
PART = unnamed("part")
"""A part of an expression that is computed by itself."""
DENSITY = unnamed("density")
"""The log likelihood that a `Y ~` gives."""


def applied(function: str, name: str) -> str:
    """The stem of `DADT(name)`, `A_0(name)` or `LOG(Y)`."""
    return unnamed(f"{function}_{name}")


def numbered(stem: str, number: int) -> Symbol:
    return symbol(f"{stem}#{number}")


def stem_of(value: Symbol) -> str:
    return re.sub(r"#\d+$", "", value.name)


def is_unnamed(stem: str) -> bool:
    return stem.startswith("#")


def is_rate(value: Symbol) -> bool:
    """Whether it is a value of some `DADT`."""
    return stem_of(value).startswith(applied("DADT", ""))


def variable_name(value: Symbol) -> str:
    """`CL` for `CL#2`, and nothing for an unnamed value."""
    return str(value.name.partition("#")[0])


def plain_name(value: Symbol) -> str:
    """What the user calls it: `CL` for `CL#2`, `DADT(gut)` for `#DADT_gut#1`."""
    return re.sub(r"^#(DADT|A_0|LOG)_(.+)", r"\1(\2)", stem_of(value)).removeprefix("#")
