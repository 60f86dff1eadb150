"""The report in a real browser, driven through its DevTools protocol over a pipe."""

import csv
import json
import os
import re
import shutil
import subprocess
import threading
from itertools import count

import pytest

import pkdsl

CHROMIUM = shutil.which("chromium")
FLAGS = [
    "--headless",
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--remote-debugging-pipe",
]
PATIENCE = 120
"""Seconds, after which a browser that hangs is ended."""

ODD = "=1+1 <script>console.error(1)</script> $x$"
SECTIONS = (
    "attention parameters equations structure covariates goodness vpc individuals etas convergence"
)

needs_chromium = pytest.mark.skipif(
    CHROMIUM is None or os.name != "posix", reason="chromium is not on PATH"
)


class Browser:
    def __init__(self, process):
        self.process, self.events, self.numbers, self.session = process, [], count(1), {}
        target = self.call("Target.createTarget", url="about:blank")
        self.session = self.call("Target.attachToTarget", flatten=True, **target)
        for domain in "Page", "Network", "Log", "Runtime":
            self.call(f"{domain}.enable")

    def receive(self):
        text = bytearray()
        while (byte := self.process.stdout.read(1)) != b"\0":
            assert byte, "the browser has ended"
            text += byte
        self.events.append(json.loads(text))
        return self.events[-1]

    def call(self, method, **params):
        request = {"id": next(self.numbers), "method": method, "params": params, **self.session}
        self.process.stdin.write(json.dumps(request).encode() + b"\0")
        self.process.stdin.flush()
        while (answer := self.receive()).get("id") != request["id"]:
            pass
        return answer["result"]

    def seen(self, *methods):
        return [event["params"] for event in self.events if event.get("method") in methods]

    def open(self, path):
        """The page's console messages, and what it asked for besides itself."""
        self.events.clear()
        self.call("Page.navigate", url=path.as_uri())
        while not self.seen("Page.loadEventFired"):
            self.receive()
        self.value("0")
        urls = {sent["request"]["url"] for sent in self.seen("Network.requestWillBeSent")}
        messages = self.seen(
            "Log.entryAdded", "Runtime.consoleAPICalled", "Runtime.exceptionThrown"
        )
        return messages, [url for url in urls - {path.as_uri()} if not url.startswith("data:")]

    def value(self, expression):
        answer = self.call("Runtime.evaluate", expression=expression, returnByValue=True)
        return answer["result"]["value"]


@pytest.fixture(scope="module")
def browser(tmp_path_factory):
    flags = [*FLAGS, f"--user-data-dir={tmp_path_factory.mktemp('profile')}"]
    flags += ["--no-sandbox"] * (os.geteuid() == 0)
    on_descriptors_3_and_4 = ["sh", "-c", 'exec "$@" 3<&0 4>&1 >/dev/null 2>&1', "sh"]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([*on_descriptors_3_and_4, CHROMIUM, *flags], **pipes) as process:
        timer = threading.Timer(PATIENCE, process.kill)
        timer.start()
        try:
            yield Browser(process)
        finally:
            timer.cancel()
            process.terminate()


@pytest.fixture(scope="module")
def folder(library, tmp_path_factory):
    """A fit with odd text in its title, a label, its IDs and a column."""
    fit = library("theophylline")
    text = fit.model.text.replace(fit.model.title, ODD).replace("absorption rate, 1/h", ODD)
    data = fit.study.table().assign(ID=lambda d: ODD + d.ID, ARM=ODD)
    path = tmp_path_factory.mktemp("odd") / "fit"
    pkdsl.fit(pkdsl.parse(text.replace("(0, 1.5", "(0, 2.5")), data, out=path)
    return path


@needs_chromium
def test_the_browser_notices_errors_and_requests(browser, tmp_path):
    page = tmp_path / "faulty.html"
    page.write_text('<script>console.error(1)</script><img src="missing.png">')
    messages, requests = browser.open(page)
    assert messages
    assert requests == [(tmp_path / "missing.png").as_uri()]


@needs_chromium
def test_the_report_is_whole_and_stands_alone(browser, folder):
    assert browser.open(pkdsl.report(folder).path) == ([], [])

    def each(selector, expression):
        return browser.value(f"[...document.querySelectorAll('{selector}')].map(e => {expression})")

    assert each("section", "e.id") == [*SECTIONS.split(), "provenance"]
    assert set(each("section:has(figure)", "e.id")) == set(SECTIONS.split()[3:])
    assert all(each("img", "e.naturalWidth > 0"))
    assert len(each("#equations img", "1")) == 7
    assert all(each("nav a", "!!document.querySelector(e.hash)"))
    assert each("script", "1") == []
    assert each("title, h1", "e.textContent") == [ODD, ODD]
    assert ODD in each("#parameters td", "e.textContent")
    assert ODD in each("pre", "e.textContent")[0]


@needs_chromium
def test_a_report_on_outcomes_is_whole_too(browser, library, tmp_path):
    report = pkdsl.report(library("seizure_counts"), tmp_path / "report.html", replicates=40)
    assert browser.open(report.path) == ([], [])
    assert browser.value("[...document.images].every(image => image.naturalWidth > 0)")
    assert browser.value("document.querySelectorAll('#vpc img, #goodness img').length") == 3


def test_odd_text_stays_text_in_csv_files(folder):
    pkdsl.vpc(folder, folder / "vpc.svg", by="ARM")
    for name in "data", "table", "etas", "vpc":
        with (folder / f"{name}.csv").open(encoding="utf-8", newline="") as file:
            cells = [cell for row in csv.reader(file) for cell in row if ODD in cell]
        assert cells
        assert not any(cell.startswith("=") for cell in cells)
    assert "<script>" not in re.sub(r"<!--.*?-->", "", (folder / "vpc.svg").read_text("utf-8"))
