import os

import numpy as np

from privguard.training.run.cache import Cache


def test_past_its_size_it_drops_what_was_used_longest_ago(tmp_path):
    store = Cache.at(tmp_path, gigabytes=25_000 / 1e9)
    store.prepare()
    keys = [str(digit) * 64 for digit in range(4)]
    for age, key in enumerate(keys):
        store.put(key, "plain", {"scores": np.zeros(10_000, np.uint8)})
        os.utime(store.folder / f"{key}.plain.npz", (age, age))
    (store.folder / "notes.txt").write_text("someone else's")
    store.get(keys[0], "plain")
    store.prune()
    assert [store.has(key, "plain") for key in keys] == [True, False, False, True]
    assert (store.folder / "notes.txt").exists()
