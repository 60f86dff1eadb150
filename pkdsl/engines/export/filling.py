"""The runtime's source without its comments, and filled to the width of a line."""

import io
import tokenize
from collections.abc import Iterator

from pkdsl.engines.export.printer import WIDTH


def _tokens(source: str) -> Iterator[tokenize.TokenInfo]:
    return tokenize.generate_tokens(io.StringIO(source).readline)


def without_comments(source: str) -> str:
    lines = source.split("\n")
    for row, column in (t.start for t in _tokens(source) if t.type == tokenize.COMMENT):
        lines[row - 1] = lines[row - 1][:column].rstrip()
    return "\n".join(lines)


def filled(source: str) -> str:
    """Without blank lines, and with the lines of a statement joined as far as they fit."""
    lines, done, first = source.split("\n"), [], 0
    for end in (t.start[0] for t in _tokens(source) if t.type == tokenize.NEWLINE):
        done += _joined([line for line in lines[first:end] if line.strip()])
        first = end
    return "".join(f"{line}\n" for line in done)


def _joined(lines: list[str]) -> list[str]:
    done = lines[:1]
    indent = " " * (len(lines[0]) - len(lines[0].lstrip()) + 8 - 4 * (lines[-1][-1] != ":"))
    for line in lines[1:]:
        last, text = done[-1], line.lstrip()
        if text[0] in ")]}":
            joined = last.removesuffix(",") + text
        else:
            joined = last + " " * (last[-1] not in "([{") + text
        continues_text = last[-1] in "\"'" and text.lstrip("f")[0] in "\"'"
        if len(joined) <= WIDTH and not continues_text:
            done[-1] = joined
        else:
            done.append(indent + text if len(indent + text) <= WIDTH else line)
    return done
