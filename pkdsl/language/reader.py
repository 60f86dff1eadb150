"""From a file or a text to a checked model."""

from dataclasses import replace
from os import PathLike
from pathlib import Path

from pkdsl.errors import ModelError
from pkdsl.language import limits
from pkdsl.language.diagnostics import Report, Span
from pkdsl.language.lowering.model import lower
from pkdsl.language.syntax.parser import read_file
from pkdsl.model.ir import Model


def load(path: str | PathLike[str]) -> Model:
    """Reads a .pkm file. Raises `ModelError` with every mistake in it."""
    try:
        with Path(path).open(encoding="utf-8-sig") as file:
            text = file.read(limits.CHARACTERS.most + 1)
    except OSError as error:
        raise ModelError(f"{path}: cannot read the model: {error.strerror}") from None
    except UnicodeDecodeError:
        raise ModelError(f"{path}: the model is not UTF-8 text: save it as UTF-8") from None
    return parse(text, source=str(path))


def parse(text: str, source: str = "<model>") -> Model:
    """Reads a model's text. Raises `ModelError` with every mistake in it, placed in `source`."""
    text = text.removeprefix("\ufeff").replace("\r\n", "\n").replace("\r", "\n")
    report = Report(text[: limits.CHARACTERS.most], source)
    with report.catching():
        limits.CHARACTERS.check(len(text), Span(0, 0))
    file = read_file(report)
    if not file.blocks:
        report.raise_if_any()
        raise ModelError(f"{source}: the model is empty; pkdsl examples lists some to start from")
    model = lower(file, report)
    report.raise_if_any()
    return replace(model, parsed=model)
