"""The compartments as boxes, and the flows between them as arrows."""

from collections import defaultdict
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import FancyArrowPatch, FancyBboxPatch

from pkdsl.drawing import marks, style
from pkdsl.engines.contract import Floats
from pkdsl.errors import UsageError
from pkdsl.model.flows import Flow, flows
from pkdsl.model.ir import Model
from pkdsl.model.symbols import plain_name
from pkdsl.model.text.notation import Text
from pkdsl.results.fit import Fit

MOST_COMPARTMENTS = 30
LONGEST_LABEL = 18
PITCH = np.array([2.5, -1.9])
BOX = np.array([1.15, 0.5])
STUB = 0.4
BEND = 1.4
"""In inches: from box to box, a box, an arrow from or to the outside, and a detour."""

_LOOKS: dict[str, dict[str, Any]] = {
    "Flow": {"color": style.INK, "linewidth": 1.2},
    "Dose": {"color": style.GREEN, "linewidth": 1.6},
    "Neural flow": {"color": style.RED, "linewidth": 2.4},
    "Acts on": {"color": style.GREY, "linewidth": 1.2, "linestyle": "--"},
}


@style.styled()
def compartments(fit: Fit) -> Figure:
    """The model's structure, read from its equations. Flows that hold a network stand out."""
    model, records = fit.model, fit.study.records
    if not 0 < len(model.compartments) <= MOST_COMPARTMENTS:
        count = len(model.compartments)
        raise UsageError(f"a diagram shows 1 to {MOST_COMPARTMENTS} compartments, not {count}")
    given = set(records["compartment"][(records["amount"] > 0) | (records["rate"] > 0)].tolist())
    dosed = sorted(given | {route.target for route in model.routes if route.source in given})
    arrows: dict[tuple, list[Flow]] = defaultdict(list)
    for flow in flows(model):
        arrows[flow[:2]].append(flow)
    centres = _layout(len(model.compartments), list(arrows), dosed) * PITCH

    bends = [_bend(centres, pair) for pair in arrows if None not in pair]
    extent = np.vstack(
        [centres - (1.2, 1.0), centres + (1.5, 1.05), *(1.1 * b + m for m, b in bends)]
    )
    low, high = extent.min(axis=0) - (0, 0.4), extent.max(axis=0)
    figure = Figure(figsize=tuple(np.maximum(high - low, (4.4, 0))))
    axes = figure.add_axes((0, 0, 1, 1), xlim=(low[0], high[0]), ylim=(low[1], high[1]), aspect=1)
    axes.set_axis_off()
    boxes = [_box(axes, *pair) for pair in zip(centres, model.compartments, strict=True)]
    for k in dosed:
        _stub(axes, centres[k], -0.3 * ((None, k) in arrows), 1, "Dose", "")
    for (source, target), group in arrows.items():
        look = "Neural flow" if any(flow.networks for flow in group) else "Flow"
        look, label = look if group[0].rate is not None else "Acts on", _label(model, group)
        if source is None:
            _stub(axes, centres[target], 0.3 * (target in dosed), 1, look, label)
        elif target is None:
            _stub(axes, centres[source], 0, -1, look, label)
        else:
            is_two_way = (target, source) in arrows
            _link(axes, centres, boxes, (source, target), is_two_way, look, label)
    entries = {str(line.get_label()): line for line in axes.lines}
    figure.legend(entries.values(), entries, loc="lower center", ncols=4)
    return figure


def _layout(count: int, pairs: list[tuple], dosed: list[int]) -> Floats:
    """Columns and rows: a tree from the doses, whose first branch runs to the right."""
    neighbours = [[b for a, b in pairs if a == k and b is not None] for k in range(count)]
    fed = {b for targets in neighbours for b in targets}
    places, row = np.zeros((count, 2)), 0
    claimed: set[int] = set()

    def grow(node: int, column: int) -> None:
        nonlocal row
        places[node] = column, row
        children = sorted(set(neighbours[node]) - claimed)
        claimed.update(children)
        for child in children:
            grow(child, column + 1)
        row += not children

    for root in [*dosed, *sorted(range(count), key=fed.__contains__)]:
        if root not in claimed:
            claimed.add(root)
            grow(root, 0)
    return places


def _label(model: Model, group: list[Flow]) -> str:
    """The rate, or if that is long the parameters in it."""
    if networks := dict.fromkeys(name for flow in group for name in flow.networks):
        return "\n".join(marks.short(f"NN {name}", LONGEST_LABEL) for name in networks)
    text, lines = Text(), []
    for rate in (flow.rate for flow in group[:2] if flow.rate is not None):
        line = text.show(rate).text.replace("**", "^").replace("*", "·")
        if len(line) > LONGEST_LABEL:
            line = "f(" + ", ".join(sorted(map(plain_name, rate.free_symbols))) + ")"
        lines.append(
            line
            if len(line) <= LONGEST_LABEL
            else line[: LONGEST_LABEL - 2].rpartition(",")[0] + ", …)"
        )
    return "\n".join(lines) + " + …" * (len(group) > 2)


def _write(axes: Axes, place: Floats, text: str, **look: Any) -> None:
    look = {"ha": "center", "va": "center", "fontsize": 8, **look}
    axes.text(place[0], place[1], text, **look)


def _box(axes: Axes, centre: Floats, name: str) -> FancyBboxPatch:
    box = FancyBboxPatch(tuple(centre - BOX / 2), BOX[0], BOX[1], "round,pad=0,rounding_size=0.08")
    box.set(facecolor="#E6F1F8", edgecolor=style.BLUE, linewidth=1.3)
    axes.add_patch(box)
    _write(
        axes,
        centre,
        marks.short(name, 15),
        ha="center",
        va="center",
        fontsize=9 if len(name) > 11 else 10,
    )
    return box


def _arrow(axes: Axes, start: Floats, end: Floats, look: str, **more: Any) -> None:
    arrow = FancyArrowPatch(tuple(start), tuple(end), arrowstyle="-|>", mutation_scale=12, **more)
    arrow.set(**_LOOKS[look])
    axes.add_patch(arrow)
    axes.plot([], [], label=look, **_LOOKS[look])


def _stub(axes: Axes, centre: Floats, shift: float, side: int, look: str, label: str) -> None:
    """An arrow down into a box's top (`side` 1) or out of its bottom (-1), and its label."""
    near = centre + (shift, side * BOX[1] / 2)
    far = near + (0, side * STUB)
    start, end = (far, near) if side > 0 else (near, far)
    _arrow(axes, start, end, look)
    _write(
        axes,
        far + (0, 0.02 * side),
        label,
        ha="left" if shift else "center",
        va="bottom" if side > 0 else "top",
    )


def _leftwards(span: Floats) -> Floats:
    return np.array([-span[1], span[0]]) / np.linalg.norm(span)


def _bend(centres: Floats, pair: tuple[int, int]) -> tuple[Floats, Floats]:
    """The middle between two boxes, and how far from it an arrow must pass to clear the others."""
    start, end = centres[list(pair)]
    span, left = end - start, _leftwards(end - start)
    along, beside = (centres - start) @ span / (span @ span), (centres - start) @ left
    is_blocked = ((along > 0.01) & (along < 0.99) & (abs(beside) < 0.4)).any()
    return (start + end) / 2, BEND * is_blocked * left


def _link(
    axes: Axes,
    centres: Floats,
    boxes: list[FancyBboxPatch],
    pair: tuple[int, int],
    is_two_way: bool,
    look: str,
    label: str,
) -> None:
    """Two-way arrows run side by side. One that would pass over a box bends around it."""
    start, end = centres[list(pair)]
    span, left, (middle, detour) = end - start, _leftwards(end - start), _bend(centres, pair)
    shift, bend = 0.09 * is_two_way * left, np.linalg.norm(detour)
    _arrow(
        axes,
        start + shift,
        end + shift,
        look,
        patchA=boxes[pair[0]],
        patchB=boxes[pair[1]],
        connectionstyle=f"arc3,rad={-2 * bend / np.linalg.norm(span)}",
    )
    if not (is_two_way or bend) and left[1] < 0:
        left = -left
    angle = (np.degrees(np.arctan2(span[1], span[0])) + 90) % 180 - 90
    place = middle + shift + (bend + 0.04 + 0.07 * len(label.splitlines())) * left
    _write(axes, place, label, rotation=angle)
