"""`pkdsl examples` and `pkdsl.examples`."""

from typing import TYPE_CHECKING, Annotated, Any, overload

from pkdsl.api.declaration import (
    Force,
    Option,
    Reply,
)
from pkdsl.errors import UsageError

if TYPE_CHECKING:
    from pathlib import Path

    from pkdsl.output.files import PathLike


@overload
def examples(name: None = None) -> dict[str, str]: ...
@overload
def examples(name: str, *, out: "PathLike | None" = None, force: bool = False) -> "Path": ...
def examples(
    name: str | None = None,
    *,
    out: Annotated["PathLike | None", Option("By default, the model's name.", "DIR")] = None,
    force: Force = False,
) -> "dict[str, str] | Path":
    """The library's names, each with its model's title; or copy one, and give its folder.

    The copy is `out/model.pkm` and `out/data.csv`. By default `out` is the model's name.
    """
    from pkdsl.tools.library import copy_example, titles

    if name is not None:
        return copy_example(name, name if out is None else out, force)
    if out is not None:
        raise UsageError("say which example to copy; `pkdsl examples` lists them")
    return titles()


def command(**given: Any) -> Reply:
    """List the model library, or copy the model NAME as DIR/model.pkm and DIR/data.csv."""
    from pkdsl.output.tables import table_lines

    found = examples(**given)
    if not isinstance(found, dict):
        return Reply(f"Wrote {found}. Next: pkdsl fit {found / 'model.pkm'} {found / 'data.csv'}")
    return Reply("\n".join(table_lines(found.items())))
