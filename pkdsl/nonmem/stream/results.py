"""The final estimates in a run's `.ext` file, as the initial values of its stream."""

import math
import re
from pathlib import Path

from pkdsl.errors import DataError
from pkdsl.nonmem.stream.datafile import cell_number
from pkdsl.nonmem.stream.parameters import Parameters, repair
from pkdsl.nonmem.stream.records import Stream

FINAL = -1_000_000_000
"""The iteration number of the final estimates."""
ROUNDING = 1e-3
"""How far a fixed value may be from the file's, relative to it. FORMAT may leave few digits."""
_LABEL = re.compile(r"[A-Za-z]\w*(?:\([^()]*\))?")


def take_estimates(stream: Stream, parameters: Parameters, path: Path) -> None:
    """Those of the first problem's last step."""
    line, found = _final_estimates(path)
    thetas = [v for label, v in found.items() if not re.match("OMEGA|SIGMA", label)]
    # With the old form of $PRIOR, its values follow the model's own.
    allows_more = bool(stream.named("PRIOR"))

    def mismatch(what: str) -> DataError:
        return DataError(f"{path}:{line}: error: this is not a run of {stream.path}: {what}")

    def taken(label: str, new: float, old: float, is_fixed: bool) -> float:
        if is_fixed and not math.isclose(new, old, rel_tol=ROUNDING):
            raise mismatch(f"{label} is {new:g} here, and fixed at {old:g} there")
        return old if is_fixed else new

    if len(thetas) < len(parameters.thetas) or (
        len(thetas) > max(len(parameters.thetas), 1) and not allows_more
    ):
        raise mismatch(f"it has {len(thetas)} thetas, and the stream {len(parameters.thetas)}")
    for theta, value in zip(parameters.thetas, thetas, strict=False):
        within = min(max(value, theta.lower), theta.upper)
        if not math.isclose(value, within, rel_tol=ROUNDING):
            raise mismatch(f"{theta.key} is {value:g}, which is outside its bounds")
        theta.value = taken(theta.key, within, theta.value, theta.fixed)
    for name, blocks in (("OMEGA", parameters.omegas), ("SIGMA", parameters.sigmas)):
        entries = [value for label, value in found.items() if label.startswith(name)]
        size = sum(len(block.members) * (1 + len(block.copies)) for block in blocks)
        count = size * (size + 1) // 2
        if len(entries) < count or (len(entries) > max(count, 1) and not allows_more):
            raise mismatch(f"it has {len(entries)} entries of {name}, and the stream {count}")
        for block in blocks:
            numbers = [int(member.key[4:-1]) for member in block.members]
            for i, row in zip(numbers, block.rows, strict=True):
                row[:] = [
                    taken(f"{name}({i},{j})", entries[i * (i - 1) // 2 + j - 1], old, is_fixed)
                    for j, old in zip(numbers, row, strict=False)
                    for is_fixed in [block.fixed or old == 0]
                ]
            if len(numbers) > 1 and not block.fixed:
                repair(stream, block)
    stream.note(0, f"the initial values are the final estimates in {path.name}")


def _final_estimates(path: Path) -> tuple[int, dict[str, float]]:
    """Their line, and each under its label, in the file's order."""
    try:
        lines = path.read_text(encoding="utf-8-sig", errors="replace").splitlines()
    except (OSError, ValueError) as error:
        raise DataError(f"{path}: error: cannot read the estimates: {error}") from None
    labels: list[str] = []
    final: tuple[int, list[float | None]] | None = None
    for number, line in enumerate(lines, start=1):
        cells = line.replace(",", " ").split()
        if line.startswith("TABLE") and re.search(r"\bProblem=(?!1\b)", line):
            break
        if cells[:1] == ["ITERATION"]:
            labels, final = _LABEL.findall(line), None
        elif cells and labels and cell_number(cells[0]) == FINAL:
            final = number, list(map(cell_number, cells))
    if final is None:
        cause = "its last step has no final estimates" if labels else "it is no .ext file of NONMEM"
        raise DataError(f"{path}: error: {cause}")
    values = [value for value in final[1] if value is not None]
    if len(values) != len(labels):
        raise DataError(f"{path}:{final[0]}: error: expected {len(labels)} numbers on this line")
    return final[0], dict(zip(labels[1:-1], values[1:-1], strict=True))
