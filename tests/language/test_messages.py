"""What users are shown, pinned beside each input. To rewrite the pins, run this file."""

from pathlib import Path

import pytest

from pkdsl import ModelError, parse
from pkdsl.model.text.printing import describe

CASES = sorted(Path(__file__).parent.glob("*/*.pkm"))


def shown(path):
    try:
        return describe(parse(path.read_text(encoding="utf-8"), source=path.name)) + "\n"
    except ModelError as error:
        return f"{error}\n"


@pytest.mark.parametrize("path", CASES, ids=lambda path: path.stem)
def test_output_is_as_pinned(path):
    assert shown(path) == path.with_suffix(".expected").read_text(encoding="utf-8")
    assert (": error: " in shown(path)) == (path.parent.name == "bad")


if __name__ == "__main__":
    for case in CASES:
        case.with_suffix(".expected").write_text(shown(case), encoding="utf-8")
