"""The percentiles that `--percentiles` chooses."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from pkdsl.errors import UsageError
from pkdsl.simulation.regimens.design import finite_number


def chosen_percentiles(given: Any, default: Sequence[float]) -> tuple[float, ...]:
    """In rising order, from `10,50,90`, a sequence of numbers, or one number."""
    if given is None:
        return tuple(default)
    parts = given.split(",") if isinstance(given, str) else np.ravel(given).tolist()
    numbers = sorted({finite_number(part, "--percentiles") for part in parts})
    if not numbers or numbers[0] <= 0 or numbers[-1] >= 100 or numbers[-1] < 1:
        raise UsageError(
            f"--percentiles takes percentages between 0 and 100, as in 10,50,90, not {given!r}"
        )
    return tuple(numbers)
