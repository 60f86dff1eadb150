"""Compare pkdsl with NONMEM's own results: `python benchmarks/validate.py CASES [NAME ...]`.

CASES holds the folders `nonmem/`, `methods/` and `events/` of reference runs. Without names, the
tables of docs/validation.md are written anew. A folder's name writes only its own tables, and with
the names of cases, those are only printed.
"""

import json
import logging
import re
import sys
import time
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
import pandas as pd

import pkdsl
from pkdsl.model.ir import entry_name
from pkdsl.model.parameters import named_parameters, with_parameters
from pkdsl.nonmem import translate
from pkdsl.nonmem.stream.parameters import read_parameters
from pkdsl.nonmem.stream.priors import read_priors
from pkdsl.nonmem.stream.records import read_stream

PAGE = Path(__file__).resolve().parents[1] / "docs" / "validation.md"
ENGINES = ("native", "scipy", "torch")
LAG_BEYOND_INTERVAL = (409, 410, 411, 415, 509, 510, 610, 709, 809, 825, 909, 1009)
"""In `dosing_ss_lag`. NONMEM's own values for these subjects are not the steady state."""


@dataclass
class Run:
    """A NONMEM estimation, with its results."""

    folder: Path

    @cached_property
    def expected(self):
        return json.loads((self.folder / "expected.json").read_text())

    @cached_property
    def translation(self):
        return translate(self.folder / "model.ctl")

    @cached_property
    def positions(self):
        """For `omega` and `sigma`, NONMEM's index of each of our names. SAME copies have none."""
        model, stream = self.translation.model, read_stream(self.folder / "model.ctl")
        theirs = read_parameters(stream)
        read_priors(stream, theirs)
        for block in (*theirs.omegas, *theirs.sigmas):
            if block.fixed and len(model.etas) > sum(len(b.members) for b in theirs.omegas):
                block.members = [
                    member for copy in (block.members, *block.copies) for member in copy
                ]
        groups = {"omega": (model.etas, theirs.omegas), "sigma": (model.errors, theirs.sigmas)}
        return {
            group: dict(
                zip(names, [int(m.key[4:-1]) - 1 for b in blocks for m in b.members], strict=True)
            )
            for group, (names, blocks) in groups.items()
        }

    def by_name(self, results):
        """NONMEM's estimates or standard errors under our names."""
        model = self.translation.model
        named = {t.name: value for t, value in zip(model.thetas, results["theta"], strict=True)}
        for group, blocks in (("omega", model.omegas), ("sigma", model.sigmas)):
            for block in blocks:
                for i, j in block.entries():
                    row, column = (self.positions[group][block.names[k]] for k in (i, j))
                    named[entry_name(block.names[i], block.names[j])] = results[group][row][column]
        return named

    def fit(self, model=None, **options):
        return pkdsl.fit(
            model or self.translation.model, self.translation.data, threads=1, **options
        )

    def at_nonmems_estimates(self, **options):
        model, values = self.translation.model, self.by_name(self.expected)
        vector = np.array([values[parameter.name] for parameter in named_parameters(model)])
        return self.fit(with_parameters(model, vector), maxeval=0, **options)

    def eta_gap(self, fit):
        """The largest difference in an eta between subjects. FO has no etas of its own."""
        if not (self.folder / "etas.csv").exists() or self.expected["method"] == "FO":
            return None
        theirs = pd.read_csv(self.folder / "etas.csv")
        shared = [(name, k) for name, k in self.positions["omega"].items() if name in fit.etas]
        return max(np.abs(fit.etas[name] - theirs[f"ETA{k + 1}"]).max() for name, k in shared)

    def cwres_gap(self, fit):
        """The largest difference in CWRES, over the rows where NONMEM gave one."""
        if "CWRES" not in (self.expected["table_columns"] or ()):
            return None
        theirs = pd.read_csv(self.folder / "table.csv")
        compared = (theirs["MDV"] == 0) & (theirs["CWRES"] != 0)
        return np.abs(fit.table["CWRES"] - theirs["CWRES"])[compared].max(skipna=False)

    def error_gaps(self, fit):
        """For each standard error that NONMEM gave, ours relative to it, less 1."""
        theirs = self.by_name(self.expected["se"]) if self.expected["se"] else {}
        ours = fit.parameters["se"].astype(float)
        return {name: ours.get(name, np.nan) / se - 1 for name, se in theirs.items() if se}


def prediction_gap(folder, engine, subjects=None):
    """The largest difference from NONMEM's predictions, relative to each, and the rows compared."""
    translation = translate(folder / "model.ctl")
    theirs = pd.read_csv(folder / "data.csv")["NM_PRED"].to_numpy()
    ids = translation.data["ID"]
    kept = ~np.isin(ids, LAG_BEYOND_INTERVAL if folder.name == "dosing_ss_lag" else ())
    kept &= subjects is None or np.isin(ids, np.unique(ids[kept])[subjects])
    design = {name: column[kept] for name, column in translation.data.items()}
    ours = pkdsl.simulate(translation.model, design, typical=True, engine=engine)["PRED"].to_numpy()
    theirs = theirs[kept]
    return np.max(np.abs(ours - theirs) / np.where(theirs == 0, 1, np.abs(theirs))), len(theirs)


def shown(value, form):
    return "" if value is None else format(value, form)


def compare(run):
    """A row of each of the tables `objective`, `diagnostics` and `time`."""
    expected, name = run.expected, run.folder.name
    initial, there = run.fit(maxeval=0, cov=False), run.at_nonmems_estimates()
    began = time.process_time()
    fit = run.fit()
    seconds = time.process_time() - began
    gaps = np.abs(list(run.error_gaps(fit).values()))
    errors = "some missing" if np.isnan(gaps).any() else shown(max(gaps, default=None), ".1%")
    return {
        "objective": {
            "Case": name,
            "Method": expected["method"],
            "NONMEM's OFV": f"{expected['ofv']:.3f}",
            "At the initial values": f"{initial.ofv - expected['ofv_at_initial']:+z.3f}",
            "At NONMEM's estimates": f"{there.ofv - expected['ofv']:+z.3f}",
            "After our fit": f"{fit.ofv - expected['ofv']:+z.3f}",
            "Converged": "yes" if fit.converged else "no",
        },
        "diagnostics": {
            "Case": name,
            "Etas": shown(run.eta_gap(there), ".1e"),
            "CWRES": shown(run.cwres_gap(there), ".1e"),
            "Etas, our fit": shown(run.eta_gap(fit), ".1e"),
            "CWRES, our fit": shown(run.cwres_gap(fit), ".1e"),
            "Standard errors, our fit": errors,
        },
        "time": {
            "Case": name,
            "NONMEM (s)": f"{expected['nonmem_seconds']:.2f}",
            "pkdsl (s)": f"{seconds:.3g}",
            "Times faster": f"{expected['nonmem_seconds'] / seconds:.0f}",
        },
        "sources": {
            "Case": name,
            "NONMEM": expected["nonmem_version"],
            "Subjects": expected["subjects"],
            "Observations": expected["observations"],
            "GitHub repository": expected["source"]["repo"],
            "Licence": expected["source"]["licence"],
        },
    }


def compare_method(run):
    """A row of the table `methods`. Under priors, NONMEM's OFV is our `ofv_with_prior`."""
    expected = run.expected
    is_sampled = run.translation.model.settings.method == "NUTS"
    # Either of these compiles what the timed fit needs.
    there = None if is_sampled else run.at_nonmems_estimates(cov=False)
    if is_sampled:
        run.fit(draws=10, chains=1)
    began = time.process_time()
    fit = run.fit()
    seconds = time.process_time() - began
    ofv = fit.result.get("ofv_with_prior", fit.ofv)
    theirs, errors = run.by_name(expected), run.by_name(expected["se"]) if expected["se"] else {}
    gaps = [
        abs(fit.parameters["estimate"][name] - theirs[name]) / se
        for name, se in errors.items()
        if se and se < 1e10
    ]
    nonmem = sum(step["nonmem_seconds"] or 0 for step in expected.get("steps") or [expected])
    row = {
        "Case": run.folder.name,
        "Method": fit.result["method"],
        "NONMEM's OFV": "" if is_sampled else f"{expected['ofv']:.3f}",
        "At NONMEM's estimates": shown(
            there and there.result.get("ofv_with_prior", there.ofv) - expected["ofv"], "+z.3f"
        ),
        "After our fit": "" if is_sampled else f"{ofv - expected['ofv']:+z.3f}",
        "Estimates, in SEs": shown(max(gaps, default=None), ".2f"),
        "NONMEM (s)": f"{nonmem:.0f}" if nonmem >= 1 else "",
        "pkdsl (s)": f"{seconds:.3g}",
        "Times faster": f"{nonmem / seconds:.0f}" if nonmem >= 1 else "",
    }
    return {"methods": row}


def compare_events(folder):
    gaps = {engine: prediction_gap(folder, engine) for engine in ENGINES}
    row = {"Case": folder.name, "Rows": gaps["native"][1]}
    return {"events": row | {engine: f"{gap:.0e}" for engine, (gap, _) in gaps.items()}}


def markdown(rows):
    lines = [rows[0], ["---"] * len(rows[0]), *(row.values() for row in rows)]
    return "".join(f"| {' | '.join(map(str, line))} |\n" for line in lines)


def main(cases, *names):
    logging.disable(logging.WARNING)
    tables = {}
    comparisons = {
        "nonmem": lambda folder: compare(Run(folder)),
        "methods": lambda folder: compare_method(Run(folder)),
        "events": compare_events,
    }
    for folder in sorted(path.parent for path in Path(cases).glob("*/*/model.ctl")):
        group = folder.parent.name
        if group in comparisons and (not names or {group, folder.name} & set(names)):
            for table, row in comparisons[group](folder).items():
                print(*row.values(), sep=" | ", file=sys.stderr)
                tables.setdefault(table, []).append(row)
    if not tables:
        sys.exit(f"{cases} holds none of these cases")
    page = PAGE.read_text()
    for table, rows in tables.items():
        print(markdown(rows))
        mark = f"<!-- table: {table} -->\n"
        page = re.sub(rf"{mark}(\|.*\n)*", mark + markdown(rows), page)
    if set(names) <= comparisons.keys():
        PAGE.write_text(page)


if __name__ == "__main__":
    main(*sys.argv[1:]) if sys.argv[1:] else sys.exit(__doc__)
