import hashlib
import json
import shutil
from pathlib import Path

import pytest

import privguard
from privguard.verdict.artifact import describe_artifact
from privguard.verdict.formats import FORMATS
from tests.builders import audit_report

LIMITS = {"max_tpr": "10%"}
SHA256 = hashlib.sha256(b"weights").hexdigest()


@pytest.fixture(params=["work/models", "elsewhere/models"])
def model(request, tmp_path, monkeypatch):
    """A file whose passing report is in ./audit."""
    for folder in ("work", request.param):
        (tmp_path / folder).mkdir(parents=True)
    monkeypatch.chdir(tmp_path / "work")
    file = tmp_path / request.param / "m.skops"
    file.write_bytes(b"weights")
    monkeypatch.setattr("privguard.rendering.folder.render_files", lambda report: {})  # drawing is slow
    audit_report(artifact=describe_artifact(file)).save("audit")
    return file


def said_everywhere(verdict, words):
    return all(words in format(verdict) for format in FORMATS.values())


def test_the_named_file_is_checked_wherever_it_lies(model):
    verdict = privguard.gate("audit", **LIMITS)
    assert verdict.passed
    assert verdict.file.checked == ("models/m.skops" if "work" in model.parts else "m.skops")
    assert said_everywhere(verdict, f"Checked {verdict.file.checked}")
    model.write_bytes(b"retrained")
    with pytest.raises(privguard.InputError, match="another file"):
        privguard.gate("audit", **LIMITS)
    privguard.read_report("audit").save("copy")
    with pytest.raises(privguard.InputError, match="another file"):
        privguard.gate("copy", **LIMITS)


def test_a_verdict_on_a_moved_file_says_that_it_checked_none(model):
    moved = shutil.move(model, "moved.skops")
    verdict = privguard.gate("audit", **LIMITS)
    assert verdict.passed
    assert json.loads(FORMATS["json"](verdict))["file"]["checked"] is None
    assert said_everywhere(verdict, "No file was checked: m.skops is not where")
    assert said_everywhere(verdict, SHA256)
    assert said_everywhere(privguard.gate("audit", artifact=moved, **LIMITS), "Checked moved.skops")


def test_a_downloaded_report_is_gated_without_its_private_folder(model, tmp_path):
    downloaded = shutil.copytree("audit", tmp_path / "ci/audit", ignore=shutil.ignore_patterns("private"))
    assert "elsewhere" not in Path(downloaded, "report.json").read_text()
    assert privguard.gate(downloaded, **LIMITS).file.checked is None
    assert privguard.gate(downloaded, artifact=model, **LIMITS).file.sha256 == SHA256


def test_a_report_that_names_no_file_says_so():
    verdict = privguard.gate(audit_report(), **LIMITS)
    assert said_everywhere(verdict, "No file was checked: the report names none")


@pytest.fixture
def gated(tmp_path):
    """Gates the folder against a report that holds the hash of the given files."""

    def gated(audited):
        listing = "".join(f"{hashlib.sha256(content).hexdigest()}  {name}\n" for name, content in audited.items())
        artifact = describe_artifact(tmp_path).model_copy(
            update={"sha256": hashlib.sha256(listing.encode()).hexdigest()}
        )
        return privguard.gate(audit_report(artifact=artifact), artifact=tmp_path, **LIMITS)

    (tmp_path / "model").write_bytes(b"weights")
    return gated


@pytest.mark.parametrize("name", [".DS_Store", "._model", "Thumbs.db", "desktop.ini"])
def test_litter_does_not_change_the_verdict_and_is_named_in_it(name, gated, tmp_path):
    clean = describe_artifact(tmp_path).sha256
    (tmp_path / name).write_bytes(b"anything")
    assert describe_artifact(tmp_path).sha256 == clean
    for audited in ({"model": b"weights"}, {name: b"anything", "model": b"weights"}):
        verdict = gated(audited)
        assert verdict.passed and name in verdict.file.detail


@pytest.mark.parametrize("name", ["rows.csv", ".hidden", ".privguard-lock", ".DS_Store/rows.csv"])
def test_any_other_file_does(name, gated, tmp_path):
    assert gated({"model": b"weights"}).passed
    (tmp_path / name).parent.mkdir(exist_ok=True)
    (tmp_path / name).write_bytes(b"records")
    with pytest.raises(privguard.InputError, match="another file"):
        gated({"model": b"weights"})
