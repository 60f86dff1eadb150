"""`pkdsl export`: a model as a Python module that needs no pkdsl."""

from pkdsl.engines.export.standalone import TARGETS, module_source
from pkdsl.errors import UsageError
from pkdsl.inputs.arguments import ModelLike, input_files, read_model
from pkdsl.output.files import PathLike, check_file, new_file


def export(model: ModelLike, *, to: str, out: PathLike | None = None, force: bool = False) -> str:
    """The source of a standalone module for "scipy" or "torch", also written to `out` if given.

    `model` is a model, a fit, or the path of either.
    """
    if to not in TARGETS:
        raise UsageError(f"cannot export to {to!r}; choose from {', '.join(TARGETS)}")
    inputs = input_files(model)
    if out is not None:
        check_file(out, force=force, inputs=inputs)
    source = module_source(read_model(model), to)
    if out is not None:
        with new_file(out, force=force, inputs=inputs) as draft:
            draft.write_text(source, encoding="utf-8")
    return source
