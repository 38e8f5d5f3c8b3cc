"""Finished models' answers on disk, by content. They derive from private data, so only their owner reads them."""

import os
import re
import secrets
import zipfile
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from privguard.errors import InputError
from privguard.files import make_private

_OURS = re.compile(r"[0-9a-f]{64}\.[a-z0-9-]+\.(npz|\w+\.tmp)")


@dataclass(frozen=True)
class Cache:
    """An entry appears whole or not at all, so runs can be killed at any time and can share a cache."""

    folder: Path

    @classmethod
    def at(cls, folder: Path | None) -> "Cache":
        """Entries go in a subfolder, whose permissions are privguard's to set."""
        home = Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache") / "privguard"
        return cls(Path(folder or os.environ.get("PRIVGUARD_CACHE_DIR") or home).expanduser() / "answers")

    def prepare(self) -> None:
        try:
            make_private(self.folder)
        except OSError as error:
            raise self._unwritable(error) from None

    def _unwritable(self, error: OSError) -> InputError:
        return InputError(
            f"Cannot write to the cache at {self.folder}: {error.strerror}. Free some space (privguard cache "
            "--clear), or use --cache-dir or --no-cache. Finished models are kept, and the same command resumes."
        )

    def has(self, key: str, name: str) -> bool:
        return (self.folder / f"{key}.{name}.npz").exists()

    def names(self, key: str) -> list[str]:
        return sorted(file.name.split(".")[1] for file in self.folder.glob(f"{key}.*.npz"))

    def get(self, key: str, name: str) -> dict[str, np.ndarray] | None:
        """None if the entry is missing or damaged."""
        try:
            with zipfile.ZipFile(self.folder / f"{key}.{name}.npz") as entry:
                if entry.comment != f"{key}.{name} {len(entry.namelist())}".encode() or entry.testzip():
                    return None
                return {part.removesuffix(".npy"): np.load(entry.open(part)) for part in entry.namelist()}
        except Exception:  # damage can surface as nearly any error, and the remedy is always to recompute
            return None

    def put(self, key: str, name: str, arrays: Mapping[str, np.ndarray]) -> None:
        temporary = self.folder / f"{key}.{name}.{secrets.token_hex(8)}.tmp"
        try:
            temporary.touch(0o600)
            with zipfile.ZipFile(temporary, "w") as entry:
                entry.comment = f"{key}.{name} {len(arrays)}".encode()
                for part, array in arrays.items():
                    with entry.open(f"{part}.npy", "w", force_zip64=True) as member:
                        np.save(member, array, allow_pickle=False)
            temporary.replace(self.folder / f"{key}.{name}.npz")
        except OSError as error:
            raise self._unwritable(error) from None
        finally:
            temporary.unlink(missing_ok=True)

    def files(self) -> list[Path]:
        return [file for file in self.folder.glob("*") if _OURS.fullmatch(file.name)]

    def clear(self) -> None:
        for file in self.files():
            file.unlink(missing_ok=True)
