"""The parser of .pkm lines, from tables that are stored beside the grammar.

Building the tables takes longer than a small fit. Lark's own `cache=` would build them on each
machine's first run, and load them with pickle, by default from the shared temporary folder. These
are JSON, and are used only while the grammar and Lark's version are those that they were made
from: `python -m pkdsl.language.syntax.tables` makes them again.
"""

import json
from functools import cache
from importlib.resources import files
from pathlib import Path
from typing import Any
from zlib import crc32

import lark
from lark.grammar import Rule
from lark.lexer import TerminalDef

_FOLDER = files("pkdsl.grammar")
_TABLES = _FOLDER / "pkm.json"


@cache
def parser() -> lark.Lark:
    stored = stored_tables()
    if (stored["grammar"], stored["lark"]) != (grammar_checksum(), lark.__version__):
        return build()
    return lark.Lark.load(stored)


def build(*, strict: bool = False) -> lark.Lark:
    return lark.Lark.open_from_package(
        "pkdsl.grammar",
        "pkm.lark",
        parser="lalr",
        lexer="basic",
        start=["statement", "expression", "route", "prior", "entries"],
        propagate_positions=True,
        strict=strict,
    )


def grammar_checksum() -> int:
    texts = ((_FOLDER / name).read_text("utf-8") for name in ("expression.lark", "pkm.lark"))
    return crc32("".join(texts).encode())


def stored_tables() -> dict[str, Any]:
    def with_number_keys(pairs: list[tuple[str, Any]]) -> dict[str | int, Any]:
        return {int(key) if key.isdigit() else key: value for key, value in pairs}

    return json.loads(_TABLES.read_text("utf-8"), object_pairs_hook=with_number_keys)


def store_tables() -> None:
    data, memo = build().memo_serialize([TerminalDef, Rule])
    data["options"].update(import_paths=[], source_path=None)
    tables = {"grammar": grammar_checksum(), "lark": lark.__version__, "data": data, "memo": memo}
    Path(str(_TABLES)).write_text(json.dumps(tables, separators=(",", ":"), default=sorted) + "\n")


if __name__ == "__main__":
    store_tables()
