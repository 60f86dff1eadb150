"""`pkdsl check` and `pkdsl.check`."""

from typing import TYPE_CHECKING, Any

from pkdsl.api.declaration import (
    Reply,
    StreamMethod,
)

if TYPE_CHECKING:
    from pkdsl.inputs.arguments import ModelLike
    from pkdsl.inputs.checking import Checked


def check(model: "ModelLike", data: Any = None, *, method: StreamMethod = None) -> "Checked":
    """Validate a model, and its data if given, or raise an error that lists what is wrong.

    A control stream and a fit bring their own data. `method` replaces a control stream's own, and
    is needed where pkdsl lacks that one.
    """
    from pkdsl.inputs.checking import check_inputs

    return check_inputs(model, data, method)


def command(**given: Any) -> Reply:
    """Show MODEL as it is understood and, with DATA, count its subjects, doses and observations.

    MODEL is a .pkm file, a NONMEM control stream or a fit folder.
    """
    return Reply(repr(check(**given)))
