"""Finding a pretrained model's files, and the exact revision of them."""

import re
from dataclasses import dataclass
from pathlib import Path

from privguard.errors import InputError
from privguard.extras import require
from privguard.paths import shareable
from privguard.verdict.artifact import content_hash

CONFIG = "config.json"
_PATH_LIKE = re.compile(r"[.~/\\]|[A-Za-z]:[\\/]|.*/.*/")


@dataclass(frozen=True)
class Checkpoint:
    """`source` is a repository of the hub, or a folder. `revision` is its commit, or the hash of the folder."""

    library: str
    source: str
    revision: str
    folder: Path  # where its config.json is
    is_local: bool

    @property
    def name(self) -> str:
        return f"{self.library}:{shareable(self.source) if self.is_local else self.source}"

    @property
    def pinned(self) -> dict[str, str]:
        """The keywords that make a library load this revision."""
        return {} if self.is_local else {"revision": self.revision}

    @classmethod
    def find(cls, library: str, source: str, revision: str | None = None) -> "Checkpoint":
        """`source` may end in @REVISION. A `revision` that is given must be the one that is found."""
        folder = Path(source).expanduser()
        if folder.is_dir():
            found = cls._in_folder(library, folder)
        elif _PATH_LIKE.match(source) or not source or (revision or "").startswith("sha256-"):
            raise InputError(
                f"Cannot find the pretrained model's folder '{source}'. Name it as --model {library}:FOLDER, "
                "or model= in Python."
            )
        else:
            repository, _, wanted = source.partition("@")
            found = cls._on_hub(library, repository, revision or wanted or None)
        if revision and found.revision != revision:
            raise InputError(f"{found.name} is not the backbone that this model was trained on: its files differ.")
        return found

    @classmethod
    def _in_folder(cls, library: str, folder: Path) -> "Checkpoint":
        if not (folder / CONFIG).is_file():
            raise InputError(f"{folder} has no {CONFIG}. Name a folder that save_pretrained or the hub wrote.")
        return cls(library, str(folder), f"sha256-{content_hash(folder)}", folder, is_local=True)

    @classmethod
    def _on_hub(cls, library: str, repository: str, revision: str | None) -> "Checkpoint":
        hub = require("huggingface_hub", "A model from the hub")
        try:
            folder = Path(hub.hf_hub_download(repository, CONFIG, revision=revision)).parent
        except (OSError, ValueError, hub.errors.EntryNotFoundError) as error:
            raise InputError(_why_not(library, repository, error)) from None
        return cls(library, repository, folder.name, folder, is_local=False)


def _why_not(library: str, repository: str, error: BaseException) -> str:
    was_answered = hasattr(error, "response") or hasattr(error.__cause__, "response")
    if was_answered or isinstance(error, ValueError):
        return (
            f"The hub gives no model '{repository}', and there is no such folder. Check its name and revision. "
            "For a private or gated model, log in first: hf auth login."
        )
    return (
        f"{repository} is not on this machine, and the hub cannot be reached. Check the connection, or download it "
        f"elsewhere (hf download {repository} --local-dir FOLDER) and give --model {library}:FOLDER."
    )
