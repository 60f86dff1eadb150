"""The most that a model may hold. Each is far above real use, and is listed in the manual."""

from dataclasses import dataclass

from pkdsl.language.diagnostics import Fault, Place


@dataclass(frozen=True, slots=True)
class Limit:
    most: int
    what: str
    remedy: str = ""

    def check(self, count: float, place: Place) -> None:
        if count > self.most:
            message = f"a model may have at most {self.most:,} {self.what}"
            raise Fault(place, message, self.remedy, final=True)


CHARACTERS = Limit(1_000_000, "characters", "check that this is the model, and not the data")
STATEMENTS = Limit(10_000, "statements")
NESTING = Limit(100, "levels of nesting in an expression", "assign the inner parts to variables")
IGNORE_NESTING = Limit(12, "levels of nesting in $IGNORE", "flag those rows in a data column")
NESTED_IFS = Limit(50, "IF blocks inside one another", "use ELSE IF, or join conditions with AND")
COMPARTMENTS = Limit(200, "compartments")
THETAS = Limit(1000, "thetas")
ETAS = Limit(200, "etas")
ERRORS = Limit(200, "residual errors")
HIDDEN = Limit(1000, "hidden units in a network")
WEIGHTS = Limit(20_000, "network weights", "lower `hidden`, or give the networks fewer inputs")
