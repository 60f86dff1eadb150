"""Export each library model to NONMEM, import it again, and have Pharmpy parse the stream.

    python benchmarks/to_nonmem.py [--pharmpy PYTHON] [--networks] [NAME ...]

PYTHON is the interpreter of an environment that has pharmpy-core. With --networks, the neural
models are trained and exported too.
"""

import argparse
import logging
import subprocess
import tempfile
from pathlib import Path

import pkdsl

LIBRARY = Path(__file__).resolve().parents[1] / "models"

PARSE = """
import sys
from pharmpy.modeling import read_model
for path in sys.argv[1:]:
    try:
        model = read_model(path)
        print(f"{len(model.statements)} statements, {len(model.dataset)} records")
    except Exception as error:
        print("FAILED:", " ".join(repr(error).split())[:200])
"""


def round_trip(folder: Path, out: Path) -> str:
    model, data = pkdsl.load(folder / "model.pkm"), folder / "data.csv"
    fit = pkdsl.fit(model, data, maxeval=None if model.networks else 0)
    pkdsl.export(fit, to="nonmem", out=out)
    again = pkdsl.fit(out / "model.ctl", maxeval=0)
    methods = f"{fit.result['method']:>10} {again.result['method']:>10}"
    return f"{methods} {fit.ofv:10.3f} {again.ofv - fit.ofv:9.1e}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*")
    parser.add_argument("--pharmpy")
    parser.add_argument("--networks", action="store_true")
    options = parser.parse_args()
    logging.getLogger("pkdsl").setLevel(logging.ERROR)
    models = sorted(LIBRARY.glob("*/model.pkm"))
    names = options.names or [
        path.parent.name for path in models if options.networks or not pkdsl.load(path).networks
    ]
    with tempfile.TemporaryDirectory() as scratch:
        streams = {}
        print(f"{'Model':30} {'Method':>10} {'Imported':>10} {'OFV':>10} {'Change':>9}")
        for name in names:
            try:
                print(f"{name:30} {round_trip(LIBRARY / name, Path(scratch, name))}", flush=True)
                streams[name] = Path(scratch, name, "model.ctl")
            except pkdsl.ModelError as error:
                print(f"{name:30} {str(error).splitlines()[-1].strip()}")
        if options.pharmpy:
            command = [options.pharmpy, "-W", "ignore", "-c", PARSE, *streams.values()]
            parsed = subprocess.run(command, capture_output=True, text=True, check=True).stdout
            print("\nPharmpy")
            for name, line in zip(streams, parsed.splitlines(), strict=True):
                print(f"{name:30} {line}")


if __name__ == "__main__":
    main()
