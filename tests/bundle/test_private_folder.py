import json
import shutil
from contextlib import suppress
from itertools import count
from pathlib import Path

import numpy as np
import pytest

from privguard.bundle.private_folder import read_split
from privguard.data import load_dataset
from privguard.errors import InputError
from privguard.releasing.train import write_bundle

ROLES = np.array(["member", "non-member"] * 30)


def stop_at(last, patch):
    """From that change to a file on, nothing more reaches the disk, as after a kill."""
    steps = count()

    def mortal(operation):
        def run(*arguments, **options):
            if next(steps) >= last:
                raise KeyboardInterrupt
            return operation(*arguments, **options)

        return run

    for name in ("replace", "unlink", "write_bytes", "write_text"):
        patch.setattr(Path, name, mortal(getattr(Path, name)))


def stored_ages(folder):
    return sorted(read_split(folder / "bundle", "classification")[0].features["age"])


@pytest.mark.parametrize("has_hashes", [True, False])
@pytest.mark.parametrize("new_manifest", [b"new", b"old"])
def test_wherever_a_write_stops_the_records_are_the_bundles_own_or_are_refused(
    has_hashes, new_manifest, people, tmp_path, monkeypatch
):
    old, new = (load_dataset(people(60, seed), label="income") for seed in (0, 1))
    write_bundle({"bundle/weights": b"old", "bundle/bundle.json": b"old"}, old, ROLES, tmp_path / "first")
    if not has_hashes:
        index = tmp_path / "first/private/split.json"
        index.write_text(
            json.dumps({key: value for key, value in json.loads(index.read_text()).items() if key != "files"})
        )
    ages = {b"old": sorted(old.features["age"]), b"new": sorted(new.features["age"])}
    seen = set()
    for last in range(30):
        folder = shutil.copytree(tmp_path / "first", tmp_path / str(last))
        with monkeypatch.context() as patch, suppress(KeyboardInterrupt):
            stop_at(last, patch)
            write_bundle({"bundle/weights": new_manifest, "bundle/bundle.json": new_manifest}, new, ROLES, folder)
        try:
            stored = stored_ages(folder)
        except InputError:
            seen.add("refused")
            continue
        [whose] = [name for name in ages if ages[name] == stored]
        assert new_manifest == b"old" or whose == (folder / "bundle/bundle.json").read_bytes()
        seen.add(whose)
    assert seen == {b"old", "refused", b"new"}
