from itertools import combinations

import pytest

from privguard.rendering.plots.curves import epsilon_figure
from privguard.rendering.plots.style import fix_layout, styled
from privguard.report.schema import FROM_FILE
from tests.builders import compare_report, guarantee, point


@pytest.mark.parametrize(("key", "label"), [("0.1", "10%"), ("0.01", "1%")])
def test_the_ceiling_is_drawn_at_the_fpr_of_the_marks(key, label, stored):
    report = stored("compare") if key == "0.1" else compare_report()  # the stored one has too few canaries for 1%
    private = report.point("dp-sgd:epsilon=8")
    axes = epsilon_figure(report).axes[1]
    assert axes.get_ylabel() == f"Members found at {label} FPR"
    assert list(axes.lines[0].get_ydata()) == [private.guarantee.ceiling[key]]
    drawn = [bars.lines[0].get_ydata()[0] for bars in axes.containers]
    worst = [private.view(from_file) or private.view(population) for population, from_file in FROM_FILE.items()]
    assert drawn == [max(leakage.tpr[key].value, float(key) / 4) for leakage in worst if leakage]


def test_ticks_at_nearly_the_same_epsilon_do_not_overlap():
    spent = {"dp-sgd:epsilon=1": 1.0, "dp-trees:epsilon=8": 7.9, "dp-sgd:epsilon=8": 8.0}
    private = [point(defense, guarantee=guarantee(0.23, epsilon)) for defense, epsilon in spent.items()]
    with styled():
        figure = epsilon_figure(compare_report(point(), *private))
        fix_layout(figure)
        first, *others = [label.get_window_extent() for label in figure.axes[0].get_xticklabels()]
    assert others and not any(a.overlaps(b) for a, b in combinations([first, *others], 2))
