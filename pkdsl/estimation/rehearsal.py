"""A tiny fit that has the likelihood compiled, while the first real fit compiles the engine."""

import gc


def rehearse() -> None:
    from pkdsl.data import read_study
    from pkdsl.engines.contract import ENGINES
    from pkdsl.estimation import Options, estimate
    from pkdsl.language import parse

    # A search always starts on the native engine, which is the other process's to compile.
    ENGINES["native"] = ENGINES["scipy"]
    model = parse("$THETA BASE = 10\n$OMEGA E = 4\n$SIGMA ADD = 1\n$ERROR Y = BASE + E + ADD")
    data = {"ID": [1, 1, 2, 2, 3, 3], "DV": [7.0, 8.0, 11.0, 10.5, 14.0, 12.5]}
    estimate(model, read_study(data, model), Options(threads=1))


if __name__ == "__main__":
    gc.disable()  # the process is short, and collections would take a tenth of it
    rehearse()

    from pkdsl.engines.native.engine import SELDOM

    for function in SELDOM.values():
        function.compile()
