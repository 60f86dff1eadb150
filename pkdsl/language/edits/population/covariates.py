"""A covariate's effect on a parameter."""

from dataclasses import dataclass

from pkdsl.errors import UsageError
from pkdsl.language.edits.declarations import declaration, with_declarations
from pkdsl.language.edits.population.individuals import Scale, individual, with_factor, with_term
from pkdsl.language.edits.population.names import declared, new_name
from pkdsl.language.edits.statements import rows, with_lines_after
from pkdsl.language.lowering.scope import STANDARD_COLUMNS
from pkdsl.language.syntax.dataflow import targets
from pkdsl.language.syntax.parser import parse_file, parse_items
from pkdsl.language.syntax.tree import (
    CODE_BLOCKS,
    ZERO,
    Entry,
    File,
    Row,
    replaced,
    spelled,
    with_gap,
)
from pkdsl.model.text.precedence import number_text

FORMS = ("power", "exponential", "linear", "categorical", "allometric", "network")

WEIGHTS = ("WT", "WEIGHT", "BW", "BWT", "WGT", "WTKG", "BODYWEIGHT", "BODY_WEIGHT")
"""The usual names of body weight."""

STANDARD_WEIGHT = 70.0


@dataclass(frozen=True)
class Effect:
    parameter: str
    covariate: str
    form: str
    reference: float = 0.0
    """The covariate's value at which a continuous effect leaves the parameter as it is."""
    levels: tuple[float | str, ...] = ()
    """Of a categorical effect, those that differ from the rest. Each gets a theta."""
    exponent: float = 0.75
    """Of an allometric effect."""

    @property
    def size(self) -> int:
        """The number of its thetas."""
        return len(self.levels) if self.levels else int(self.form not in ("allometric", "network"))


def with_effect(file: File, effect: Effect) -> tuple[File, list[str]]:
    """And the names of the new thetas, which start at 0: no effect."""
    if effect.form not in FORMS:
        raise UsageError(f"there is no form {effect.form!r}; choose from {', '.join(FORMS)}")
    thetas, stem = [], f"{effect.parameter}_{effect.covariate}"
    for level in effect.levels or [""] * effect.size:
        suffix = "" if effect.size == 1 else f"_{literal(level)}"
        thetas.append(new_name(file, stem + suffix))
        label = f"{effect.covariate} on {effect.parameter}, {effect.form}"
        if effect.levels:
            label = f"{effect.covariate} {literal(level)} on {effect.parameter}"
        file = with_declarations(file, "THETA", [declaration(thetas[-1], ZERO, label)])

    found, name, centre = individual(file, effect.parameter), effect.covariate, effect.reference
    ratio = name if centre == 1 else f"({name}/{number_text(centre)})"
    gap = f"({name} {'-' if centre > 0 else '+'} {number_text(abs(centre))})" if centre else name
    if effect.form == "allometric":
        power = "" if effect.exponent == 1 else f"**{number_text(effect.exponent)}"
        return with_factor(found, ratio + power), thetas
    if found.scale is Scale.LOG and effect.form in ("power", "linear"):
        factor = f"{ratio}**{thetas[0]}" if effect.form == "power" else f"(1 + {thetas[0]}*{gap})"
        return with_factor(found, factor), thetas
    if effect.form == "network":
        term = f"NN({name}, hidden = 10)"
    elif effect.levels:
        pairs = zip(thetas, effect.levels, strict=True)
        term = " + ".join(f"{theta}*({name} == {literal(level)})" for theta, level in pairs)
    else:
        term = f"{thetas[0]}*" + (f"LOG({ratio.strip('()')})" if effect.form == "power" else gap)
    return with_term(found, term), thetas


def literal(level: float | str) -> str:
    if not isinstance(level, str):
        return number_text(level)
    quote = "'" if '"' in level else '"'
    if quote in level or "\n" in level:
        raise UsageError(
            f"{level!r} cannot be written in a model: it has both quotes, or two lines"
        )
    return quote + level + quote


def with_column(file: File, name: str, header: str | None = None, carry: str | None = None) -> File:
    """With the column in `$INPUT`, unless the code can read it already; and with its rule."""
    key = name.upper()
    for row in rows(file, "INPUT"):
        for item, after in zip(row.items, (*row.items[1:], ZERO), strict=True):
            if (item.name if isinstance(item, Entry) else item).word == key:
                is_settled = not carry or after.word in ("LOCF", "NOCB")
                return file if is_settled else replaced(file, item, item, spelled(str(carry)))
    code = targets(line for block in file.named(*CODE_BLOCKS) for line in block.body)
    if not carry and (key in STANDARD_COLUMNS or key in code or key in declared(file, "THETA")):
        return file
    text = name if header in (None, name) else f"{name} = {literal(str(header))}"
    items = parse_items(f"{text} {carry or ''}", "INPUT")
    if present := rows(file, "INPUT"):
        last = present[-1]
        if last.comment is not None:
            return with_lines_after(file, last, [Row((with_gap(items[0], None), *items[1:]))])
        return replaced(file, last.items[-1], last.items[-1], with_gap(items[0], ", "), *items[1:])
    block = with_gap(parse_file(f"$INPUT {text} {carry or ''}".rstrip()).blocks[0], None)
    following = next(other for other in file.blocks if other.name != "PROBLEM")
    return replaced(file, following, block, following)
