import pickle
import subprocess
import sys

import pytest

import privguard


def test_a_report_shows_itself_and_becomes_a_frame(digits_report, digits_folder):
    frame = digits_report.to_frame().set_index("defense")
    assert frame.loc["none", "canaries_tpr_at_0.01"] == digits_report.point("none").canaries.tpr["0.01"].value
    assert "wrongly accuses" in digits_report._repr_html_()
    assert (digits_folder / "table.csv").read_text().count("\n") == 1 + len(frame)


@pytest.mark.parametrize("kind", ["compare", "audit", "updates"])
def test_what_is_saved_opens_as_it_was(kind, stored, tmp_path):
    report = stored(kind)
    report.save(tmp_path)
    again = privguard.read_report(tmp_path)
    assert again.points == report.points == pickle.loads(pickle.dumps(report)).points
    assert again.to_frame().equals(report.to_frame())
    assert repr(again) == f"<privguard {kind} report: {report.summary}>"


def test_reading_a_report_needs_no_numpy(digits_folder):
    code = "import sys, privguard; privguard.read_report(sys.argv[1]).point('none'); assert 'numpy' not in sys.modules"
    assert subprocess.run([sys.executable, "-c", code, digits_folder], check=False).returncode == 0
