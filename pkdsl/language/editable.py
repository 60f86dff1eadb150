"""The model that users get: the plain data of `model.ir`, with its edits as methods.

The edits work on the text, and so belong to the language. They know nothing of this class, and
keep the class of the model that they are given.
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from os import PathLike
from typing import Self

from pkdsl.language.edits.population import methods
from pkdsl.language.reader import parse_as, read_text
from pkdsl.model import ir


@dataclass(frozen=True, repr=False)
class Model(ir.Model):
    """A checked model. It is immutable, so each edit returns a new one."""

    def with_covariate(
        self,
        parameter: str,
        covariate: str,
        form: str = "power",
        *,
        reference: float | None = None,
        levels: Sequence[float | str] | float | str | None = None,
        carry: str | None = None,
    ) -> Self:
        """With an effect that is power, exponential, linear, categorical or allometric.

        It is nil at `reference`: by default 70 for a weight, or else 1 for a power and 0 for the
        others. Each of `levels`, by default the value 1, gets a theta. `carry` is LOCF or NOCB.
        """
        return methods.with_covariate(self, parameter, covariate, form, reference, levels, carry)

    def with_eta(
        self,
        parameter: str,
        variance: float = 0.1,
        *,
        form: str | None = None,
        per: str | None = None,
        carry: str | None = None,
    ) -> Self:
        """With an eta that is exponential, logit or additive, and drawn anew `per` a column."""
        return methods.with_eta(self, parameter, variance, form, per, carry)

    def without_eta(self, eta: str) -> Self:
        """An eta is named by itself, or by its parameter."""
        return methods.without_eta(self, eta)

    def with_block(self, *etas: str | Iterable[str]) -> Self:
        """With these etas, by default all, correlated with each other and with no other."""
        return methods.with_block(self, etas)

    def with_error(self, kind: str, *, endpoint: int | None = None) -> Self:
        """With an additive, proportional, combined or lognormal error: on each `Y`, or on one."""
        return methods.with_error(self, kind, endpoint)

    def with_values(self, values: Mapping[str, float] | None = None, /, **more: float) -> Self:
        """With other initial values, by name."""
        return methods.with_values(self, dict({} if values is None else values, **more))

    def fixed(self, /, *names: str | Iterable[str], **values: float) -> Self:
        """With these parameters fixed: at their present values, or at those given."""
        return methods.fixed(self, names, values)


def load(path: str | PathLike[str]) -> Model:
    """Reads a .pkm file. Raises `ModelError` with every mistake in it."""
    return parse(read_text(path), source=str(path))


def parse(text: str, source: str = "<model>") -> Model:
    """Reads a model's text. Raises `ModelError` with every mistake in it, placed in `source`."""
    return parse_as(Model, text, source)
