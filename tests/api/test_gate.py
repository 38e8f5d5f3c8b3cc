import json
from xml.etree import ElementTree

import pytest

from tests.builders import compare_report, written

DP = ["--defense", "dp-sgd:epsilon=8"]


@pytest.fixture
def report(run):
    return written(compare_report(), "report")


@pytest.mark.parametrize(
    ("flags", "code", "said"),
    [
        (
            [*DP, "--max-tpr", "30%", "--max-epsilon", 8, "--min-accuracy", "0.85", "--max-auc", 0.9],
            0,
            "meets the policy",
        ),
        (["--defense", "DP-SGD:epsilon=8.0", "--max-epsilon", 7.5], 1, "limit of 7.5"),
        (["--defense", "none", "--max-tpr", "30%"], 1, "FAIL       TPR at 1% FPR, canaries"),
        (["--defense", "none", "--max-epsilon", 1000], 1, "no differential privacy"),
        ([*DP, "--max-epsilon", 8, "--max-delta", 1e-6], 1, "at delta 1e-05"),
        ([*DP, "--min-accuracy", "50%"], 0, "says nothing of privacy"),
        ([*DP, "--min-accuracy", "99%"], 1, "FAIL       accuracy"),
        ([*DP, "--max-tpr", "3%", "--fpr", "0.1%"], 3, "too little data"),
        ([*DP, "--max-tpr", "30%", "--fpr", "0.1%"], 0, "by the guarantee"),
        ([*DP, "--max-tpr", "30%", "--fpr", "2%"], 3, "--fpr 2%"),
        (["--max-tpr", "30%"], 2, "Pick one with --defense"),
        (DP, 2, "at least one limit"),
        ([*DP, "--max-tpr", 5], 2, "5% or 0.05"),
        ([*DP, "--max-tpr", "nan"], 2, "max_tpr"),
        ([*DP, "--max-epsilon", "nan"], 2, "finite"),
        ([*DP, "--max-gain", "5%"], 2, "updates"),
        ([*DP, "--max-tpr", "30%", "--artifact", "report/report.json"], 2, "names no model file"),
    ],
)
def test_exit_codes(flags, code, said, report, run):
    result = run("gate", report, *flags)
    assert result[0] == code
    assert said in result[1]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig"])
def test_a_policy_file_and_flags_over_it(encoding, report, run, tmp_path):
    policy = tmp_path / "policy.toml"
    policy.write_text('# für alle\r\nMax-TPR = "30 %"\r\ndefense = "none"\r\n', encoding)
    assert run("gate", report, "--policy", policy)[0] == 1
    assert run("gate", report, "--policy", policy, *DP)[0] == 0
    policy.write_text('max-auc = 0.99\nmax-trp = "1%"\n', encoding)
    code, printed = run("gate", report, "--policy", policy, *DP)
    assert code == 2 and "Did you mean 'max-tpr'" in printed


def edit(path, value):
    def change(text):
        content = place = json.loads(text)
        for key in path[:-1]:
            place = place[key]
        place[path[-1]] = value
        return json.dumps(content)

    return change


TPR = ["points", 1, "typical", "tpr", "0.01"]


@pytest.mark.parametrize(
    ("damage", "code", "said"),
    [
        (lambda text: text[: len(text) // 2], 2, "cut short"),
        (lambda text: "", 2, "cut short"),
        (lambda text: "[]", 2, "not a valid privguard report"),
        (edit(["format"], 99), 2, "has format 99"),
        (edit(["points"], []), 2, "at least 1 item"),
        (edit([*TPR, "high"], float("nan")), 2, "finite"),
        (edit([*TPR, "high"], 0.0), 2, "low <= value <= high"),
        (edit([*TPR, "low"], -1), 2, "between 0 and 1"),
        (edit(["points", 1, "epsilon"], -1), 2, "epsilon"),
        (edit(TPR, None), 3, "typical records: too little data"),
        (edit(["points", 1, "typical", "attacks"], {}), 3, "attacks: only none ran"),
        (edit(["points", 1, "canaries"], None), 3, "canaries: none were measured"),
        (edit(["points", 1, "exposed"], None), 3, "exposed records: not measured"),
        (edit(["points", 1, "file_exposed"], None), 3, "exposed records from the file: not measured"),
        (edit(["references"], 0), 3, "reference models: 0 behind"),
        (edit(["points", 1, "checks", 0, "passed"], False), 1, "FAIL       failed check 'privacy claim'"),
    ],
)
def test_a_damaged_report_never_passes(damage, code, said, report, run, tmp_path):
    file = report / "report.json"
    command = ["gate", file, *DP, "--max-tpr", "20%", "--json", "verdict.json"]
    assert run(*command)[0] == 0
    file.write_text(damage(file.read_text()))
    result = run(*command)
    assert result[0] == code
    assert said in result[1]
    assert json.loads((tmp_path / "verdict.json").read_text())["outcome"] != "pass"


def test_every_format_tells_the_same_verdict(report, run, tmp_path):
    limits = ["--max-tpr", "30%", "--fpr", "0.1%", "--max-epsilon", 1, "--min-accuracy", "50%"]
    files = ["--junit", "v.xml", "--markdown", "v.md"]
    code, printed = run("gate", report, "--defense", "none", *limits, *files, "--format", "json")
    assert code == json.loads(printed)["exit_code"] == 1
    assert [finding["outcome"] for finding in json.loads(printed)["findings"]] == [*["undecided"] * 6, "fail", "pass"]
    suite = ElementTree.parse(tmp_path / "v.xml").find("testsuite")
    assert [len(suite.findall(path)) for path in ("testcase", "*/failure", "*/error")] == [10, 1, 6]
    assert "FAIL for a model" in (tmp_path / "v.md").read_text()


def test_a_missing_report_is_bad_input(run):
    code, printed = run("gate", "nowhere", "--max-tpr", "1%")
    assert code == 2 and "Cannot read the report" in printed
