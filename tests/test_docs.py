"""What the docs and examples tell people to run, run, and end as the page says."""

import itertools
import os
import re
import runpy
import shlex
import subprocess
import sys
import tomllib
from pathlib import Path

import numpy as np
import pytest
import typer

import privguard
from privguard.cli.app import app
from privguard.data.encoding.declared import Declared

ROOT = Path(__file__).parent.parent
DOCS = ROOT / "docs"
PAGES = [ROOT / "README.md", *DOCS.glob("*.md"), *ROOT.glob("reports/**/*.md")]
TUTORIAL = DOCS / "tutorial.md"
RUN_PAGES = ["README.md", "docs/choosing.md", "docs/auditing.md", "docs/models.md", "docs/utility.md"]
RUN_PAGES += ["docs/gating.md", "docs/training.md", "docs/reference.md", "docs/releasing.md", "docs/exporting.md"]
SMALLER = {
    "compare": {"--models": 4, "--records": 400, "--attack": "rmia", "--defense": "none"},
    "audit": {"--models": 4},
    "train": {"--epochs": 10},
}


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", page.read_text(), re.S)


def commands(text):
    """Each command's words, and its exit code. That is 0 unless a comment says `# exits N`."""
    found = {}
    for line in re.findall(r"^\s*(?:- (?:run: )?)?privguard ([a-z]+(?: .*)?)$", text.replace("\\\n", ""), re.M):
        stated = re.search(r"# exits (\d)", line)
        found[tuple(shlex.split(line, comments=True))] = int(stated[1]) if stated else 0
    return found


def smaller(words):
    """With the options that make it quick, unless it has them already. The tutorial's commands run as they are."""
    if words in commands(TUTORIAL.read_text()):
        return words
    options = [pair for pair in SMALLER.get(words[0], {}).items() if pair[0] not in words]
    return [*words, *(word for pair in options for word in pair)]


@pytest.fixture(autouse=True)
def _seeded_noise(monkeypatch):
    """DP draws its noise from the system, and a test must give one result."""
    generator = np.random.default_rng
    seeds = itertools.count(1)
    monkeypatch.setattr(np.random, "default_rng", lambda seed=None: generator(next(seeds) if seed is None else seed))


@pytest.fixture(scope="module")
def workspace(tmp_path_factory):
    """One folder for all the pages, with the tutorial's files, and the result of each command that ran in it."""
    folder = tmp_path_factory.mktemp("reader")
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        runpy.run_path(str(ROOT / "examples/tutorial.py"))
    return folder, {}


@pytest.fixture
def follow(workspace, run, monkeypatch, capsys):
    """Does what a page says, except what another page has done already. Returns each command's code and output."""
    folder, results = workspace
    monkeypatch.chdir(folder)

    def follow(page):
        shell = "".join(blocks(page, "sh"))
        if "python examples/predictions.py" in shell:
            runpy.run_path(str(ROOT / "examples/predictions.py"))
        listed = commands(shell)
        snippets = blocks(page, "python")
        assert listed or snippets
        for words, expected in listed.items():
            if words not in results:
                results[words] = run(*smaller(words))
            code, printed = results[words]
            assert code == expected, printed
        for snippet in snippets:
            exec(snippet, {"__name__": "snippet"})
            stated = re.findall(r"^print\(.*\)  # (.*)", snippet, re.M)
            assert capsys.readouterr().out.endswith("".join(f"{line}\n" for line in stated))
        return [results[words] for words in listed]

    return follow


def test_the_tutorial_goes_from_a_failing_model_to_one_that_may_ship(follow):
    codes, outputs = zip(*follow(TUTORIAL), strict=True)
    assert codes == (0, 1, 0, 0, 0)  # audit, gate, train, audit, gate
    finding = r"^ *((?:PASS|FAIL) +[^:]+):"
    assert re.findall(finding, "".join(outputs), re.M) == re.findall(finding, TUTORIAL.read_text(), re.M)


@pytest.mark.parametrize("page", RUN_PAGES)
def test_a_pages_commands_and_python_run(page, follow):
    follow(ROOT / page)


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


def test_every_flag_in_the_manual_exists():
    group = typer.main.get_command(app)
    known = {flag for command in group.commands.values() for option in command.params for flag in option.opts}
    for benchmark in ROOT.glob("benchmarks/*.py"):
        known.update(re.findall(r'add_argument\(\s*"(--[a-z-]+)"', benchmark.read_text()))
    for page in set(PAGES) - {DOCS / "contributing.md"}:
        text = re.sub(r"^dask .*", "", page.read_text().replace("\\\n", ""), flags=re.M)
        assert set(re.findall(r"(?<![\w-])--[a-z][a-z-]*", text)) <= {*known, "--help"}, page


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.M)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


def test_links_lead_somewhere():
    for page in PAGES:
        for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
            linked = page.parent / target if target else page
            assert linked.exists(), (page, target)
            assert not anchor or anchor in anchors(linked), (page, anchor)


def test_the_schema_file_example_is_valid():
    [example] = blocks(DOCS / "training.md", "toml")
    assert Declared.model_validate(tomllib.loads(example)).classes == ["low", "high"]


def test_compare_train_audit_gate(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    runpy.run_path(str(ROOT / "examples/release.py"))
    assert "Released." in capsys.readouterr().out


def test_a_readmission_model_goes_from_its_file_to_a_verdict_in_two_commands(run):
    example = runpy.run_path(str(ROOT / "examples/readmission.py"))
    model = example["main"]()
    listed = commands(example["__doc__"])
    assert listed.items() <= commands((DOCS / "auditing.md").read_text()).items()
    for words, expected in listed.items():
        code, printed = run(*smaller(words))
        assert code == expected, printed
    assert "PASS       ROC AUC" in printed
    assert "rests on the recipe" in printed
    live = privguard.audit(model, "train.csv", "later.csv", label="readmitted", models=4, attack="rmia").point()
    stored = privguard.read_report("privguard-audit").point()
    assert live.utility == stored.utility
    assert live.typical.attacks["rmia"] == stored.typical.attacks["rmia"]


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
