"""Warnings and progress. Both go to the logger "pkdsl", whose handler decides how they look."""

import logging
from collections.abc import Iterable
from itertools import chain
from typing import NamedTuple

log = logging.getLogger("pkdsl")


class Progress(NamedTuple):
    """How far a job is. A log record carries it as the attribute `progress`."""

    label: str
    done: int = 0
    total: int | None = None
    """None where the end is not known in advance, as for a fit's iterations."""

    def __str__(self) -> str:
        return self.label if self.total is None else f"{self.label}: {self.done}/{self.total}"


def show_progress(label: str, done: int = 0, total: int | None = None) -> None:
    progress = Progress(label, done, total)
    log.info("%s", str(progress), extra={"progress": progress})


def show_notes(*notes: Iterable[str]) -> None:
    """Warn of each note once."""
    for note in dict.fromkeys(chain(*notes)):
        log.warning(note)
