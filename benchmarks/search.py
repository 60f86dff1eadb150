"""How good `pkdsl search` is: `python benchmarks/search.py [PART ...] [--studies N] [--first K]`.

cases      The six reference cases as whole commands, with no compiled model: BIC and seconds.
structure  Generated studies of varied routes, designs and units. One counts if the search finds the
           true structure, or a model with a lower BIC than the true model's own fit. The last
           column counts the networks' false alarms.
noise      Ten covariates with no effect: how many studies keep one.
effect     An effect of 30% on clearance or volume in 100 subjects, among the same ten.
outside    A double peak or substrate inhibition: whether a network says so.

The default is `cases`, and 50 studies for each of the others (10 for `outside`). Study K has the
same data in every run. Times are processor seconds on one thread, but for `cases`. Only
`structure` and `outside` ask the networks, and they distill none.
"""

import argparse
import json
import logging
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

from measuring import CASES, print_header, print_machine, print_row, run_pkdsl
from search_studies import Plan, Study, study

import pkdsl

COVARIATES = "WT,HT,AGE,CRCL,ALB,SCORE,SEX,RACE,SMOKER,SITE"

EFFECTS = [
    ("CL", "SEX", '(1 + 0.3*(SEX == "F"))'),
    ("V", "SEX", '(1 - 0.3*(SEX == "M"))'),
    ("CL", "SMOKER", "(1 + 0.3*SMOKER)"),
    ("CL", "AGE", "1.3**((50 - AGE)/28)"),
    ("V", "WT", "(WT/72)**0.65"),
]
"""A continuous one is 30% between one SD below its mean and one above."""


def cases(numbers: range) -> None:
    print_header("Case", "BIC", "To reach", "Candidates", "Structure", "Seconds")
    for folder in sorted((CASES / "search").iterdir())[numbers.start - 1 : numbers.stop - 1]:
        expected = json.loads((folder / "expected.json").read_text())
        with tempfile.TemporaryDirectory() as scratch:
            out, cache = Path(scratch, "search"), str(Path(scratch, "kernels"))
            arguments = folder / "data.csv", *expected["options"], "--out", out
            run = run_pkdsl("search", *arguments, PKDSL_CACHE=cache)
            found = json.loads((out / "summary.json").read_text())
        figures = f"{found['bic']:.2f}", f"{expected['bic']:.2f}", found["candidates"]
        print_row([folder.name, *figures, _words(found), f"{run.seconds:.1f}"])


def _words(found: dict) -> str:
    parts = (found[key] for key in ("compartments", "elimination", "absorption", "error"))
    return ", ".join(str(part) for part in parts if part)


def _searched(
    numbers: range, plan, networks: str, **options
) -> Iterator[tuple[int, Study, dict, str]]:
    for number in numbers:
        drawn, began = study(number, plan(number)), time.process_time()
        found = pkdsl.search(drawn.data, route=drawn.route, networks=networks, threads=1, **options)
        yield number, drawn, found.summary, f"{time.process_time() - began:.0f}"


def _flagged(found: dict) -> str:
    return ", ".join(check["part"] for check in found["networks"] if check["beats_formula"])


def structure(numbers: range) -> None:
    print_header("Study", "Design", "Truth", "Found", "BIC less the truth's", "Seconds", "Flagged")
    right = alarms = 0
    for number, drawn, found, seconds in _searched(numbers, lambda _: Plan(), "check"):
        plan, gap = drawn.plan, found["bic"] - pkdsl.fit(drawn.truth, drawn.data, threads=1).bic
        truth = {key: vars(plan)[key] for key in ("compartments", "elimination", "absorption")}
        is_right = found["converged"] and (gap < 0 or all(found[k] == truth[k] for k in truth))
        right, alarms = right + is_right, alarms + bool(_flagged(found))
        design = f"{plan.route}, {plan.design}, {plan.subjects}" + ", censored" * plan.is_censored
        words = _words(vars(plan)), _words(found) + " (missed)" * (not is_right)
        print_row([number, design, *words, f"{gap:+.1f}", seconds, _flagged(found)])
    print(f"\nFound in {right} of {len(numbers)}; flagged by a network in {alarms}.")


def _simple(number: int, **more) -> Plan:
    route = ("oral", "bolus", "infusion")[number % 3]
    compartments = 1 + (number % 4 == 0)
    return Plan(route, compartments, "linear", "first-order", is_censored=False, **more)


def noise(numbers: range) -> None:
    print_header("Study", "Kept", "Seconds")
    kept = 0
    for number, _, found, seconds in _searched(numbers, _simple, "skip", covariates=COVARIATES):
        kept += bool(found["covariates"])
        print_row([number, found["covariates"], seconds])
    print(f"\n{kept} of {len(numbers)} studies keep a covariate.")


def effect(numbers: range) -> None:
    def plan(number: int) -> Plan:
        parameter, _, factor = EFFECTS[number % len(EFFECTS)]
        return _simple(number, subjects=100, design="rich", effects={parameter: factor})

    print_header("Study", "Truth", "Kept", "Seconds")
    right = 0
    for number, _, found, seconds in _searched(numbers, plan, "skip", covariates=COVARIATES):
        pair = list(EFFECTS[number % len(EFFECTS)][:2])
        right += pair in (own[:2] for own in found["covariates"])
        print_row([number, pair, found["covariates"], seconds])
    print(f"\nFound in {right} of {len(numbers)}.")


def outside(numbers: range) -> None:
    def plan(number: int) -> Plan:
        if number % 2:
            route = ("bolus", "oral")[number % 4 // 2]
            return Plan(route, 1, "inhibited", "first-order", "rich", is_censored=False)
        return Plan("oral", 1, "linear", "double peak", "rich", is_censored=False)

    print_header("Study", "Truth", "Found", "Seconds", "Flagged")
    flagged = 0
    for number, drawn, found, seconds in _searched(numbers, plan, "check"):
        flagged += bool(_flagged(found))
        print_row([number, _words(vars(drawn.plan)), _words(found), seconds, _flagged(found)])
    print(f"\nFlagged in {flagged} of {len(numbers)}.")


def main() -> None:
    sweeps = {part.__name__: part for part in (cases, structure, noise, effect, outside)}
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("parts", nargs="*", default=["cases"], metavar="PART")
    parser.add_argument("--studies", type=int)
    parser.add_argument("--first", type=int, default=1)
    arguments = parser.parse_args()
    if unknown := set(arguments.parts) - set(sweeps):
        parser.error(f"there is no part {min(unknown)}")
    logging.getLogger("pkdsl").setLevel(logging.ERROR)
    print_machine()
    for part in arguments.parts:
        count = arguments.studies or (10 if part == "outside" else 50)
        sweeps[part](range(arguments.first, arguments.first + count))


if __name__ == "__main__":
    main()
