"""What every printer of expressions shares: where brackets go, and how a number is written."""

from collections.abc import Callable
from enum import IntEnum
from typing import NamedTuple


class Level(IntEnum):
    """How tightly an operator binds. The order is the same in .pkm files, Fortran and Python."""

    OR = 0
    AND = 1
    NOT = 2
    COMPARISON = 3
    SUM = 4
    PRODUCT = 5
    SIGN = 6
    POWER = 7
    ATOM = 8


class Printed(NamedTuple):
    text: str
    level: Level = Level.ATOM
    """That of its outermost operator."""

    def within(self, level: int, bracket: Callable[[str], str] = "({})".format) -> str:
        """The text, in brackets unless it binds as tightly as `level`."""
        return self.text if self.level >= level else bracket(self.text)


def number_text(value: float) -> str:
    """The shortest text that reads back as the same number."""
    return repr(float(value)).removesuffix(".0").replace("inf", "INF")
