"""NUTS beside CmdStan: `python benchmarks/nuts.py [--peer COMMAND] [NAME ...]`.

COMMAND is what runs a program in CmdStan's environment, such as "micromamba run -n stan". Without
it, Stan's figures are the recorded ones, from another machine. All times are processor seconds on
one thread, and both samplers' effective sizes are ArviZ's lowest bulk ESS over the parameters.
"""

import argparse
import json
import math
import os
import resource
import shlex
import shutil
import subprocess
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
from measuring import (
    CASES,
    ONE_THREAD,
    print_header,
    print_machine,
    print_row,
    run_pkdsl,
    run_python,
)

from pkdsl.estimation.sampling.checks import rhat_and_ess

WARM = """
import sys, time, pkdsl
fit = lambda draws: pkdsl.fit(*sys.argv[1:], method="NUTS", draws=draws, threads=1)
fit(10)
began = time.process_time()
found = fit(1000)
print(time.process_time() - began)
"""


class StanRun(NamedTuple):
    compiling: float
    sampling: float
    ess: float


def model_with_priors(case: Path) -> str:
    """The case's model, with the priors that its Stan program has."""
    lines = ["$PRIOR"]
    for name, prior in json.loads((case / "expected.json").read_text())["priors"].items():
        if prior["distribution"] == "lognormal":
            lines.append(f"{name} ~ LOGNORMAL(LOG({prior['median']}), {prior['sd_of_log']})")
        else:
            lines.append(f"SD({name.removeprefix('SD_')}) ~ HALFNORMAL({prior['scale']})")
    return (case / "model.pkm").read_text() + "\n  ".join(lines) + "\n"


def child_seconds(work: Callable[[], object]) -> float:
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    work()
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime


def run_stan(command: str, case: Path, folder: Path, names: list[str]) -> StanRun:
    """Two chains of 500 + 1,000. What CmdStan builds only once is not counted."""
    program = folder / "model"
    shutil.copy(case / "model.stan", folder)

    def run(*arguments: object) -> None:
        environment = os.environ | ONE_THREAD
        subprocess.run(list(map(str, arguments)), check=True, capture_output=True, env=environment)

    def make(*targets: object) -> None:
        flags = "STANCFLAGS=--O1 STAN_NO_RANGE_CHECKS=true STAN_FLAG_NO_RANGE_CHECKS="
        script = f'make -C "$CMDSTAN" {flags} {shlex.join(map(str, targets))}'
        run(*shlex.split(command), "sh", "-c", script)

    make("src/cmdstan/main.o")
    compiling, sampling, chains = child_seconds(lambda: make(program)), 0.0, []
    for chain in (1, 2):
        output = folder / f"stan{chain}.csv"
        arguments = f"sample num_warmup=500 num_samples=1000 init=0.5 random seed=1 id={chain}"
        files = "data", f"file={case / 'data.json'}", "output", f"file={output}"
        sampling += child_seconds(lambda a=arguments, f=files: run(program, *a.split(), *f))
        chains.append(pd.read_csv(output, comment="#"))
    sizes = (rhat_and_ess([chain[name].to_numpy() for chain in chains])[1] for name in names)
    return StanRun(compiling, sampling, min(sizes))


def time_case(case: Path, command: str | None, folder: Path) -> None:
    expected, model = json.loads((case / "expected.json").read_text()), folder / "model.pkm"
    model.write_text(model_with_priors(case))
    options = "--method", "NUTS", "--threads", 1, "--out", folder / "fit"
    warm = float(run_python("-c", WARM, model, case / "data.csv", **ONE_THREAD).output.split()[-1])
    cold = {"PKDSL_CACHE": str(folder / "kernels"), **ONE_THREAD}
    whole = child_seconds(lambda: run_pkdsl("fit", model, case / "data.csv", *options, **cold))
    result = json.loads((folder / "fit" / "result.json").read_text())
    found = result["theta"] | result["omega"] | result["sigma"]
    ess, errors = min(entry["ess"] for entry in found.values()), []
    for name, entry in found.items():
        long = expected["long_run"]["posterior"][name]
        errors += [(entry["estimate"] - long["mean"]) / long["sd"], entry["se"] / long["sd"] - 1]

    recorded = (expected[key] for key in ("compile_seconds", "sampling_seconds", "lowest_bulk_ess"))
    stan = run_stan(command, case, folder, list(found)) if command else StanRun(*recorded)
    own, theirs, total = ess / warm, stan.ess / stan.sampling, stan.compiling + stan.sampling
    figures = own, theirs, own / theirs, whole, total, total / whole
    cells = [f"{x:,.{max(0, 2 - math.floor(math.log10(x)))}f}" for x in figures]
    print_row([case.name, f"{np.abs(errors).max():.2f}", *cells])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=["theophylline", "michaelis_menten"])
    parser.add_argument("--peer", metavar="COMMAND")
    parser.add_argument("--cases", type=Path, default=CASES)
    arguments = parser.parse_args()
    print_machine()
    speeds, totals = ("pkdsl, ESS/s", "Stan, ESS/s", "Ratio"), ("Command, s", "Stan, s", "Ratio")
    print_header("Case", "Largest error, SD", *speeds, *totals)
    for name in arguments.names:
        with tempfile.TemporaryDirectory() as folder:
            time_case(arguments.cases.resolve() / "bayes" / name, arguments.peer, Path(folder))


if __name__ == "__main__":
    main()
