import csv
import json
import os
import re
import shutil
import subprocess

import numpy as np
import pytest
from sklearn.ensemble import RandomForestClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OrdinalEncoder

import privguard
from privguard.files import MANIFEST, write_files

NASTY = ["<script>document.title='ran'</script>", "=cmd|$\\frac{$ [/bold]\x1b[31m"]
SECRET = "Qzx9secret"
CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")
MEASURE = """<script>
const measure = ({contentDocument: d}) => ({
  overflow: d.documentElement.scrollWidth - d.documentElement.clientWidth,
  scripts: d.querySelectorAll("script, i").length,
  images: [...d.images].map(image => image.naturalWidth),
  sections: [...d.querySelectorAll("[id]")].map(part => part.id),
  answer: d.querySelector("#answer p").textContent,
});
onload = () => document.body.textContent = JSON.stringify([...document.querySelectorAll("iframe")].map(measure));
</script>"""


@pytest.fixture(scope="module")
def hostile(people, tmp_path_factory):
    """Each command, on a table with markup in its names and a value that only a few rows have."""
    table, folder = people(1500), tmp_path_factory.mktemp("hostile")
    table["income"] = np.where(table["income"] == "high", *NASTY)
    table.loc[:2, "town"] = table.loc[3:5, "income"] = SECRET
    table.loc[6, "savings"] = 918273645
    table = table.rename(columns={"town": NASTY[0]})
    table.to_csv(folder / "$\\bad{ <i>.csv", index=False)
    model = make_pipeline(
        OrdinalEncoder(handle_unknown="use_encoded_value", unknown_value=-1), RandomForestClassifier(9)
    )
    model.fit(table.iloc[:1100, :-1], table["income"][:1100])
    common = {"label": "income", "progress": False}
    privguard.compare(
        folder / "$\\bad{ <i>.csv", models=4, epochs=9, defense="dp-sgd:epsilon=8", out=folder / "compare", **common
    )
    privguard.audit(
        model, table[:1100], table[1100:], models=4, by=[NASTY[0], "savings"], out=folder / "audit", **common
    )
    privguard.audit_updates(table, update_size=1, defense="none", out=folder / "updates", **common)
    privguard.train(table.drop(index=[3, 4, 5]), epochs=9, out=folder / "train", **common)
    return folder


def test_a_rare_value_appears_nowhere_outside_private(hostile):
    files = [file for file in hostile.glob("*/**/*") if file.is_file()]
    holders = [file for file in files if re.search(f"{SECRET}|918273645".encode(), file.read_bytes(), re.I)]
    assert len(files) > 25
    assert holders and all(file.parent.name == "private" for file in holders)
    assert privguard.read_report(hostile / "audit").point().breakdowns[0].withheld == 1


def test_names_stay_text_in_spreadsheets_and_terminals(hostile, run):
    with (hostile / "audit/private/risk.csv").open() as file:
        labels = {row["label"] for row in csv.DictReader(file)}
    assert f"'{NASTY[1]}" in labels and NASTY[1] not in labels
    code, printed = run(
        "compare", hostile / "$\\bad{ <i>.csv", "--label", "income", "--models", 4, "--epochs", 9, "--defense", "none"
    )
    assert code == 0
    assert "[/bold]\\x1b[31m" in printed and "\x1b" not in printed


@pytest.mark.skipif(not CHROMIUM and not os.environ.get("CI"), reason="no Chromium")
@pytest.mark.parametrize("kind", ["compare", "audit", "updates"])
def test_the_page_in_a_browser(kind, hostile, tmp_path):
    """The page is framed at a phone's width and at a desktop's, and the outer page measures it."""
    page = hostile / kind / "report.html"
    assert not re.search(r'(src|href)="(?!data:)', page.read_text())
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
        assert min(frame["images"]) > 0
        assert [name for name in frame["sections"] if name != "doubts"] == [
            "answer",
            "tradeoff",
            "checks",
            "scope",
            "repeat",
        ]
        assert kind == "updates" or re.search(
            r"wrongly accuses 10? in 100 outsiders identifies \d+ in", frame["answer"]
        )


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
