"""Warnings and progress. Both go to the logger "pkdsl", whose handler decides how they look."""

import logging
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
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


@contextmanager
def only_messages(is_wanted: Callable[[logging.LogRecord], bool]) -> Iterator[None]:
    log.addFilter(is_wanted)
    try:
        yield
    finally:
        log.removeFilter(is_wanted)


@contextmanager
def each_message_once() -> Iterator[None]:
    """For work that repeats a step which has something to say."""
    said: set[str] = set()

    def is_new(record: logging.LogRecord) -> bool:
        was_said = record.getMessage() in said
        said.add(record.getMessage())
        return not was_said

    with only_messages(is_new):
        yield


def show_notes(*notes: Iterable[str]) -> None:
    """Warn of each note once."""
    for note in dict.fromkeys(chain(*notes)):
        log.warning(note)
