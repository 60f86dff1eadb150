"""Tables as plain text, which is the same on a terminal of any width, in a pipe and in Python."""

from collections.abc import Container, Iterable, Sequence

_NO_LIMIT = 10**9


def table_lines(
    rows: Iterable[Sequence[str]], *, right: Container[int] = (), has_header: bool = False
) -> list[str]:
    """A line for each row. The columns numbered in `right` are aligned to the right.

    A column that is empty, apart from its header, is left out. No cell is wrapped, cut or read as
    markup, and a character that is two places wide on a terminal counts as two.
    """
    from rich.console import Console
    from rich.table import Table
    from rich.text import Text

    rows = list(rows)
    table = Table.grid(padding=(0, 2))
    kept = [k for k, cells in enumerate(zip(*rows, strict=True)) if any(cells[has_header:])]
    if not kept:
        return []
    for k in kept:
        table.add_column(justify="right" if k in right else "left", no_wrap=True)
    for row in rows:
        table.add_row(*(Text(row[k].expandtabs()) for k in kept))
    console = Console(width=_NO_LIMIT, height=_NO_LIMIT, force_jupyter=False)
    lines = console.render_lines(table, pad=False)
    return ["".join(segment.text for segment in line).rstrip() for line in lines]
