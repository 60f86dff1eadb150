"""What the command line prints: results, errors, and the messages of the logger "pkdsl"."""

import logging
import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager

import click

from pkdsl.cli.progress import ProgressLine


class _Printer(logging.Handler):
    """A warning and a note (level INFO) each get a line. Only a terminal shows progress."""

    def __init__(self) -> None:
        super().__init__()
        self.progress = ProgressLine()

    def emit(self, record: logging.LogRecord) -> None:
        if progress := getattr(record, "progress", None):
            if sys.stderr.isatty():
                self.progress.update(progress)
            return
        self.progress.clear()
        is_warning = record.levelno >= logging.WARNING
        label = click.style("warning: ", fg="yellow", bold=True) if is_warning else ""
        click.echo(label + record.getMessage(), err=True)


_PRINTER = _Printer()


@contextmanager
def messages() -> Iterator[None]:
    """Print what the library logs, meanwhile."""
    logger = logging.getLogger("pkdsl")
    level = logger.level
    logger.setLevel(logging.INFO)
    logger.addHandler(_PRINTER)
    try:
        yield
    finally:
        _PRINTER.progress.clear()
        logger.removeHandler(_PRINTER)
        logger.setLevel(level)


def show(result: object) -> None:
    """Print a result on standard output, in place of any line of progress."""
    _PRINTER.progress.clear()
    click.echo(result)


def show_error(message: str) -> None:
    """Print an error. One that gives its place first already holds the word."""
    labelled = message if "error: " in message.partition("\n")[0] else f"error: {message}"
    label = click.style("error:", fg="red", bold=True)
    click.echo(re.sub(r"(?m)(^|(?<=: ))error:", lambda _: label, labelled), err=True)
