from itertools import combinations

import numpy as np

from privguard.rendering.plots.style import styled
from privguard.rendering.plots.tradeoff import tradeoff_figure
from privguard.rendering.prose import answer
from privguard.stats.estimate import Estimate


def test_twenty_crowded_labels_do_not_overlap(digits_report):
    rng, template, points = np.random.default_rng(0), digits_report.points[0], []
    for index in range(20):
        accuracy = 0.95 - rng.random() * (0.2 if index < 3 else 0.01)
        tpr = {"0.01": Estimate(value=(leak := 0.8 + 0.1 * rng.random()), low=leak - 0.1, high=leak + 0.1)}
        leakage = template.typical.model_copy(update={"tpr": tpr})
        update = {
            "accuracy": Estimate(value=accuracy, low=accuracy - 0.01, high=accuracy + 0.01),
            "typical": leakage,
            "canaries": leakage,
        }
        points.append(
            template.model_copy(
                update=update | {"defense": f"{['dropout', 'weight-decay'][index % 2]}:rate=0.{index + 10}"}
            )
        )
    with styled():
        for axes in tradeoff_figure([("", digits_report.model_copy(update={"points": points}))]).axes:
            boxes = [text.get_window_extent() for text in axes.texts]
            assert len(boxes) == 20
            assert not any(a.overlaps(b) for a, b in combinations(boxes, 2))


def test_a_point_that_a_search_dropped_is_not_shown_as_fully_attacked(stored):
    report = stored("compare")
    points = [report.points[0].model_copy(update={"dropped": True}), *report.points[1:]]
    searched = report.model_copy(update={"points": points})
    assert tradeoff_figure([("", searched)]).get_suptitle().endswith("may leak more: none")
    assert [answer(one)[0].startswith("With no defense") for one in (report, searched)] == [True, False]
