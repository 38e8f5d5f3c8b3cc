"""Finished models' answers on disk, by content. They derive from private data, so only their owner reads them."""

import os
import re
import secrets
import time
import zipfile
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from privguard.errors import InputError
from privguard.files import make_private
from privguard.settings.run import CACHE_GIGABYTES

_ABANDONED = 3600  # seconds after which no run is still writing a file
_OURS = re.compile(r"[0-9a-f]{64}\.[a-z0-9-]+\.(npz|\w+\.tmp)")


@dataclass(frozen=True)
class Cache:
    """An entry appears whole or not at all, so runs can be killed at any time and can share a cache."""

    folder: Path
    gigabytes: float = CACHE_GIGABYTES

    @classmethod
    def at(cls, folder: Path | None, gigabytes: float = CACHE_GIGABYTES) -> "Cache":
        """Entries go in a subfolder, whose permissions are privguard's to set."""
        home = Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache") / "privguard"
        return cls(Path(folder or os.environ.get("PRIVGUARD_CACHE_DIR") or home).expanduser() / "answers", gigabytes)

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
            os.utime(self.folder / f"{key}.{name}.npz")  # it has been used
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

    def prune(self) -> None:
        """Drop the entries that were used longest ago, until the rest are within the size."""
        found = []
        for file in self.files():
            with suppress(FileNotFoundError):  # another run may be at work
                found.append((file.stat(), file))
        kept = 0
        for status, file in sorted(found, key=lambda pair: -pair[0].st_mtime_ns):
            kept += status.st_size
            if kept > self.gigabytes * 1e9 and (file.suffix == ".npz" or time.time() - status.st_mtime > _ABANDONED):
                file.unlink(missing_ok=True)

    def clear(self) -> None:
        for file in self.files():
            file.unlink(missing_ok=True)
