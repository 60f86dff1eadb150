"""The options that change how a figure looks, and none of its numbers."""

from typing import NamedTuple


class Look(NamedTuple):
    log: bool | None = None
    """The vertical scale. None leaves it to the data."""
    log_time: bool = False
    xlabel: str | None = None
    ylabel: str | None = None
