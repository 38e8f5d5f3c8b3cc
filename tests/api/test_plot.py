from pathlib import Path

import privguard
from privguard.verdict.artifact import describe_artifact
from tests.builders import audit_report, compare_report, point, written

ONE_PANEL = dict.fromkeys(["exposed", "canaries", "file", "file_exposed", "file_canaries"])


def test_plot_redraws_from_report_json_alone(run):
    compare_report(point(**ONE_PANEL)).save("saved")
    redrawn = Path("redrawn")
    redrawn.mkdir()
    (redrawn / "report.json").write_bytes(Path("saved/report.json").read_bytes())
    assert run("plot", redrawn)[0] == 0
    saved = {file.name: file.read_bytes() for file in Path("saved").glob("[!.]*")}
    assert {"report.html", "table.csv", "tradeoff.png", "roc.svg"} < saved.keys()
    assert {name: (redrawn / name).read_bytes() for name in saved} == saved


def test_a_shared_chart_names_each_audit_by_its_file_and_replaces_no_reports_own(run):
    for folder, name in (("a", "safe.skops"), ("b", "leaky.skops")):
        Path(name).write_text(name)
        written(audit_report(point(**ONE_PANEL), artifact=describe_artifact(Path(name))), folder)
    chart = (privguard.plot("a", "b/report.json", out="both") / "tradeoff.svg").read_text()
    assert "safe.skops" in chart and "leaky.skops" in chart
    code, printed = run("plot", "a", "b", "--out", "a")
    assert code == 2 and "a chart of its own" in printed
