"""Writes a model's estimates back into the user's own text.

Every fit does this, so it prints no tree: it replaces the slices that the lowering took from the
estimates' nodes.
"""

from bisect import bisect_right
from dataclasses import replace
from itertools import accumulate

from pkdsl.language.agreement import CHOSEN_IN_A_FIT, check_text
from pkdsl.language.diagnostics import Report, Span
from pkdsl.language.edits.declarations import with_option, without_option
from pkdsl.language.lowering.declarations.weights import write_weights
from pkdsl.language.reader import with_text
from pkdsl.language.syntax.lines import split
from pkdsl.language.syntax.parser import parse_file
from pkdsl.language.syntax.printer import print_file
from pkdsl.language.syntax.tree import CODE_BLOCKS
from pkdsl.model.ir import AnyModel, Layout, Settings


class _Edits:
    """Replacements of slices of a text, which do not overlap."""

    def __init__(self, edits: list[tuple[int, int, str]]) -> None:
        self.edits = sorted(edits)
        self._ends = [end for _, end, _ in self.edits]
        growth = (len(new) - (end - start) for start, end, new in self.edits)
        self._shifts = list(accumulate(growth, initial=0))

    def applied_to(self, text: str) -> str:
        pieces, done = [], 0
        for start, end, new in self.edits:
            pieces += [text[done:start], new]
            done = end
        return "".join([*pieces, text[done:]])

    def moved(self, start: int, end: int) -> tuple[int, int]:
        """Where a slice stands afterwards."""
        before, within = bisect_right(self._ends, start), bisect_right(self._ends, end)
        return start + self._shifts[before], end + self._shifts[within]


def rewrite(model: AnyModel) -> AnyModel:
    """The model with a `text` that holds its present estimates and weights, and parses back to it.

    Comments, and values that have not changed, stay as they were written. The method and the modes
    that a fit chose are written too. Raises `ModelError` if anything else differs from the text.
    """
    written = check_text(model, apart_from_estimates=True)
    blocks = (*model.omegas, *model.sigmas)
    values = [theta.value for theta in model.thetas]
    values += [value for block in blocks for row in block.rows for value in row]
    places = list(zip(model.layout.estimates, values, strict=True))
    changes = [(start, end, repr(float(new))) for (start, end, old), new in places if new != old]
    weights, old_place = write_weights(model.networks), model.layout.weights
    edits = _Edits([*changes, (*old_place, weights)] if old_place else changes)
    text = edits.applied_to(model.text)
    if old_place:
        place = edits.moved(*old_place)
        model = _renumbered(model, old_place, weights)
    elif weights:
        start = text.rstrip() + "\n\n"
        text, place = f"{start}{weights}\n", (len(start), len(start) + len(weights))
    estimates = tuple((*edits.moved(start, end), new) for (start, end, _), new in places)
    layout = Layout(estimates, place if weights else None)
    model = replace(model, text=text, layout=layout, parsed=None)
    if model.settings == written.settings:
        return replace(model, parsed=model)
    return with_text(model, _with_settings(text, model.settings, written.settings))


def _with_settings(text: str, new: Settings, old: Settings) -> str:
    """To save time, only `$ESTIMATION` is parsed, or else the name of the block it goes before."""
    sections = split(Report(text, ""))
    ends = [*(section.header.start for section in sections[1:]), len(text)]
    pairs = zip(sections, ends, strict=True)
    own = [Span(s.header.start, end) for s, end in pairs if s.name == "ESTIMATION"]
    code = [section.header for section in sections if section.name in CODE_BLOCKS]
    part = [*own, *code, sections[-1].header][0]
    file = parse_file(text[part.start : part.end])
    for name in CHOSEN_IN_A_FIT:
        option, value = name.upper(), getattr(new, name)
        if value != getattr(old, name):
            file = with_option(file, option, value) if value else without_option(file, option)
    return text[: part.start] + print_file(file) + text[part.end :]


def _renumbered(model: AnyModel, place: tuple[int, int], weights: str) -> AnyModel:
    """Keeps the line numbers right for code that stands below `$WEIGHTS`."""
    growth = weights.count("\n") - model.text.count("\n", *place)
    if not growth:
        return model
    first = model.text.count("\n", 0, place[0]) + 1
    code = (replace(a, line=a.line + growth) if a.line > first else a for a in model.code)
    return replace(model, code=tuple(code))
