"""A verdict as text, JSON, JUnit XML, Markdown and a page, and the files that hold it."""

import json
import re
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from dataclasses import asdict
from pathlib import Path
from xml.etree import ElementTree

from privguard.errors import InputError, blame
from privguard.files import replace_file
from privguard.report.text import printable
from privguard.settings.about import TITLES
from privguard.verdict.findings import Verdict
from privguard.verdict.record.page import as_html, opening
from privguard.verdict.record.wording import basis_in_words

_JUNIT_CLASS = "privguard.gate"
# How a file that the gate wrote is known. Markdown is only ever appended to.
_SIGNATURES = {"json": b'"exit_code":', "junit": f'classname="{_JUNIT_CLASS}"'.encode(), "html": b'id="verdict"'}
RECORD_FILES = {"html": "verdict.html", "json": "verdict.json"}


def as_text(verdict: Verdict) -> str:
    return printable(str(verdict))


def as_json(verdict: Verdict) -> str:
    content = {"outcome": verdict.outcome, "exit_code": verdict.exit_code, "basis": verdict.basis, **asdict(verdict)}
    content["proved"] = [finding.name for finding in verdict.findings if finding.is_proved]
    content["findings"] = [
        {"name": one.name, "outcome": one.outcome, "detail": one.detail, "figure": one.figure and asdict(one.figure)}
        for one in verdict.findings
    ]
    return json.dumps(content, indent=1)


def _notes(verdict: Verdict) -> list[str]:
    """What the page says besides the findings, the coverage and the file."""
    caveats = verdict.record.caveats if verdict.record else ()
    command = verdict.command and f"To search for a model like it that passes, run: {verdict.command}"
    return list(filter(None, [*verdict.alerts, basis_in_words(verdict), *verdict.remarks, *caveats, command]))


def _properties(verdict: Verdict) -> dict[str, str]:
    record = verdict.record
    if record is None:
        return {}
    properties = {title: record.about[key] for key, title in TITLES.items() if key in record.about}
    properties |= {"Seed": str(record.seed), "Earlier attempts": str(len(record.earlier_attempts))}
    if record.policy_file:
        properties["Policy"] = f"{record.policy_file}, with SHA-256 {record.policy_sha256}"
    return properties


def as_junit(verdict: Verdict) -> str:
    """An undecided finding is an error, not a skip, so that no dashboard shows it green."""
    root = ElementTree.Element("testsuites")
    suite = ElementTree.SubElement(root, "testsuite", name="privguard")
    properties = ElementTree.SubElement(suite, "properties")
    for name, value in _properties(verdict).items():
        ElementTree.SubElement(properties, "property", name=name, value=printable(value))

    def add_case(name: str, detail: str, outcome: str, tag: str | None) -> None:
        case = ElementTree.SubElement(suite, "testcase", classname=_JUNIT_CLASS, name=printable(name))
        text = printable(f"{verdict.subject}: {detail}")
        if tag:  # some dashboards show the message, and others only the text
            ElementTree.SubElement(case, tag, type=outcome, message=printable(detail)).text = text
        ElementTree.SubElement(case, "system-out").text = text

    tags = {"pass": None, "fail": "failure", "undecided": "error"}
    for finding in verdict.findings:
        add_case(finding.name, finding.detail, finding.outcome, tags[finding.outcome])
    add_case("coverage", f"this covers {verdict.covers}", "pass", None)
    add_case("audited file", verdict.file.detail, "unchecked", None if verdict.file.checked else "skipped")
    ElementTree.SubElement(suite, "system-out").text = printable("\n".join(_notes(verdict)))
    suite.set("tests", str(len(suite.findall("testcase"))))
    for count, tag in {"failures": "failure", "errors": "error", "skipped": "skipped"}.items():
        suite.set(count, str(len(suite.findall(f"testcase/{tag}"))))
    ElementTree.indent(root)
    return ElementTree.tostring(root, encoding="unicode", xml_declaration=True)


def _plain(text: str) -> str:
    """Character references keep Markdown, HTML, mentions and bare links from coming alive."""
    marks = r"[\\`*_\[\]<>|&#!~$@\n]|:(?=\S)|(?<=www)\."
    return re.sub(marks, lambda found: f"&#{ord(found[0])};", printable(text))


def as_markdown(verdict: Verdict) -> str:
    lines = [
        f"### privguard: {verdict.outcome.upper()} for {_plain(verdict.subject)}",
        "",
        *([_plain(" ".join(opening(verdict))), ""] if verdict.record else []),
        "| Outcome | Limit or condition | Detail |",
        "|---|---|---|",
    ]
    for finding in verdict.findings:
        lines.append(f"| {finding.outcome} | {_plain(finding.name)} | {_plain(finding.detail)} |")
    for paragraph in (*_notes(verdict), f"This covers {verdict.covers}", verdict.file.detail):
        lines += ["", _plain(paragraph)]
    lines += ["", *(f"- {title}: {_plain(value)}" for title, value in _properties(verdict).items())]
    return "\n".join(lines)


FORMATS: dict[str, Callable[[Verdict], str]] = {
    "text": as_text,
    "json": as_json,
    "junit": as_junit,
    "markdown": as_markdown,
    "html": as_html,
}


def write_verdict(verdict: Verdict, files: Mapping[str, Path]) -> None:
    """`files` are by format. Each is written even if another cannot be."""
    with ExitStack() as writes:
        for name, file in files.items():
            writes.callback(_write, verdict, name, file)


def withdraw_verdicts(*places: Mapping[str, Path]) -> None:
    """Replace an earlier run's verdicts, so that they cannot speak for a run that dies. Other files are kept."""
    with ExitStack() as withdrawals:
        for files in places:
            for name, file in files.items():
                withdrawals.callback(_withdraw, name, file)


def _withdraw(name: str, file: Path) -> None:
    if not holds_verdict(file, name):
        return
    try:
        if not file.is_symlink():
            file.unlink()  # which works on a full disk too
    except OSError as error:
        raise InputError(
            f"{file} holds an earlier verdict, and cannot be replaced: {error.strerror}. Make its folder writable, "
            "or write elsewhere with --out."
        ) from None
    _write(Verdict.not_reached("the model", "the last run of the gate did not finish."), name, file)


def record_files(folder: Path) -> dict[str, Path]:
    """Where the record goes in a folder, by format. A file of someone else's is never replaced."""
    files = {name: folder / file for name, file in RECORD_FILES.items()}
    return {name: file for name, file in files.items() if _is_vacant(file) or holds_verdict(file, name)}


def check_record_folder(folder: Path) -> None:
    if record_files(folder).keys() != RECORD_FILES.keys():
        raise InputError(
            f"{folder} holds a verdict.html or verdict.json that is not privguard's. Move it or choose another --out."
        )


def remove_record(folder: Path) -> None:
    """It was for a report that is about to be replaced."""
    for file in record_files(folder).values():
        with blame(f"Cannot remove the earlier verdict {file}"):
            file.unlink(missing_ok=True)


def _is_vacant(file: Path) -> bool:
    return not file.exists() or (file.is_file() and file.stat().st_size == 0)


def holds_verdict(file: Path, name: str) -> bool:
    with blame(f"Cannot read {file}"):
        return name in _SIGNATURES and file.is_file() and _SIGNATURES[name] in file.read_bytes()


def _write(verdict: Verdict, name: str, file: Path) -> None:
    """Markdown is appended, and a link, a pipe or a device is written through. Any other file is replaced whole."""
    content = f"{FORMATS[name](verdict)}\n".encode()
    with blame(f"Cannot write {file}"):
        file.parent.mkdir(parents=True, exist_ok=True)
        if name == "markdown" or file.is_symlink() or (file.exists() and not file.is_file()):
            with file.open("ab" if name == "markdown" else "wb") as out:
                out.write(content)
        else:
            replace_file(file, content)
