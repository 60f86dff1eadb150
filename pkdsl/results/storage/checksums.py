"""A fit folder's files, and the checksums by which an edit or damage shows."""

import hashlib
import json
import re
from codecs import BOM_UTF8
from collections.abc import Mapping
from pathlib import Path
from typing import Any

SHEETS = ("table", "etas", "trace", "covariance", "weights_covariance", "draws")

READ_BACK = ("model.pkm", "data.csv", "result.json", *(f"{name}.csv" for name in SHEETS))

PARAMETERS = "parameters.csv"
"""It is for the user alone, so a fit opens without it, or after an edit of it."""

FILES = (*READ_BACK, PARAMETERS)

RESULTS = "results"
"""Among the checksums, the key for the rest of `result.json` itself."""


def checksums(folder: Path, result: Mapping[str, Any]) -> dict[str, str]:
    """Checksums of a result and its files. Line ends and the model's comments do not count."""
    found = {}
    for name in FILES:
        if name != "result.json" and (folder / name).is_file():
            content = (folder / name).read_bytes().removeprefix(BOM_UTF8).replace(b"\r\n", b"\n")
            if name == "model.pkm":
                content = b" ".join(re.sub(rb";.*", b"", content).split())
            found[name] = _digest(content)
    return found | {RESULTS: checksum({k: v for k, v in result.items() if k != "checksums"})}


def changed_files(folder: Path, result: Mapping[str, Any]) -> list[str]:
    """The files whose checksums differ from those stored in `result`."""
    present = checksums(folder, result)
    changed = [key for key, stored in result["checksums"].items() if present.get(key) != stored]
    return ["result.json" if key == RESULTS else key for key in changed]


def checksum(value: Any) -> str:
    """A JSON value's checksum, whatever the order of its keys or spelling of its numbers."""
    return _digest(
        json.dumps(json.loads(json.dumps(value), parse_int=float), sort_keys=True).encode()
    )


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:16]
