"""The lines of `$PRIOR`, as plain data."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from pkdsl.model.text.precedence import number_text

SCALAR_ARGUMENTS = {
    "NORMAL": ("MEAN", "SD"),
    "LOGNORMAL": ("MEAN", "SD"),
    "HALFNORMAL": ("SCALE",),
    "STUDENT": ("DF", "CENTRE", "SCALE"),
    "BETA": ("MEAN", "PRECISION"),
    "UNIFORM": ("LOWER", "UPPER"),
}
"""The distributions of one quantity, and what each takes."""

DISTRIBUTIONS = (*SCALAR_ARGUMENTS, "MVNORMAL", "INVWISHART", "LKJ")


@dataclass(frozen=True, slots=True)
class Quantity:
    """What a prior is about: a theta or its logarithm, or the SD or variance of an eta or error."""

    name: str
    scale: Literal["LOG", "SD", "VARIANCE"] | None = None

    def __str__(self) -> str:
        return f"{self.scale}({self.name})" if self.scale else self.name


@dataclass(frozen=True, slots=True)
class Prior:
    """`quantities ~ distribution(arguments)`.

    `MVNORMAL` takes the means, and `INVWISHART` the degrees of freedom. Both then take the lower
    triangle of a covariance matrix by rows. The quantities of `LKJ`, and of an `INVWISHART` with
    more than one, are all the names of a block in its order. These two have no scales.
    """

    distribution: str
    quantities: tuple[Quantity, ...]
    arguments: tuple[float, ...]

    @property
    def names(self) -> tuple[str, ...]:
        return tuple(quantity.name for quantity in self.quantities)

    @property
    def left(self) -> str:
        listed = ", ".join(map(str, self.quantities))
        return f"({listed})" if len(self.quantities) > 1 else listed

    @property
    def right(self) -> str:
        """As it is written in `$PRIOR`. A covariance matrix has a line for each row."""
        numbers, size = list(map(number_text, self.arguments)), len(self.quantities)
        if size == 1 or self.distribution == "LKJ":
            return f"{self.distribution}({', '.join(numbers)})"
        first = size if self.distribution == "MVNORMAL" else 1
        head = f"({', '.join(numbers[:first])})" if first > 1 else numbers[0]
        rows = [", ".join(numbers[first + i * (i + 1) // 2 :][: i + 1]) for i in range(size)]
        return f"{self.distribution}({head}, (\n  " + ",\n  ".join(rows) + "))"


def prior_lines(priors: Sequence[Prior]) -> list[str]:
    width = max((len(prior.left) for prior in priors if len(prior.names) == 1), default=0)
    return [line for p in priors for line in f"{p.left:{width}} ~ {p.right}".split("\n")]
