import json
from xml.etree import ElementTree

import pytest

from privguard.errors import InputError
from privguard.verdict.findings import Figure, Finding, Limit, Verdict
from privguard.verdict.formats import as_json, as_junit, as_markdown, write_verdict


def test_users_text_stays_text_in_xml_and_markdown():
    from markdown_it import MarkdownIt

    nasty = "<b>a|b</b> *c* [d](e) `f` ]]> \x07"
    verdict = Verdict(nasty, (Finding(Limit("min_utility", "utility", metric=nasty), "fail", nasty),))
    assert ElementTree.fromstring(as_junit(verdict)).find("*/testcase").get("name") == nasty.replace("\x07", r"\x07")
    page = MarkdownIt().enable("table").render(as_markdown(verdict))
    assert page.count("&lt;b&gt;a|b&lt;/b&gt; *c* [d](e) `f`") == 3


def test_a_finding_in_json_has_its_words_and_its_figure():
    finding = Finding(Limit("max_epsilon", "epsilon"), "fail", "too high", ("lower-epsilon",), Figure(9, 9, 9, 8))
    assert json.loads(as_json(Verdict("forest", (finding,))))["findings"] == [
        {
            "name": "epsilon",
            "outcome": "fail",
            "detail": "too high. Lower its epsilon.",
            "figure": {"value": 9, "low": 9, "high": 9, "limit": 8},
        }
    ]


def test_junit_failures_and_errors_have_text():
    verdict = Verdict("forest", (Finding("model", "fail", "too high"), Finding("attacks", "undecided", "too few")))
    suite = ElementTree.fromstring(as_junit(verdict)).find("testsuite")
    assert suite.find("*/failure").text == "forest: too high"
    assert suite.find("*/error").text == "forest: too few"
    assert [suite.get(count) for count in ("tests", "failures", "errors", "skipped")] == ["4", "1", "1", "1"]


@pytest.mark.parametrize("order", [("json", "junit"), ("junit", "json")])
def test_one_file_is_written_though_another_cannot_be(order, tmp_path):
    files = {"json": tmp_path / "v.json", "junit": tmp_path}
    with pytest.raises(InputError, match="Cannot write"):
        write_verdict(Verdict("forest", ()), {name: files[name] for name in order})
    assert json.loads(files["json"].read_text())["subject"] == "forest"
