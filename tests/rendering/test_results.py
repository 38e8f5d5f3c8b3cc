import pickle
import subprocess
import sys

import pytest

import privguard
from tests.builders import compare_report, written


def test_a_report_becomes_a_frame():
    frame = compare_report().to_frame().set_index("defense")
    assert frame["canaries_tpr_at_0.01"].to_dict() == {"none": 0.4, "dp-sgd:epsilon=8": 0.02}


def test_a_report_shows_itself_in_a_frame_of_its_own(stored):
    shown = stored("audit")._repr_html_()
    assert shown.startswith("<iframe sandbox") and "wrongly accuses" in shown and "<p>" not in shown


@pytest.mark.parametrize("kind", ["compare", "audit", "updates"])
def test_what_is_saved_opens_as_it_was(kind, stored, tmp_path, monkeypatch):
    report = stored(kind)
    monkeypatch.setattr("privguard.rendering.folder.render_files", lambda report: {})  # drawing is slow
    report.save(tmp_path)
    again = privguard.read_report(tmp_path)
    assert again.points == report.points == pickle.loads(pickle.dumps(report)).points
    assert again.to_frame().equals(report.to_frame())
    assert repr(again) == f"<privguard {kind} report: {report.summary}>"


def test_reading_a_report_needs_no_numpy(tmp_path):
    folder = written(compare_report(), tmp_path)
    code = "import sys, privguard; privguard.read_report(sys.argv[1]).point('none'); assert 'numpy' not in sys.modules"
    assert subprocess.run([sys.executable, "-c", code, folder], check=False).returncode == 0
