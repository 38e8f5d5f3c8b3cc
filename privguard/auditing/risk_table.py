"""The audited model's members, the most exposed first. It belongs under private/ alone."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from privguard.game.game import Game
from privguard.report.text import as_csv


def risk_table(
    game: Game,
    scores: np.ndarray,
    most_exposed: np.ndarray,
    fpr: float,
    columns: Sequence[pd.Series],
    real: np.ndarray | None = None,
) -> bytes:
    """As CSV. A row's `fpr` is the share of non-members that score at least as high.

    If the game's target is a stand-in, `real` has the scores on the model itself, which trained on every record.
    """
    member = game.member[0]
    rivals = np.sort(scores[np.flatnonzero(game.typical & ~member)])
    rows = np.flatnonzero(member) if real is None else np.arange(len(real))
    scores = scores if real is None else real
    rows = rows[np.argsort(-scores[rows], kind="stable")]
    share = (len(rivals) - np.searchsorted(rivals, scores[rows]) + 1) / (len(rivals) + 1)
    strata = game.task.strata(game.dataset.labels)
    table = {
        "record": rows + 1,
        "label": np.array(strata.names)[strata.codes[rows]],
        "score": scores[rows].round(6),
        "fpr": share.round(6),
        "exposed": share <= fpr,
        "most_exposed": most_exposed[rows],
    }
    table |= {f"column {column.name}": column.to_numpy()[rows] for column in columns}
    return as_csv(list(table), zip(*(column.tolist() for column in table.values()), strict=True))
