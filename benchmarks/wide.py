"""Every command, and fits of many shapes and sizes: `python benchmarks/wide.py [WORD ...]`.

Words choose the fits whose names hold one of them, or `commands`, or `threads`. Each fit runs in a
process of its own, on one thread and with an empty kernel cache.
"""

import json
import sys
import tempfile
from pathlib import Path
from time import perf_counter

from measuring import (
    CASES,
    ONE_THREAD,
    median_seconds,
    print_header,
    print_machine,
    print_row,
    run_pkdsl,
    run_python,
)

PHASES = ("Import", "Reading", "Symbolic", "Compile", "Estimate", "Covariance", "Tables", "Writing")


def prepare(name: str, folder: Path) -> None:
    """Simulate a case, and write its model with each positive theta 30% off."""
    import re

    import wide_cases

    import pkdsl

    truth, design, *other = wide_cases.CASES[name]()
    pkdsl.simulate(pkdsl.parse(truth), design, seed=1, out=folder / "data.csv")
    text = re.sub(r"\(0, ([\d.]+)\)", lambda m: f"(0, {1.3 * float(m[1]):g})", (*other, truth)[0])
    (folder / "model.pkm").write_text(text)


def measure(folder: Path) -> None:
    """Print the seconds of each phase of a fit."""
    marks = [perf_counter()]

    def lap() -> float:
        marks.append(perf_counter())
        return marks[-1] - marks[-2]

    import pkdsl.engines.native.engine
    from pkdsl.engines.native.kernel import generate
    from pkdsl.estimation import Options, estimate
    from pkdsl.inputs.arguments import read_pair
    from pkdsl.model.stages.program import MEAN, VARIANCE
    from pkdsl.results.assembly import assemble

    seconds = [lap()]
    model, study, _ = read_pair(folder / "model.pkm", folder / "data.csv")
    seconds.append(lap())
    generate(model, [MEAN, VARIANCE], True, False)
    seconds.append(lap())
    pkdsl.engines.native.engine.kernel_for(model, [MEAN, VARIANCE], True, False)
    seconds.append(lap())
    options = Options(threads=1)
    found = estimate(model, study, options)
    seconds += [lap() - found.seconds["covariance"], found.seconds["covariance"]]
    fit = assemble(found, study, options)
    seconds.append(lap())
    fit.save(folder / "fit")
    print(json.dumps([[*seconds, lap()], fit.result["iterations"], fit.converged]))


def time_fits(words: list[str]) -> None:
    names = json.loads(run_python(__file__, "--names").output)
    print_header("Fit", *PHASES, "Iterations", "Peak MB")
    for name in (name for name in names if not words or any(word in name for word in words)):
        with tempfile.TemporaryDirectory() as folder:
            run_python(__file__, "--prepare", name, folder)
            child = run_python(__file__, "--measure", folder, PKDSL_CACHE=folder, **ONE_THREAD)
        seconds, iterations, converged = json.loads(child.output.splitlines()[-1])
        iterations = iterations if converged else f"{iterations}, not converged"
        print_row([name, *(f"{s:.2f}" for s in seconds), iterations, f"{child.megabytes:.0f}"])


def time_threads() -> None:
    """mm2, repeated under new IDs."""
    print_header("Subjects of mm2", "One thread, s", "Two threads, s", "Ratio", "Peak MB")
    for copies in (1, 100):
        one, two = (run_python(__file__, "--threads", copies, n, **ONE_THREAD) for n in (1, 2))
        first, second = (float(child.output.split()[-1]) for child in (one, two))
        ratio = f"{first / second:.2f}"
        print_row(
            [f"{1000 * copies:,}", f"{first:.3g}", f"{second:.3g}", ratio, f"{two.megabytes:.0f}"]
        )


def measure_threads(copies: int, threads: int) -> None:
    import pandas as pd

    import pkdsl

    case = CASES / "nlmixr2" / "mm2_1000"
    rows = pd.read_csv(case / "data.csv")
    data = pd.concat(rows.assign(ID=rows["ID"] + 1000 * k) for k in range(copies))
    pkdsl.fit(case / "model.pkm", rows)
    start = perf_counter()
    pkdsl.fit(case / "model.pkm", data, threads=threads)
    print(perf_counter() - start)


def flag(name: str, value: object) -> str:
    if isinstance(value, dict):
        (value,) = map("=".join, value.items())
    return f"--{name}" if value is True else f"--{name}={value}"


def time_commands() -> None:
    """On small inputs, where starting up is most of a command."""
    print_header("Command", "Whole command, s", "Python call, s", "Peak MB")
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        model, data, fit = (
            str(folder / name) for name in ("theo/model.pkm", "theo/data.csv", "fit")
        )
        hybrid, neural = CASES / "hybrid" / "saturable", str(folder / "neural")
        run_pkdsl("fit", hybrid / "model.pkm", hybrid / "data.csv", "--out", neural)
        target = "Trough > 5 AND Cmax < 20"
        calls = [
            ("examples", ["theophylline"], {"out": folder / "theo"}),
            ("check", [model, data], {}),
            ("fit", [model, data], {"out": fit}),
            ("simulate", [fit, data], {"replicates": 100, "seed": 1, "out": folder / "a.csv"}),
            ("predict", [fit, data], {"out": folder / "b.csv"}),
            ("export", [fit], {"to": "scipy", "out": folder / "c.py"}),
            ("import", [CASES / "nonmem" / "pheno_focei" / "model.ctl"], {"out": folder / "d"}),
            ("compare", [fit, fit], {}),
            ("vpc", [fit], {"seed": 1, "out": folder / "e.png"}),
            ("report", [fit], {"out": folder / "f.html"}),
            ("bootstrap", [fit], {"samples": 200, "seed": 1, "out": folder / "g"}),
            ("sir", [fit], {"seed": 1, "out": folder / "h"}),
            ("distill", [neural], {"out": folder / "i"}),
            ("cv", [fit], {"seed": 1, "out": folder / "j"}),
            ("profile", [fit], {"out": folder / "k"}),
            (
                "derive",
                [fit, "THALF = LOG(2)*V/CL"],
                {"at": {"WT": "50,70,90"}, "out": folder / "l.csv"},
            ),
            ("dose", [fit], {"target": target, "dose": "100:450:50", "every": "8,12,24"}),
            ("search", [data], {"route": "oral", "covariates": "WT", "out": folder / "m"}),
        ]
        print_row(
            ["--help", f"{sorted(run_pkdsl('--help') for _ in range(3))[1].seconds:.2f}", "", ""]
        )
        for command, inputs, options in calls:
            options |= {"force": True} if "out" in options else {}
            flags = [flag(*pair) for pair in options.items()]
            whole = sorted(run_pkdsl(command, *inputs, *flags) for _ in range(3))[1]
            call = run_python(
                __file__, "--call", json.dumps([command, inputs, options], default=str)
            )
            seconds = float(call.output.split()[-1])
            print_row([command, f"{whole.seconds:.2f}", f"{seconds:.3f}", f"{whole.megabytes:.0f}"])


def measure_call(command: str, inputs: list[str], options: dict) -> None:
    import pkdsl

    function = getattr(pkdsl, "import_nonmem" if command == "import" else command)
    print(median_seconds(lambda: function(*inputs, **options), runs=3))


if __name__ == "__main__":
    match sys.argv[1:]:
        case ["--names"]:
            print(json.dumps(list(__import__("wide_cases").CASES)))
        case ["--prepare", name, folder]:
            prepare(name, Path(folder))
        case ["--measure", folder]:
            measure(Path(folder))
        case ["--threads", copies, threads]:
            measure_threads(int(copies), int(threads))
        case ["--call", call]:
            measure_call(*json.loads(call))
        case words:
            print_machine()
            if not words or "commands" in words:
                time_commands()
            if not words or "threads" in words:
                time_threads()
            if not words or set(words) - {"commands", "threads"}:
                time_fits(words)
