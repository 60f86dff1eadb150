"""What the results of `bootstrap`, `sir`, `profile` and `cv` share: a summary, and tables."""

import json
from dataclasses import dataclass
from html import escape
from pathlib import Path
from typing import Any

from pkdsl.data import write_csv
from pkdsl.data.study import Columns


@dataclass(frozen=True, eq=False, repr=False)
class Analysis:
    result: dict[str, Any]
    """What `summary.json` holds. A figure that does not exist is None."""
    sheets: dict[str, Columns]
    """By file, without `.csv`."""

    @property
    def warnings(self) -> list[str]:
        return self.result["warnings"]

    def write(self, folder: Path) -> None:
        for name, columns in self.sheets.items():
            write_csv(columns, folder / f"{name}.csv")
        text = json.dumps(self._summary(), indent=2, allow_nan=False)
        (folder / "summary.json").write_text(text + "\n", encoding="utf-8")

    def _summary(self) -> dict[str, Any]:
        return self.result

    def _repr_html_(self) -> str:
        return f"<pre>{escape(repr(self))}</pre>"
