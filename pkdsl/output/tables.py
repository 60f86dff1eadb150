"""Tables as plain text, which is the same on a terminal of any width, in a pipe and in Python."""

from collections.abc import Container, Iterable, Sequence


def table_lines(
    rows: Iterable[Sequence[str]], *, right: Container[int] = (), has_header: bool = False
) -> list[str]:
    """A line for each row. The columns numbered in `right` are aligned to the right.

    A column that is empty, apart from its header, is left out. No cell is wrapped, cut or read as
    markup, and a character that is two places wide on a terminal counts as two.
    """
    from rich.cells import cell_len  # its tables would take a twentieth of a short command

    columns = []
    for k, given in enumerate(zip(*rows, strict=True)):
        if any(given[has_header:]):
            cells = [cell.expandtabs() for cell in given]
            width = max(map(cell_len, cells))
            padded = ((cell, " " * (width - cell_len(cell))) for cell in cells)
            columns.append([gap + cell if k in right else cell + gap for cell, gap in padded])
    return ["  ".join(line).rstrip() for line in zip(*columns, strict=True)]
