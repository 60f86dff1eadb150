"""Occasions and samples: the data items that choose among a block's copies, and L2."""

import numpy as np

from pkdsl.data.outcomes import subjects_of
from pkdsl.data.samples import first_sharers
from pkdsl.language.syntax.tree import Name
from pkdsl.model.ir import Block
from pkdsl.nonmem.export.data.columns import carried, filled
from pkdsl.nonmem.export.draft import Draft
from pkdsl.nonmem.export.model.parameters import Repeats


def occasion_repeats(draft: Draft, rows: np.recarray) -> dict[Block, Repeats]:
    model, study, repeats = draft.model, draft.study, dict[Block, Repeats]()
    for name, numbers in zip(model.occasion_columns, study.occasions.T, strict=True):
        k, column = next((k, c) for k, c in enumerate(model.columns) if c.name == name)
        if np.array_equal(filled(study.values[:, k], study), numbers + 1):
            item = Name(name.upper())
        else:
            meaning = f"{name}, numbered as each subject meets its values"
            item = draft.add_column(
                f"{name}_NO", carried(numbers + 1, column, model, rows), meaning
            )
        repeats |= {b: Repeats(item, int(numbers.max()) + 1) for b in model.omegas if b.per == name}
    return repeats


def sample_repeats(draft: Draft, rows: np.recarray, is_normal: np.ndarray) -> dict[Block, Repeats]:
    """All errors of an L2 record are shared, so each of its rows gets a copy of the others."""
    model, study = draft.model, draft.study
    if not model.sample_column:
        return {}
    samples = np.zeros(len(is_normal), np.int64)
    samples[study.observed] = first_sharers(model, study, study.observed)
    is_shared = np.isin(samples, samples[is_normal])
    what = "a censored row that shares residual errors with a measured one"
    draft.refuse(what, study.observed & (study.censored != 0) & is_shared)

    places = np.flatnonzero(rows.is_original & study.observed[rows.source])
    sources = rows.source[places]
    labels = np.where(is_normal[sources], samples[sources], -1 - sources)
    begins = np.append(True, labels[1:] != labels[:-1])
    returns = np.delete(sources[begins], np.unique(labels[begins], return_index=True)[1])
    what = f"a {model.sample_column} whose rows are not next to each other, as L2 needs them"
    draft.refuse(what, np.isin(np.arange(len(is_normal)), returns))
    opened, positions = np.zeros((2, len(rows)))
    opened[places[begins]] = 1
    opened[np.diff(subjects_of(study)[rows.source], prepend=-1) > 0] = 1
    draft.columns["@L2"] = np.cumsum(opened), f"the rows of one {model.sample_column}"
    counted = np.arange(len(places))
    positions[places] = 1 + counted - np.maximum.accumulate(np.where(begins, counted, 0))
    if positions.max() == 1:
        return {}
    item = draft.add_column("REPLICATE", positions, "the row's place in its L2 record")
    return {block: Repeats(item, int(positions.max())) for block in model.sigmas if not block.per}
