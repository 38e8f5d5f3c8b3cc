from itertools import combinations

import numpy as np

from privguard.rendering.plots.style import styled
from privguard.rendering.plots.tradeoff import tradeoff_figure
from privguard.rendering.prose import answer
from tests.builders import cell, compare_report, point


def test_twenty_crowded_labels_do_not_overlap():
    rng, points = np.random.default_rng(0), []
    unmeasured = dict.fromkeys(["exposed", "file", "file_exposed", "file_canaries"])
    for index in range(20):
        defense = f"{['dropout', 'weight-decay'][index % 2]}:rate=0.{index + 10}"
        accuracy = 0.95 - rng.random() * (0.2 if index < 3 else 0.01)
        leakage = cell(0.8 + 0.1 * rng.random(), reach=0.1)
        points.append(point(defense, accuracy=accuracy, typical=leakage, canaries=leakage, **unmeasured))
    with styled():
        panels = tradeoff_figure([("", compare_report(*points))]).axes
        assert len(panels) == 2
        for axes in panels:
            boxes = [text.get_window_extent() for text in axes.texts]
            assert len(boxes) == 20
            assert not any(a.overlaps(b) for a, b in combinations(boxes, 2))


def test_a_point_that_a_search_dropped_is_not_shown_as_fully_attacked(stored):
    report = stored("compare")
    points = [report.points[0].model_copy(update={"dropped": True}), *report.points[1:]]
    searched = report.model_copy(update={"points": points})
    assert tradeoff_figure([("", searched)]).get_suptitle().endswith("may leak more: none")
    assert [answer(one)[0].startswith("With no defense") for one in (report, searched)] == [True, False]


def test_long_settings_stay_inside_their_panel():
    setting = "hyperparameter:max_depth=1:min_child_samples={}:reg_lambda=10:learning_rate=0.67:n_estimators=500"
    points = [point(setting.format(size), accuracy=0.8 + size / 1000) for size in (10, 50, 100)]
    with styled():
        for axes in tradeoff_figure([("", compare_report(*points))]).axes:
            assert max(text.get_window_extent().width for text in axes.texts) < axes.get_window_extent().width
