import json
import shutil
from xml.etree import ElementTree

import pytest

DP = ["--defense", "dp-sgd:epsilon=8"]


@pytest.fixture
def report(digits_folder, run):
    return shutil.copytree(digits_folder, "report")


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
        ([*DP, "--min-accuracy", "99%"], 1, "accuracy"),
        ([*DP, "--max-tpr", "3%", "--fpr", "0.1%"], 3, "too little data"),
        ([*DP, "--max-tpr", "30%", "--fpr", "0.1%"], 0, "by the guarantee"),
        ([*DP, "--max-tpr", "30%", "--fpr", "2%"], 3, "--fpr 2%"),
        (["--max-tpr", "30%"], 2, "Pick one with --defense"),
        (DP, 2, "at least one limit"),
        ([*DP, "--max-tpr", 5], 2, "5% or 0.05"),
        ([*DP, "--max-tpr", "nan"], 2, "max_tpr"),
        ([*DP, "--max-epsilon", "nan"], 2, "finite"),
        ([*DP, "--max-gain", "5%"], 2, "updates"),
        ([*DP, "--max-tpr", "30%", "--artifact", "report/roc.png"], 2, "names no model file"),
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
    ("damage", "code"),
    [
        (lambda text: text[: len(text) // 2], 2),
        (lambda text: "", 2),
        (lambda text: "[]", 2),
        (edit(["format"], 99), 2),
        (edit(["points"], []), 2),
        (edit([*TPR, "high"], float("nan")), 2),
        (edit([*TPR, "high"], 0.0), 2),
        (edit([*TPR, "low"], -1), 2),
        (edit(["points", 1, "epsilon"], -1), 2),
        (edit(TPR, None), 3),
        (edit(["points", 1, "typical", "attacks"], {}), 3),
        (edit(["points", 1, "canaries"], None), 3),
        (edit(["points", 1, "exposed"], None), 3),
        (edit(["points", 1, "file_exposed"], None), 3),
        (edit(["references"], 0), 3),
        (edit(["points", 1, "checks", 0, "passed"], False), 1),
    ],
)
def test_a_damaged_report_never_passes(damage, code, report, run, tmp_path):
    file = tmp_path / report / "report.json"
    assert run("gate", file, *DP, "--max-tpr", "20%", "--json", "verdict.json")[0] == 0
    file.write_text(damage(file.read_text()))
    assert run("gate", file, *DP, "--max-tpr", "20%", "--json", "verdict.json")[0] == code
    assert json.loads((tmp_path / "verdict.json").read_text())["outcome"] != "pass"


def test_every_format_tells_the_same_verdict(report, run, tmp_path):
    flags = [
        "--defense",
        "none",
        "--max-tpr",
        "30%",
        "--fpr",
        "0.1%",
        "--max-epsilon",
        1,
        "--junit",
        "v.xml",
        "--markdown",
        "v.md",
    ]
    code, printed = run("gate", report, *flags, "--format", "json")
    assert code == json.loads(printed)["exit_code"] == 1
    assert [finding["outcome"] for finding in json.loads(printed)["findings"]] == ["pass", *["undecided"] * 5, "fail"]
    suite = ElementTree.parse(tmp_path / "v.xml").find("testsuite")
    assert [len(suite.findall(path)) for path in ("testcase", "*/failure", "*/error")] == [9, 1, 5]
    assert "FAIL for mlp" in (tmp_path / "v.md").read_text()
    assert run("gate", "nowhere", "--max-tpr", "1%")[0] == 2
