"""`$TABLE`, which can show only data items and the variables of the code."""

from pkdsl.language.syntax import dataflow
from pkdsl.language.syntax.tree import Assign, Name
from pkdsl.nonmem.export.code.names import own
from pkdsl.nonmem.export.draft import Draft


def shown_keys(draft: Draft) -> list[str]:
    """The variables of the model's `$TABLE`. A subject's etas are shown anyway."""
    model, keys = draft.model, []
    etas = {name.upper() for block in model.omegas if not block.per for name in block.names}
    variables = {
        *dataflow.targets(draft.statements),
        *(theta.name.upper() for theta in model.thetas),
    }
    values = {
        name.upper(): Name(name.upper()) for name, _ in model.table if name.upper() not in etas
    }
    values |= {"BESTSUB": own("MIXEST")} if model.mixture and "BESTSUB" not in values else {}
    for key, value in values.items():
        if value.key in variables - {"Y", "LIKELIHOOD", "LOGLIKELIHOOD"}:
            keys.append(key)
        else:
            keys.append(draft.names.fresh(key).key)
            draft.append("ERROR", Assign(Name(keys[-1]), value))
    return keys


def table_keys(shown: list[str], *, has_residuals: bool, has_etas: bool) -> list[str]:
    """NONMEM adds DV, PRED, RES and WRES."""
    last = ["CWRES", "CIWRESI"] * has_residuals + ["ETAS(1:LAST)"] * has_etas
    return [*(own(name).key for name in ("ID", "TIME", "MDV")), *shown, *(own(n).key for n in last)]
