"""Simulate studies and profile each: `python benchmarks/profile_coverage.py [STUDIES]`.

It prints how often each parameter's 95% interval covers the truth, from the profile likelihood and
from the standard error. The exit status is 1 if the profiles cover less than 92% in all. A side
without a limit covers whatever lies there, unless its search failed.
"""

import logging
import sys
import time

import numpy as np
import pandas as pd
from recovery import MODEL, REGIMEN, TRUTH

import pkdsl

SUBJECTS, LEAST_COVERAGE = 30, 92.0


def coverage(studies):
    model, truth = pkdsl.parse(MODEL), pd.Series(TRUTH)
    covered, doubts = {"profile %": [], "standard error %": []}, 0
    for seed in range(studies):
        data = pkdsl.simulate(model, set=TRUTH, seed=seed, **REGIMEN | {"subjects": SUBJECTS})
        fit = pkdsl.fit(model, data, threads=1)
        found = pkdsl.profile(fit, threads=1)
        doubts += bool(found.warnings)
        ends = found.intervals.fillna({} if found.warnings else {"lower": -np.inf, "upper": np.inf})
        for rows, table in zip(covered.values(), (ends, fit.parameters), strict=True):
            rows.append(truth.between(table.lower[truth.index], table.upper[truth.index]))
    return pd.DataFrame(
        {key: 100 * pd.DataFrame(rows).mean() for key, rows in covered.items()}
    ), doubts


if __name__ == "__main__":
    logging.getLogger("pkdsl").setLevel(logging.ERROR)
    count, start = int(sys.argv[1]) if sys.argv[1:] else 50, time.process_time()
    table, doubts = coverage(count)
    table.loc["all"] = table.mean()
    print(table.round(1))
    print(f"{doubts} of {count} studies had a warning; {time.process_time() - start:.0f} s of CPU")
    sys.exit(int(table.loc["all", "profile %"] < LEAST_COVERAGE))
