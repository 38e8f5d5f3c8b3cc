"""What the docs and examples tell people to run, run."""

import os
import re
import runpy
import shlex
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest
import skops.io
import typer
from sklearn.compose import make_column_transformer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

import privguard
from privguard.cli.app import app
from privguard.data.encoding.declared import Declared

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *ROOT.glob("docs/*.md"), *ROOT.glob("reports/**/*.md")]
RUN_PAGES = ["README.md", "docs/choosing.md", "docs/auditing.md", "docs/models.md", "docs/utility.md"]
RUN_PAGES += ["docs/gating.md", "docs/training.md", "docs/reference.md", "docs/releasing.md"]
SMALLER = {"compare": ["--models", 4, "--records", 400, "--attack", "rmia"], "audit": ["--models", 4]}


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", page.read_text(), re.S)


def commands(text):
    lines = re.findall(r"^\s*(?:- (?:run: )?)?privguard ([a-z]+ .*|init)$", text.replace("\\\n", ""), re.M)
    return [shlex.split(line, comments=True) for line in lines]


@pytest.mark.parametrize(
    "page",
    RUN_PAGES,
)
def test_a_pages_commands_and_python_run(page, run, people):
    table = people(2500)
    for name, rows in {"people": table, "train": table[:1500], "test": table[1500:]}.items():
        rows.to_csv(f"{name}.csv", index=False)
    encoder = make_column_transformer((OneHotEncoder(), ["job", "town"]), remainder=StandardScaler())
    skops.io.dump(
        make_pipeline(encoder, LogisticRegression()).fit(table.iloc[:1500, :-1], table["income"][:1500]), "model.skops"
    )
    if "examples/predictions.py" in (ROOT / page).read_text():
        runpy.run_path(str(ROOT / "examples/predictions.py"))
    listed, snippets = commands("".join(blocks(ROOT / page, "sh"))), blocks(ROOT / page, "python")
    assert listed or snippets
    for words in listed:
        code, printed = run(*words, *SMALLER.get(words[0], []))
        assert code in ((0, 3) if words[0] == "gate" else (0,)), printed
    for snippet in snippets:
        exec(snippet, {"__name__": "snippet"})


def test_every_other_command_parses():
    group = typer.main.get_command(app)
    found = [
        words
        for page in [*PAGES, *ROOT.glob("examples/ci/*")]
        for words in commands(page.read_text())
        if words[0] in group.commands
    ]
    assert len(found) > 20
    for name, *arguments in found:
        group.commands[name].make_context(name, arguments)


def test_links_lead_somewhere():
    for page in PAGES:
        for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
            linked = page.parent / target if target else page
            assert linked.exists(), (page, target)
            assert not anchor or re.search(rf"^#+ {anchor.replace('-', '[ -]')}$", linked.read_text(), re.M | re.I), (
                page,
                anchor,
            )


def test_the_schema_file_example_is_valid():
    assert Declared.model_validate(tomllib.loads(blocks(ROOT / "docs/training.md", "toml")[0])).classes == [
        "low",
        "high",
    ]


def test_compare_train_audit_gate(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    runpy.run_path(str(ROOT / "examples/release.py"))
    assert "Released." in capsys.readouterr().out


def test_a_readmission_model_goes_from_its_file_to_a_verdict_in_two_commands(run):
    example = runpy.run_path(str(ROOT / "examples/readmission.py"))
    model = example["main"]()
    audit, gate = commands(example["__doc__"])
    assert run(*audit, "--models", 8)[0] == 0
    code, printed = run(*gate)
    assert code == 1
    assert "PASS       ROC AUC" in printed
    assert "rests on the recipe" in printed
    live = privguard.audit(model, "train.csv", "later.csv", label="readmitted", by="race", models=8, progress=False)
    stored = privguard.read_report("privguard-audit").point()
    assert live.point().model_copy(update={"recipe": stored.recipe}) == stored


def test_a_plugins_attack_and_defense_run_through_entry_points(tmp_path):
    project = tomllib.loads((ROOT / "examples/plugin/pyproject.toml").read_text())["project"]
    installed = tmp_path / "example-0.1.dist-info"
    installed.mkdir()
    (installed / "METADATA").write_text("Metadata-Version: 2.1\nName: example\nVersion: 0.1\n")
    groups = project["entry-points"].items()
    (installed / "entry_points.txt").write_text(
        "".join(f"[{group}]\n{name} = {target}\n" for group, own in groups for name, target in own.items())
    )
    code = (
        "import privguard; print(*privguard.compare(defense='cap:most=0.8', models=4, "
        "epochs=3).points[1].typical.attacks)"
    )
    path = os.pathsep.join([str(tmp_path), str(ROOT / "examples/plugin")])
    ran = subprocess.run(
        [sys.executable, "-c", code],
        env=os.environ | {"PYTHONPATH": path},
        capture_output=True,
        text=True,
        cwd=tmp_path,
    )
    assert {"difficulty", "label-only"} <= set(ran.stdout.split()), ran.stderr
