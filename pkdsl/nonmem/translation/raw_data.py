"""Whether the translated model, which reads by header, would misread the stream's data file."""

from itertools import zip_longest

import numpy as np

from pkdsl.data.reading import fingerprints
from pkdsl.data.reading.sources import read_table
from pkdsl.data.reading.table import Table, Wanted, bare_key
from pkdsl.data.records.dataset import STANDARD
from pkdsl.errors import DataError
from pkdsl.language.syntax import dataflow
from pkdsl.nonmem.translation.draft import Draft
from pkdsl.nonmem.translation.naming import Names


def raw_fingerprint(draft: Draft, names: Names, columns: dict[str, np.ndarray]) -> int | None:
    """That of the header, to cover all files of its layout, where the layout is the trouble."""
    origin = draft.data.origin
    is_misread = _is_misread(draft, names)
    if not origin.header or not (is_misread or origin.is_translated or origin.is_filtered):
        return None
    known = frozenset((*STANDARD, *map(str.upper, columns)))
    try:
        raw = read_table(draft.data.source, Wanted(known, frozenset()))
    except DataError:
        return None
    prepared = Table(raw.source, columns, draft.data.lines)
    by_layout = [fingerprints.of_header] * (is_misread or origin.is_translated)
    kinds = (*by_layout, fingerprints.of_cells)
    return next((of(raw) for of in kinds if of(raw) != of(prepared)), None)


def _is_misread(draft: Draft, names: Names) -> bool:
    """Whether a column that matters has another header than the model's name for it."""
    origin, own = draft.data.origin, draft.data.columns
    read = {names(key).upper() for key in dataflow.reads(draft.statements) & own.keys()}
    given = [names(key).upper() if key in own else "" for key in origin.keys]
    headers = [bare_key(header.strip("'\"")) for header in origin.header]
    return any(
        header != name and (header in {*STANDARD, *read} or name in STANDARD)
        for header, name in zip_longest(headers, given)
    )
