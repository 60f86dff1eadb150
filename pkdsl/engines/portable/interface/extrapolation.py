"""The check that no network is driven outside the inputs that it was trained on."""

import warnings
from collections.abc import Sequence

import numpy as np

from pkdsl.data.between import values_between
from pkdsl.engines.portable.backend import Backend
from pkdsl.engines.portable.interface.columns import Rows
from pkdsl.engines.portable.interface.predictor import Named, Predictor
from pkdsl.engines.portable.jets import Jets
from pkdsl.engines.ranges import Limit, RangeCheck


def check_ranges(
    limits: Sequence[Limit],
    predictor: Predictor,
    backend: Backend,
    rows: Rows,
    parameters: Named,
    etas: Named,
) -> None:
    """The system's last outputs are the inputs that `limits` describe."""
    rules, system = predictor.rules, predictor.system
    with_ages = bool(system.per_dose)
    check = RangeCheck(limits, rows.records, rows.starts, len(rules.compartments), with_ages)
    for doubt in check.doubts:
        warnings.warn(doubt.message, stacklevel=2)
    probes = check.probes
    finer = rows._replace(records=probes.records, starts=probes.starts, doses=None)
    if rules.declared or system.reads_records:
        carries = {column.name: column.carry for column in rules.declared}
        table = np.hstack([rows.values, rows.occasions])
        of_table = [carries[name] for name in (*carries, *rules.occasion_columns)]
        between = values_between(table, of_table, probes.earlier, probes.rows)
        values, occasions = np.hsplit(between, [len(carries)])
        values = np.hstack([values, probes.ages])
        finer = finer._replace(values=values, occasions=occasions.astype(np.int64))
    with backend.untracked():
        outputs, _ = predictor.solved(Jets(backend), finer, parameters, etas, None)
    inputs = backend.numpy(outputs)[:, -len(limits) :, 0]
    _, excursion = check.excursion(np.arange(len(rows.starts) - 1), inputs)
    if excursion:
        remedy = "to go on all the same, pass extrapolate=True"
        raise rows.error(excursion.row, f"{excursion.message}; {remedy}")
