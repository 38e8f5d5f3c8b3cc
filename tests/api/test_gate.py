import json
import shutil
from xml.etree import ElementTree

import numpy as np
import pytest
from scipy.stats import norm

import privguard
from privguard.experiment.answer_key import Truth
from privguard.report.schema import Check
from privguard.report.updates.schema import ColumnRecovery
from privguard.stats.estimate import Estimate
from privguard.verdict.formats import as_junit, as_markdown
from privguard.verdict.limits import judge
from privguard.verdict.policy import Finding, Policy, Verdict

DP = ["--defense", "dp-sgd:epsilon=8"]


@pytest.fixture
def report(digits_folder, run):
    return shutil.copytree(digits_folder, "report")


def outcomes(template, tpr, members, non_members, runs):
    """Verdicts at a limit of 10%, on scores whose true TPR at 1% FPR is `tpr`."""
    rng, member = np.random.default_rng(0), np.arange(members + non_members)[None] < members
    truth, everyone = Truth(member, np.arange(member.size), [0.01]), np.ones(member.size, bool)
    for _ in range(runs):
        scores = rng.normal(size=member.shape) + member * (norm.isf(0.01) - norm.isf(tpr))
        point = template.points[0].model_copy(
            update={"typical": truth.leakage({"learned": scores}, everyone), "canaries": None}
        )
        audit = {"kind": "audit", "points": [point], "checks": [Check(name="outputs", passed=True, detail="")]}
        yield judge(template.model_copy(update=audit), Policy(max_tpr="10%"))


@pytest.mark.parametrize(
    ("tpr", "wrong", "non_members"), [(0.102, "pass", 400), (0.102, "pass", 4000), (0.098, "fail", 4000)]
)
def test_near_the_limit_the_gate_seldom_errs(tpr, wrong, non_members, digits_report):
    assert (
        np.mean([verdict.outcome == wrong for verdict in outcomes(digits_report, tpr, 4000, non_members, 100)]) <= 0.05
    )


def test_far_from_the_limit_the_gate_decides(digits_report):
    assert np.mean([verdict.passed for verdict in outcomes(digits_report, 0.1 / 3, 10_000, 10_000, 40)]) >= 0.95
    assert all(verdict.outcome == "fail" for verdict in outcomes(digits_report, 0.3, 4000, 4000, 10))


def test_when_undecided_it_says_how_many_more_non_members_would_do(digits_report):
    assert "300 non-members, 100 more" in str(next(outcomes(digits_report, 0.01, 4000, 200, 1)))
    assert any(
        "more non-members would decide it" in str(verdict) for verdict in outcomes(digits_report, 0.07, 4000, 500, 5)
    )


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
        ([*DP, "--max-tpr", "30%", "--fpr", "0.1%"], 3, "too little data"),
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


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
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
        (edit(["format"], 2), 2),
        (edit(["points"], []), 2),
        (edit([*TPR, "high"], float("nan")), 2),
        (edit([*TPR, "high"], 0.0), 2),
        (edit([*TPR, "low"], -1), 2),
        (edit(["points", 1, "epsilon"], -1), 2),
        (edit(TPR, None), 3),
        (edit(["points", 1, "typical", "attacks"], {}), 3),
        (edit(["points", 1, "canaries"], None), 3),
        (edit(["references"], 0), 3),
        (edit(["points", 1, "checks", 0, "passed"], False), 1),
    ],
)
def test_a_damaged_report_never_passes(damage, code, report, run, tmp_path):
    file = tmp_path / report / "report.json"
    assert run("gate", file, *DP, "--max-tpr", "30%", "--json", "verdict.json")[0] == 0
    file.write_text(damage(file.read_text()))
    assert run("gate", file, *DP, "--max-tpr", "30%", "--json", "verdict.json")[0] == code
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
    assert [finding["outcome"] for finding in json.loads(printed)["findings"]] == ["pass", "undecided", "fail"]
    suite = ElementTree.parse(tmp_path / "v.xml").find("testsuite")
    assert [len(suite.findall(path)) for path in ("testcase", "*/failure", "*/error")] == [3, 1, 1]
    assert "FAIL for mlp" in (tmp_path / "v.md").read_text()
    assert run("gate", "nowhere", "--max-tpr", "1%")[0] == 2


def test_users_text_stays_text_in_xml_and_markdown():
    from markdown_it import MarkdownIt

    nasty = "<b>a|b</b> *c* [d](e) `f` ]]> \x07"
    verdict = Verdict(nasty, (Finding(nasty, "fail", nasty),))
    assert ElementTree.fromstring(as_junit(verdict)).find("*/testcase").get("name") == nasty.replace("\x07", r"\x07")
    page = MarkdownIt().enable("table").render(as_markdown(verdict))
    assert page.count("&lt;b&gt;a|b&lt;/b&gt; *c* [d](e) `f`") == 3


def test_a_verdict_with_no_findings_is_not_a_pass():
    assert not Verdict("model", ())


def test_updates_reports_are_gated_on_each_attacks_gain():
    report = privguard.audit_updates("digits", update_size=1, defense="dp-sgd:epsilon=1", progress=False)
    assert privguard.gate(report, defense="none", max_gain="20%").outcome == "fail"
    assert privguard.gate(report, defense="dp-sgd:epsilon=1", max_gain="30%", max_epsilon=1).passed
    assert privguard.gate(report, defense="dp-sgd:epsilon=1", max_gain=["30%", "bm-gan=5%"]).outcome == "undecided"
    with pytest.raises(privguard.InputError, match="--max-gain"):
        privguard.gate(report, defense="none", max_tpr="5%")
    point = report.point("dp-sgd:epsilon=1")
    high, low = Estimate(value=0.9, low=0.8, high=1.0), Estimate(value=0.1, low=0.0, high=0.2)
    columns = [
        ColumnRecovery(column=name, metric="mse", attack=low, baseline=low, gain=gain)
        for name, gain in (("a", low), ("b", high))
    ]
    attacks = point.attacks | {
        "reconstruction": point.attacks["reconstruction"].model_copy(update={"columns": columns})
    }
    leaky = report.model_copy(update={"points": [point.model_copy(update={"attacks": attacks})]})
    assert "FAIL       gain of reconstruction on b" in str(privguard.gate(leaky, max_gain="30%"))
