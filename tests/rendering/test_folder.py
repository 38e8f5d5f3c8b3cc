import csv
import json
import os
import re
import shutil
import subprocess
from xml.etree import ElementTree

import numpy as np
import pytest

import privguard
from privguard.auditing.risk_table import risk_table
from privguard.cli.printout import print_membership
from privguard.files import MANIFEST, write_files
from privguard.report.schema import Data
from tests.builders import (
    audit_report,
    by_subgroup,
    compare_report,
    given_game,
    guarantee,
    point,
    update_point,
    updates_report,
)

MARKUP = "<script>document.title='ran'</script><i>"
FORMULA = "=cmd|$\\frac{$ [/bold]\x1b[31m"
DOLLARS = r"cost_$_vs_\rev_$"
CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")
MEASURE = """<script>
const measure = ({contentDocument: d}) => ({
  overflow: d.documentElement.scrollWidth - d.documentElement.clientWidth,
  scripts: d.querySelectorAll("script, i").length,
  scales: [...d.querySelectorAll(".panels svg, .legend svg")].map(
    part => part.getBoundingClientRect().width / part.viewBox.baseVal.width
  ),
  drawn: [...d.querySelectorAll("use")].map(part => part.getBBox().width),
  tables: [...d.querySelectorAll("table")].map(table => table.checkVisibility()),
  answer: d.querySelector("#answer p").textContent,
});
onload = () => document.body.textContent = JSON.stringify([...document.querySelectorAll("iframe")].map(measure));
</script>"""


def hostile(kind):
    """A report with markup in each name that comes from the user."""
    names = {"model": DOLLARS, "data": Data(records=4000, classes=2, name=f"{DOLLARS} {MARKUP}")}
    defense = f"{DOLLARS}:scale={DOLLARS}"
    if kind == "updates":
        return updates_report(update_point(gain=0.4), update_point(defense, epsilon=1.0), **names)
    leaky = point(tpr=0.4, breakdowns=by_subgroup(0.6, column=MARKUP, name=FORMULA))
    if kind == "audit":
        return audit_report(leaky, **names)
    return compare_report(leaky, point(defense, guarantee=guarantee(0.23)), **names)


@pytest.fixture(scope="module", params=["compare", "audit", "updates"])
def folder(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("hostile") / request.param
    hostile(request.param).save(folder)
    return folder


def test_dollar_signs_stay_text_in_every_plot(folder):
    parser = ElementTree.XMLParser(target=ElementTree.TreeBuilder(insert_comments=True))
    texts = [part.text for part in ElementTree.parse(folder / "tradeoff.svg", parser).iter(ElementTree.Comment)]
    assert any(DOLLARS in text for text in texts)


def test_the_table_has_a_row_for_each_point(folder):
    with (folder / "table.csv").open() as file:
        defenses = [row["defense"] for row in csv.DictReader(file)]
    assert defenses == [one.defense for one in hostile(folder.name).points]


def test_names_stay_text_in_spreadsheets():
    game = given_game(100, 100, labels=np.array([MARKUP, FORMULA] * 100))
    table = risk_table(game, np.arange(200.0), game.aside, 0.01, columns=[])
    assert {row["label"] for row in csv.DictReader(table.decode().splitlines())} == {MARKUP, f"'{FORMULA}"}


def test_names_stay_text_in_terminals(capsys, tmp_path):
    print_membership(hostile("audit"), tmp_path)
    printed = capsys.readouterr().out
    assert "[/bold]\\x1b[31m" in printed and "\x1b" not in printed


@pytest.mark.skipif(not CHROMIUM and not os.environ.get("CI"), reason="no Chromium")
def test_the_page_in_a_browser(folder, tmp_path):
    """The page is framed at a phone's width and at a desktop's, and the outer page measures it."""
    page = folder / "report.html"
    assert not re.search(r'(src|href)="(?!data:|#)', page.read_text())
    (tmp_path / "outer.html").write_text(
        "".join(f'<iframe width="{width}" src="{page.as_uri()}"></iframe>' for width in (360, 1200)) + MEASURE
    )
    flags = ["--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-background-networking"]
    flags += [
        "--disable-component-update",
        "--disable-sync",
        "--allow-file-access-from-files",
        f"--user-data-dir={tmp_path / 'profile'}",
    ]
    flags += ["--no-sandbox"] * (hasattr(os, "geteuid") and os.geteuid() == 0)
    shown = subprocess.run(
        [CHROMIUM, *flags, "--dump-dom", (tmp_path / "outer.html").as_uri()],
        capture_output=True,
        text=True,
        timeout=120,
    )
    frames = json.loads(re.search(r"<body>(.*)</body>", shown.stdout, re.S)[1])
    assert len(frames) == 2
    for frame in frames:
        assert (frame["overflow"], frame["scripts"]) == (0, 0)
        assert min(frame["drawn"]) > 0
        assert min(frame["scales"]) * 11 * 96 / 72 >= 10  # the charts' text is 11 points, and must show at 10 pixels
        assert set(frame["tables"]) == {False}
        assert folder.name == "updates" or "wrongly accuses 1 in 100 outsiders identifies 40 in" in frame["answer"]


def test_only_files_that_privguard_wrote_are_replaced_or_removed(tmp_path):
    folder, outside = tmp_path / "out", tmp_path / "outside.txt"
    write_files(folder, {"epsilon.png": b"old", "private/risk.csv": b"old"})
    for mine in (folder / "notes.txt", folder / "private/mine.txt", folder / "roc.png", outside):
        mine.write_text("mine")
    with (folder / MANIFEST).open("a") as manifest:
        manifest.write("../outside.txt\nprivate/../../outside.txt\n")
    with pytest.raises(privguard.InputError, match="in the way"):
        write_files(folder, {"epsilon.png": b"new", "roc.png": b"new"})
    assert (folder / "epsilon.png").read_bytes() == b"old"
    write_files(folder, {"report.json": b"new"})
    assert {file.name for file in tmp_path.rglob("[!.]*.*")} == {
        "notes.txt",
        "mine.txt",
        "roc.png",
        "outside.txt",
        "report.json",
    }
