"""Python identifiers for a model's symbols: the model's own names wherever they are safe."""

import keyword
import re
from collections.abc import Hashable, Iterable

from sympy import Symbol

from pkdsl.model.ir import CLOCK, SINCE_DOSE
from pkdsl.model.stages.program import DOSE_AMOUNT
from pkdsl.model.stages.resolution import SINCE_DOSE_STEP, STEP
from pkdsl.model.stages.switches import DOSE_CLOCK

FUNCTIONS = (
    *("exp", "log", "sin", "cos", "atan", "tanh", "floor", "power", "phi", "expit", "log_gamma"),
    *("polygamma", "where", "holds", "positive", "reciprocal", "guarded_log"),
)
"""What each target's `functions.py` defines."""

_FIXED = {CLOCK: "T", SINCE_DOSE: "TAD", DOSE_CLOCK: "dose_age", DOSE_AMOUNT: "dose_amount"}
_FIXED |= {STEP: "time_step", SINCE_DOSE_STEP: "tad_step"}
_READ_IN_FUNCTIONS = (*FUNCTIONS, "Partials", "math", "__debug__")
_LIKE_DIGITS = ("l", "I", "O")
LONGEST_NAME = 40


def is_anonymous(symbol: Symbol) -> bool:
    return symbol.name.startswith("#")


class Names:
    """Every name is a local of a generated function, so it need only avoid what those read."""

    def __init__(self, declared: Iterable[Symbol]) -> None:
        self._names: dict[Hashable, str] = dict(_FIXED.items())
        self._taken = {*keyword.kwlist, *_READ_IN_FUNCTIONS, *_LIKE_DIGITS, *_FIXED.values()}
        self._counts: dict[str, int] = {}
        for symbol in declared:
            self(symbol)

    def __call__(self, symbol: Symbol) -> str:
        if symbol in self._names:
            return self._names[symbol]
        stem = re.sub(r"#\d+$", "", symbol.name).replace("VARIANCE(", "variance_")
        return self.claim(symbol, stem.removeprefix("#").removesuffix(")"))

    def claim(self, key: Hashable, wish: str) -> str:
        """The identifier of `key`: at the first call, the nearest free one to the wish."""
        if key not in self._names:
            name = stem = re.sub(r"[^A-Za-z0-9_]|^(?=\d)", "_", wish)[:LONGEST_NAME]
            if keyword.iskeyword(stem) or stem in _LIKE_DIGITS:
                name = f"{stem}_"
            while name in self._taken:
                self._counts[stem] = self._counts.get(stem, 1) + 1
                name = f"{stem}_{self._counts[stem]}"
            self._taken.add(name)
            self._names[key] = name
        return self._names[key]
