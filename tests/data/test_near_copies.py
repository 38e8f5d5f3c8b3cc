import numpy as np
import pandas as pd

from privguard.data import load_dataset
from privguard.data.identity import exact_twins, twins


def test_rewrites_of_a_text_are_twins_and_a_template_alone_links_none():
    rng = np.random.default_rng(0)
    stories = [[f"w{word}" for word in rng.integers(5000, size=30)] for _ in range(200)]
    stories += [[*story[:14], "changed", *story[15:], "again"] for story in stories[:20]]
    template = "Dear customer, thank you for writing to us about the following matter, which we regret very much: " * 3
    labels = np.arange(220) % 2
    labels[200] = 1 - labels[0]
    table = pd.DataFrame({"note": [template + " ".join(story) for story in stories], "y": labels})

    of_language = twins(load_dataset(table, task="language-model", text="note"))
    assert of_language.tolist() == [*range(200), *range(20)]
    classified = load_dataset(table, label="y", text="note")
    assert twins(classified).tolist() == [*range(201), *range(1, 20)]
    assert exact_twins(classified).tolist() == list(range(220))
