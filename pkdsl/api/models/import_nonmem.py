"""`pkdsl import` and `pkdsl.import_nonmem`."""

from typing import TYPE_CHECKING, Annotated, Any

from pkdsl.api.declaration import (
    Argument,
    Force,
    Option,
    Reply,
    StreamMethod,
)

if TYPE_CHECKING:
    from pathlib import Path

    from pkdsl.output.files import PathLike


def import_nonmem(
    path: Annotated["PathLike", Argument("RUN.ctl")],
    *,
    out: Annotated["PathLike", Option("The folder.", "DIR")],
    method: StreamMethod = None,
    estimates: Annotated[
        "PathLike | None", Option("Start from the final estimates of the run.", "RUN.ext")
    ] = None,
    force: Force = False,
) -> "Path":
    """Write `out/model.pkm` and `out/data.csv`, which give NONMEM's objective function value.

    `method` replaces the stream's own, and is needed where pkdsl lacks that one. `estimates` is the
    run's `.ext` file, whose final estimates become the initial values. What was skipped
    or rewritten is logged, and listed at the end of the model. Returns the model's path.
    """
    from pkdsl.tools.importing import import_run

    return import_run(path, out, method, estimates, force)


def command(**given: Any) -> Reply:
    """Translate a NONMEM control stream and its data into DIR/model.pkm and DIR/data.csv."""
    import_nonmem(**given)
    return Reply(f"Wrote {given['out']}")
