"""Running a frozen backbone over records, once for each. Its features are private data, and are cached as such."""

import hashlib
import threading
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from copy import deepcopy
from dataclasses import dataclass, field

import numpy as np
import torch
from torch import nn

from privguard.data.texts import PADDING, is_padded
from privguard.errors import blame
from privguard.progress import Progress
from privguard.report.versions import versions
from privguard.training.modules import module_outputs, sharing_weights
from privguard.training.precision import fast_inference
from privguard.training.run.cache import Cache
from privguard.training.run.cores import cores, one_thread

_SHARD = 1024  # records in one entry of the cache, so that a stopped run resumes
_MOST_THREADS = 16
_PART = 64  # records
_DIGEST = 16


@dataclass(frozen=True, eq=False)
class Extraction:
    """Where a backbone runs, and the features that are known. A run `remembers` them, and a served model does not."""

    device: torch.device = field(default_factory=lambda: torch.device("cpu"))
    cache: Cache | None = None
    progress: Progress = field(default_factory=lambda: Progress(shown=False))
    remembers: bool = False
    _known: dict[str, dict[bytes, np.ndarray]] = field(default_factory=dict)
    _placed: dict[str, nn.Module] = field(default_factory=dict)  # the latest network, on a GPU

    def features(self, network: nn.Module, identity: str, records: np.ndarray) -> np.ndarray:
        """[record, feature]. `identity` must differ for networks that differ."""
        key = hashlib.sha256(f"{identity} {versions()} {self.device.type}".encode()).hexdigest()
        known = self._known.setdefault(key, {}) if self.remembers else {}
        digests = list(map(_digest, records))
        lacking = {digest: row for row, digest in enumerate(digests) if digest not in known}
        if self.cache and lacking:
            known |= _stored(self.cache, key, lacking)
            lacking = {digest: row for digest, row in lacking.items() if digest not in known}
        if lacking:
            known |= self._computed(network, key, records, list(lacking.items()))
        return np.stack([known[digest] for digest in digests])

    def _computed(
        self, network: nn.Module, key: str, records: np.ndarray, wanted: Sequence[tuple[bytes, int]]
    ) -> dict[bytes, np.ndarray]:
        if self.device.type != "cpu":
            if key not in self._placed:
                self._placed.clear()
                self._placed[key] = deepcopy(network).to(self.device)
            network = self._placed[key]
        self.progress.expect(len(wanted))
        self.progress.stage(f"Running the backbone on {len(wanted):,} records")
        found: dict[bytes, np.ndarray] = {}
        if is_padded(records):  # texts of one length are run together
            lengths = (records != PADDING).sum(axis=1)
            wanted = sorted(wanted, key=lambda each: lengths[each[1]])
        for start in range(0, len(wanted), _SHARD):
            digests, rows = zip(*wanted[start : start + _SHARD], strict=True)
            with blame("The backbone failed on these records"):
                features = self._outputs(network, torch.from_numpy(records[list(rows)]))
            if self.cache:
                joined = b"".join(digests)
                entry = {"digests": np.frombuffer(joined, np.uint8).reshape(-1, _DIGEST), "features": features}
                self.cache.prepare()
                self.cache.put(key, f"features-{hashlib.sha256(joined).hexdigest()[:32]}", entry)
            found |= zip(digests, features, strict=True)
            self.progress.advance(len(rows))
        if self.cache:
            self.cache.prune()
        return found

    def _outputs(self, network: nn.Module, records: torch.Tensor) -> np.ndarray:
        """On a CPU each core takes whole parts, so that none waits for another within a layer."""

        if self.device.type != "cpu" or len(records) <= _PART:
            return _quick_outputs(network, records, self.device)
        own = threading.local()

        def start() -> None:
            own.network = sharing_weights(network)  # a module may keep hooks or state while it runs

        with one_thread(), ThreadPoolExecutor(min(cores(), _MOST_THREADS), initializer=start) as pool:
            parts = pool.map(lambda part: _quick_outputs(own.network, part, self.device), records.split(_PART))
            return np.concatenate(list(parts))


def _quick_outputs(network: nn.Module, records: torch.Tensor, device: torch.device) -> np.ndarray:
    with fast_inference(device):
        return module_outputs(network, records).cpu().numpy()


def _digest(record: np.ndarray) -> bytes:
    record = record[record != PADDING] if record.ndim == 1 else record
    return hashlib.blake2b(str(record.shape).encode() + record.tobytes(), digest_size=_DIGEST).digest()


def _stored(cache: Cache, key: str, wanted: dict[bytes, int]) -> dict[bytes, np.ndarray]:
    found: dict[bytes, np.ndarray] = {}
    for name in cache.names(key):
        if entry := cache.get(key, name):
            pairs = zip(map(bytes, entry["digests"]), entry["features"], strict=True)
            found |= {digest: features.copy() for digest, features in pairs if digest in wanted}
    return found
