"""Tables and the line of progress."""

import io
import logging
import re
import sys

import pytest

from pkdsl.cli import progress, terminal
from pkdsl.output.messages import show_progress
from pkdsl.output.tables import table_lines


def test_columns_line_up_and_an_empty_one_is_left_out():
    rows = [("Name", "SE", "Value", "Label"), ("V", "", "32.2", ""), ("体重", "", "1", "kg")]
    assert table_lines(rows, right={1, 2}, has_header=True) == [
        "Name  Value  Label",
        "V      32.2",
        "体重      1  kg",
    ]


@pytest.mark.parametrize("term", ["dumb", "xterm-256color"])
def test_a_label_is_kept_whole_on_any_terminal(monkeypatch, term):
    for name, value in {"TERM": term, "COLUMNS": "20", "FORCE_COLOR": "1"}.items():
        monkeypatch.setenv(name, value)
    label = "[bold]rate[/] [mg/L] [/x] :smile: \\[ " + "long " * 100 + "end"
    assert table_lines([("KA", "1.5", label)], right={1}) == [f"KA  1.5  {label}"]


@pytest.fixture
def screen(monkeypatch):
    class Terminal(io.StringIO):
        def isatty(self):
            return True

    def attach():
        monkeypatch.setattr(sys, "stderr", Terminal())
        return sys.stderr

    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setenv("COLUMNS", "100")
    return attach


def test_a_bar_shows_its_count_and_makes_way_for_a_warning(screen, monkeypatch):
    monkeypatch.setattr(progress, "DELAY_SECONDS", 0)
    stderr = screen()
    with terminal.messages():
        show_progress("[red]Refits", 1, 8)
        terminal._PRINTER.progress._timer.join()
        show_progress("[red]Refits", 2, 8)
        show_progress("[red]Refits", 3, 8)
        logging.getLogger("pkdsl").warning("few subjects")
    text = re.sub(r"\x1b\[[\d;?]*[a-zA-Z]", "", stderr.getvalue())
    assert re.search(r"\[red\]Refits .* 3/8 \d:\d\d:\d\d left", text)
    assert text.endswith("\rwarning: few subjects\n")


def test_a_short_job_draws_nothing(screen, monkeypatch):
    monkeypatch.setattr(progress, "DELAY_SECONDS", 1000)
    stderr = screen()
    with terminal.messages():
        show_progress("Iteration 1: OFV 3.000")
    assert stderr.getvalue() == ""
