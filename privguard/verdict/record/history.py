"""The attempts that a folder has seen. Each is one line of a file that is only ever added to."""

import hashlib
import json
from collections.abc import Collection, Iterator
from dataclasses import asdict, dataclass
from pathlib import Path

from pydantic import TypeAdapter, ValidationError

from privguard.errors import InputError, blame
from privguard.report.reading import AnyReport
from privguard.verdict.findings import Attempt, Outcome, Record, Verdict
from privguard.verdict.record.limits import key_name, spelled

HISTORY = "verdict-history.jsonl"
ENDINGS: dict[Outcome, str] = {"pass": "passed", "fail": "failed", "undecided": "was undecided"}


def attempt_of(verdict: Verdict, record: Record, report: AnyReport) -> Attempt:
    """With no file, a model is known by its data, its name and its defense."""
    unsaved = _sha256(json.dumps([report.data.sha256 or report.data.name, verdict.subject]))
    return Attempt(
        date=record.date,
        outcome=verdict.outcome,
        seed=record.seed,
        policy=record.policy,
        model_sha256=report.artifact.sha256 if report.artifact else unsaved,
        evidence_sha256=_sha256(report.model_dump_json(exclude={"artifact", "command", "config"})),
    )


def _sha256(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()


@dataclass(frozen=True)
class History:
    attempts: tuple[Attempt, ...]
    damaged: int  # lines that cannot be read

    @classmethod
    def of_folders(cls, folders: Collection[Path]) -> "History":
        adapter = TypeAdapter(Attempt)
        attempts, damaged = [], 0
        for folder in {folder.resolve(): folder for folder in folders}.values():
            for line in _lines(folder / HISTORY):
                try:
                    attempts.append(adapter.validate_json(line))
                except ValidationError:
                    damaged += 1
        return cls(tuple(sorted(attempts, key=lambda attempt: attempt.date)), damaged)

    def before(self, attempt: Attempt) -> tuple[Attempt, ...]:
        """The other attempts on the same model, each once."""
        others: list[Attempt] = []
        for earlier in self.attempts:
            if earlier.model_sha256 == attempt.model_sha256 and earlier not in (attempt, *others):
                others.append(earlier)
        return tuple(others)


def _lines(file: Path) -> list[bytes]:
    """A file that was emptied has one line, which is damaged."""
    with blame(f"Cannot read the earlier attempts in {file}"):
        return file.read_bytes().removesuffix(b"\n").split(b"\n") if file.exists() else []


def add_attempt(folder: Path, attempt: Attempt) -> None:
    """Unless the folder has it already. A line that was cut short stays a line of its own."""
    file = folder / HISTORY
    if file.is_symlink():  # it may have come with a downloaded report, and lead to any file
        raise InputError(f"{file} is a link, so no attempt is added to it. Put a copy there, or choose another --out.")
    if attempt in History.of_folders([folder]).attempts:
        return
    with blame(f"Cannot write {file}"):
        folder.mkdir(parents=True, exist_ok=True)
        start = "\n" if file.exists() and not file.read_bytes().endswith(b"\n") else ""
        with file.open("ab") as out:
            out.write(f"{start}{json.dumps(asdict(attempt))}\n".encode())


def history_alerts(history: History, attempt: Attempt) -> Iterator[str]:
    if history.damaged:
        yield f"{HISTORY} is damaged, so earlier attempts may be missing. Lines that cannot be read: {history.damaged}."
    refused = [earlier for earlier in history.before(attempt) if earlier.outcome != "pass"]
    if attempt.outcome != "pass" or not refused:
        return
    worst = max(reversed(refused), key=lambda earlier: earlier.outcome == "fail")
    count = "an earlier attempt" if len(refused) == 1 else f"{len(refused)} earlier attempts"
    yield (
        f"This pass follows {count} on the same model that did not pass. "
        f"On {worst.date[:10]} it {ENDINGS[worst.outcome]}. {_changes(worst, attempt)}"
    )


def _changes(earlier: Attempt, attempt: Attempt) -> str:
    was, now = ({"seed": one.seed, **one.policy} for one in (earlier, attempt))
    changes = [
        f"{key_name(option)} was {spelled(option, was.get(option))} and is now {spelled(option, now.get(option))}"
        for option in was | now
        if was.get(option) != now.get(option)
    ]
    said = f"What changed: {'; '.join(changes)}." if changes else "The seed and the limits were the same."
    if earlier.evidence_sha256 != attempt.evidence_sha256:
        said += " It was measured again, and each new try is another chance to pass by luck."
    return said
