"""From a file or a text to a checked model."""

from dataclasses import replace
from os import PathLike
from pathlib import Path

from pkdsl.errors import ModelError
from pkdsl.language import limits
from pkdsl.language.diagnostics import Report, Span
from pkdsl.language.lowering.model import lower
from pkdsl.language.syntax.parser import read_file
from pkdsl.model.ir import AnyModel


def read_text(path: str | PathLike[str]) -> str:
    try:
        with Path(path).open(encoding="utf-8-sig") as file:
            return file.read(limits.CHARACTERS.most + 1)
    except OSError as error:
        raise ModelError(f"{path}: cannot read the model: {error.strerror}") from None
    except UnicodeDecodeError:
        raise ModelError(f"{path}: the model is not UTF-8 text: save it as UTF-8") from None


def with_text(model: AnyModel, text: str) -> AnyModel:
    """The model of an edited text, with this one's class and source."""
    return parse_as(type(model), text, model.source)


def parse_as(model_class: type[AnyModel], text: str, source: str) -> AnyModel:
    text = text.removeprefix("\ufeff").replace("\r\n", "\n").replace("\r", "\n")
    report = Report(text[: limits.CHARACTERS.most], source)
    with report.catching():
        limits.CHARACTERS.check(len(text), Span(0, 0))
    file = read_file(report)
    if not file.blocks:
        report.raise_if_any()
        raise ModelError(f"{source}: the model is empty; pkdsl examples lists some to start from")
    model = lower(model_class, file, report)
    report.raise_if_any()
    return replace(model, parsed=model)
