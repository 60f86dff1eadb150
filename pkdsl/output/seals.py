"""A last comment in a model that pkdsl writes, by which later edits show.

It holds a checksum of the text above it, and one of each file that was written with the model.
"""

import hashlib
from collections.abc import Sequence
from pathlib import Path

_OPENING = b"; Checksums, by which --force knows what you have edited: "


def write_sealed(path: Path, text: str, companions: Sequence[Path] = ()) -> None:
    content = text.removesuffix("\n").encode() + b"\n"
    digests = map(_digest, [content, *(file.read_bytes() for file in companions)])
    path.write_bytes(content + _OPENING + b" ".join(digests) + b"\n")


def edited_files(path: Path, companions: Sequence[Path] = ()) -> frozenset[Path]:
    """Those that the model's last line does not vouch for: all of them, if it has no checksums."""
    content, _, ending = path.read_bytes().rpartition(_OPENING)
    line, _, appended = ending.partition(b"\n")
    present = {path: content + appended} | {f: f.read_bytes() for f in companions if f.is_file()}
    return frozenset(file for file in present if _digest(present[file]) not in line.split())


def _digest(content: bytes) -> bytes:
    return hashlib.sha256(content.replace(b"\r\n", b"\n")).hexdigest()[:12].encode()
