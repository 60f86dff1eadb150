"""`$MIXTURE` as `$MIX`, which sees neither `$PK` nor any data item that `$CONTR` does not list."""

import numpy as np

from pkdsl.data.outcomes import subjects_of
from pkdsl.language.syntax.dataflow import Code
from pkdsl.language.syntax.tree import Assign, Expression, Name, Number
from pkdsl.nonmem.export.code.names import own
from pkdsl.nonmem.export.code.slices import copied, needed_for, renamed
from pkdsl.nonmem.export.data.columns import filled
from pkdsl.nonmem.export.draft import Draft


def append_shares(draft: Draft, shares: dict[str, Expression]) -> None:
    """They stay at the end of `$PK`, whose variables they read, until `take_out_mix`."""
    draft.append(
        "PK",
        *(
            Assign(own(f"P({k})"), share, comment=f" {name.lower()}")
            for k, (name, share) in enumerate(shares.items(), 1)
        ),
    )


def take_out_mix(draft: Draft, rows: np.recarray) -> tuple[Code, list[str]]:
    """The code of `$MIX`, and the keys of its data items."""
    model, study = draft.model, draft.study
    shares = [own(f"P({k})").key for k in range(1, len(model.shares) + 1)]
    body, read = needed_for(draft.code["PK"], shares)
    draft.code["PK"] = tuple(
        s for s in draft.code["PK"] if not (isinstance(s, Assign) and s.target in shares)
    )
    items = {}
    for k, column in enumerate(model.columns):
        if (key := column.name.upper()) in read:
            firsts = filled(study.values[:, k], study)[study.starts[:-1]][
                subjects_of(study)[rows.source]
            ]
            is_changing = column.name in draft.changing
            items[key] = (
                draft.add_column(f"{key}_FIRST", firsts, f"the subject's first {key}")
                if is_changing
                else Name(key)
            )
    code = copied(renamed(body, items), draft.names, "_MIX")[0]
    classes = Assign(own("NSPOP"), Number(len(shares)))
    return {"MIX": (classes, *code)}, [item.key for item in items.values()]
