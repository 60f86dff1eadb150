"""`pkdsl export` and `pkdsl.export`."""

from typing import TYPE_CHECKING, Annotated, Any

from pkdsl.api.declaration import (
    Force,
    Option,
    Reply,
)
from pkdsl.errors import UsageError

if TYPE_CHECKING:
    from pkdsl.inputs.arguments import ModelLike
    from pkdsl.output.files import PathLike

TARGETS = ("scipy", "torch", "nonmem")


def export(
    model: "ModelLike",
    data: Any = None,
    *,
    to: Annotated[str, Option("The library or program.", choices=TARGETS)],
    out: Annotated[
        "PathLike | None", Option("The module, or NONMEM's folder.", "FILE.py|DIR", required=True)
    ] = None,
    bare: Annotated[bool, Option("For torch: the equations alone, as a plain module.")] = False,
    force: Force = False,
) -> str:
    """The source of a standalone module for "scipy" or "torch", also written to `out` if given.

    `model` is a model, a fit, or the path of either. With `bare`, a torch module holds the
    equations alone, without dosing or a solver. For "nonmem" the result is a control stream, and
    `out` is a folder, which also gets the `data`: by default those of the fit.
    """
    from pkdsl.engines.export.standalone import module_source
    from pkdsl.inputs.arguments import input_files, read_model
    from pkdsl.language import check_text
    from pkdsl.output.files import check_file, new_file

    if to not in TARGETS:
        raise UsageError(f"cannot export to {to!r}; choose from {', '.join(TARGETS)}")
    if bare and to != "torch":
        raise UsageError(f"--bare goes with --to torch, not with {to}")
    if to == "nonmem":
        from pkdsl.tools.to_nonmem import to_nonmem

        return to_nonmem(model, data, out, force)
    if data is not None:
        raise UsageError(
            f"data go with --to nonmem; a module for {to} takes them when it is called"
        )
    inputs = input_files(model)
    if out is not None:
        check_file(out, force=force, inputs=inputs)
    read = read_model(model)
    check_text(read)
    if bare:
        from pkdsl.engines.torch.bare import bare_source

        source = bare_source(read)
    else:
        source = module_source(read, to)
    if out is not None:
        with new_file(out, force=force, inputs=inputs) as draft:
            draft.write_text(source, encoding="utf-8")
    return source


def command(**given: Any) -> Reply:
    """Write MODEL, a model file or a fit folder, as a Python module or a NONMEM control stream."""
    export(**given)
    return Reply(f"Wrote {given['out']}")
