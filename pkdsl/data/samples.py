"""Which rows share one draw of the residual errors of `$SIGMA PER`."""

import numpy as np
from numpy.typing import NDArray

from pkdsl.data.outcomes import subjects_of
from pkdsl.data.study import Study
from pkdsl.data.timeline import opens_period
from pkdsl.model.ir import Model


def first_sharers(model: Model, study: Study, wanted: NDArray[np.bool_]) -> NDArray[np.int64]:
    """For each wanted row, the place among them of the first with which it shares its errors.

    These are a subject's rows with one value of the column. A row without a value shares with
    none. For `TIME`, and in a design that lacks the column, they are the rows of one moment.
    """
    name = model.sample_column
    spans: NDArray[np.int64]
    if name == "TIME" or name not in study.headers:
        spans, labels = np.cumsum(opens_period(study), dtype=np.int64), study.records["time"]
    else:
        spans = subjects_of(study)
        labels = study.columns[study.headers[name]]
    keys = zip(spans[wanted].tolist(), labels[wanted].tolist(), strict=True)
    firsts: dict[tuple[int, float | str], int] = {}
    places = (
        k if label is None or label != label else firsts.setdefault((span, label), k)
        for k, (span, label) in enumerate(keys)
    )
    return np.fromiter(places, np.int64)
