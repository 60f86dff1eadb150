"""A hunt for cliffs: `python benchmarks/survey.py [WORD ...]` fits every library model and every
reference case whose name has one of the words, and lists them by their time for each observation
and estimated parameter. Times are processor seconds on one thread. Any compiling is timed apart.
"""

import logging
import sys
from pathlib import Path
from time import process_time

from measuring import CASES, print_header, print_machine, print_row

import pkdsl
import pkdsl.engines.native.engine as native

LIBRARY = Path(__file__).resolve().parents[1] / "models"


def cases() -> dict[str, tuple[Path, Path | None]]:
    found = {}
    for model in [*LIBRARY.glob("*/model.pkm"), *CASES.glob("*/*/*.pkm"), *CASES.glob("*/*/*.ctl")]:
        data = None if model.suffix == ".ctl" else model.with_name("data.csv")
        name = "/".join(model.parts[-3:]).removesuffix(model.suffix).removesuffix("/model")
        if not name.startswith("events/") and (data is None or data.exists()):
            found[name] = model, data
    return dict(sorted(found.items()))


def timed(model: Path, data: Path | None) -> tuple[float, float, pkdsl.Fit]:
    """The seconds of the fit, and those for its kernels, which are not among them."""
    kernel_for, compiling = native.kernel_for, []

    def watched(*arguments):
        start = process_time()
        kernel = kernel_for(*arguments)
        compiling.append(process_time() - start)
        return kernel

    native.kernel_for, start = watched, process_time()
    try:
        fit = pkdsl.fit(model, data, threads=1)
    finally:
        native.kernel_for = kernel_for
    return process_time() - start - sum(compiling), sum(compiling), fit


if __name__ == "__main__":
    logging.getLogger("pkdsl").setLevel(logging.ERROR)
    print_machine()
    rows = []
    for name, files in cases().items():
        if len(sys.argv) == 1 or any(word in name for word in sys.argv[1:]):
            seconds, compiling, fit = timed(*files)
            size = fit.result["observations"], round(fit.result["parameters"])
            each = 1e6 * seconds / size[0] / max(size[1], 1)
            rows.append((each, name, fit.method, *size, f"{seconds:.2f}", f"{compiling:.2f}"))
            print(*rows[-1][1:], file=sys.stderr)
    print_header("Case", "Method", "Observations", "Parameters", "Seconds", "Kernels", "µs each")
    for each, *cells in sorted(rows, reverse=True):
        print_row([*cells, f"{each:.0f}"])
