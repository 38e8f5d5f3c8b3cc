"""A verdict as JSON, JUnit XML and Markdown."""

import json
import re
from dataclasses import asdict
from xml.etree import ElementTree

from privguard.report.text import printable
from privguard.verdict.policy import Verdict


def as_json(verdict: Verdict) -> str:
    return json.dumps({"outcome": verdict.outcome, "exit_code": verdict.exit_code, **asdict(verdict)}, indent=1)


def as_junit(verdict: Verdict) -> str:
    """An undecided finding is an error, not a skip, so that no dashboard shows it green."""
    outcomes = [finding.outcome for finding in verdict.findings]
    counts = {"tests": len(outcomes), "failures": outcomes.count("fail"), "errors": outcomes.count("undecided")}
    root = ElementTree.Element("testsuites")
    suite = ElementTree.SubElement(
        root, "testsuite", {key: str(count) for key, count in counts.items()}, name="privguard"
    )
    for finding in verdict.findings:
        case = ElementTree.SubElement(suite, "testcase", classname="privguard.gate", name=printable(finding.name))
        if finding.outcome != "pass":
            tag = "failure" if finding.outcome == "fail" else "error"
            ElementTree.SubElement(case, tag, type=finding.outcome, message=printable(finding.detail))
        ElementTree.SubElement(case, "system-out").text = printable(f"{verdict.subject}: {finding.detail}")
    ElementTree.indent(root)
    return ElementTree.tostring(root, encoding="unicode", xml_declaration=True)


def _plain(text: str) -> str:
    """Character references keep Markdown, HTML, mentions and bare links from coming alive."""
    marks = r"[\\`*_\[\]<>|&#!~$@\n]|:(?=\S)|(?<=www)\."
    return re.sub(marks, lambda found: f"&#{ord(found[0])};", printable(text))


def as_markdown(verdict: Verdict) -> str:
    rows = [f"| {found.outcome} | {_plain(found.name)} | {_plain(found.detail)} |" for found in verdict.findings]
    heading = f"### privguard: {verdict.outcome.upper()} for {_plain(verdict.subject)}"
    return "\n".join(
        [
            heading,
            "",
            "| Outcome | Limit or condition | Detail |",
            "|---|---|---|",
            *rows,
            *(f"\n{_plain(remark)}" for remark in verdict.remarks),
        ]
    )


FORMATS = {"text": lambda verdict: printable(str(verdict)), "json": as_json, "junit": as_junit, "markdown": as_markdown}
