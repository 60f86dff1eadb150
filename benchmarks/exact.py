"""The exact methods: `python benchmarks/exact.py [--peer COMMAND] [PART ...]`.

The parts are `accuracy` against the reference fits, `scatter` of the OFV over seeds, and `speed` on
one thread. COMMAND is what runs R with nlmixr2; without it, its times are the recorded ones.
"""

import argparse
import json
import logging
import os
import shlex
import statistics
import subprocess
import time

import numpy as np
from measuring import CASES, ONE_THREAD, print_header, print_machine, print_row

import pkdsl

METHODS = ("QUADRATURE", "IMP", "SAEM")


def timed_fit(model, data, **options):
    began = time.process_time()
    fit = pkdsl.fit(model, data, threads=1, **options)
    return fit, time.process_time() - began


def references():
    for folder in sorted(path.parent for path in (CASES / "exact").glob("*/model.pkm")):
        expected = json.loads((folder / "expected.json").read_text())
        model = pkdsl.parse((folder / "model.pkm").read_text() + "\n$ESTIMATION COVARIANCE = R")
        if model.etas:
            yield folder.name, model, folder / "data.csv", expected.get("one_class", expected)


def accuracy(_):
    print_header("Case", "Method", "OFV off by", "Estimates, in SE", "SEs", "Seconds")
    for name, model, data, expected in references():
        pkdsl.fit(model, data, maxeval=0)
        for method in METHODS:
            fit, seconds = timed_fit(model, data, method=method)
            errors, table = expected["standard_errors"], fit.parameters
            moved = max(
                abs(table.estimate[k] - expected["estimates"][k]) / errors[k] for k in errors
            )
            ratio = np.max([abs(table.se[k] / errors[k] - 1) for k in errors])
            gap = fit.ofv - expected["ofv"]
            print_row(
                [name, method, f"{gap:+.3f}", f"{moved:.2f}", f"{ratio:.1%}", f"{seconds:.2f}"]
            )


def scatter(_):
    print_header("Case", "Mean error of IMP's OFV", "SD over 20 seeds", "Stated `ofv_se`")
    for name, model, data, expected in references():
        if "ofv_at_initial" in expected:
            fits = [pkdsl.fit(model, data, method="IMP", maxeval=0, seed=k) for k in range(20)]
            errors = np.array([fit.ofv - expected["ofv_at_initial"] for fit in fits])
            stated = np.sqrt(np.mean([fit.result["ofv_se"] ** 2 for fit in fits]))
            print_row([name, *(f"{x:.4f}" for x in (errors.mean(), errors.std(ddof=1), stated))])


def speed(peer):
    folder, ratios = CASES / "nlmixr2", []
    print_header("Case", "IMP, s", "SAEM, s", "nlmixr2's SAEM, s", "Ratio")
    for name, theirs in json.loads((folder / "saem.json").read_text())["cases"].items():
        model, data = pkdsl.load(folder / name / "model.pkm"), folder / name / "data.csv"
        imp, saem = (
            statistics.median(timed_fit(model, data, method=method)[1] for _ in range(3))
            for method in METHODS[1:]
        )
        if peer:
            command = [*shlex.split(peer), folder / "saem.R", folder / name]
            done = subprocess.run(
                command, capture_output=True, env=os.environ | ONE_THREAD, check=True
            )
            theirs = json.loads(done.stdout.splitlines()[-1])
        ratios.append(theirs["seconds"] / saem)
        print_row([name, *(f"{x:.3g}" for x in (imp, saem, theirs["seconds"], ratios[-1]))])
    print(f"\nGeometric mean: {statistics.geometric_mean(ratios):.0f}")


def main() -> None:
    parts = {part.__name__: part for part in (accuracy, scatter, speed)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=list(parts))
    parser.add_argument("--peer", metavar="COMMAND")
    arguments = parser.parse_args()
    logging.getLogger("pkdsl").setLevel(logging.ERROR)
    print_machine()
    for name in arguments.parts:
        parts[name](arguments.peer)


if __name__ == "__main__":
    main()
