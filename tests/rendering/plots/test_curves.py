import pytest

from privguard.rendering.plots.curves import epsilon_figure
from privguard.report.schema import FROM_FILE
from tests.builders import compare_report


@pytest.mark.parametrize(("key", "label"), [("0.1", "10%"), ("0.01", "1%")])
def test_the_ceiling_is_drawn_at_the_fpr_of_the_marks(key, label, stored):
    report = stored("compare") if key == "0.1" else compare_report()  # the stored one has too few canaries for 1%
    point = report.point("dp-sgd:epsilon=8")
    axes = epsilon_figure(report).axes[1]
    assert axes.get_ylabel() == f"Members found at {label} FPR"
    assert list(axes.lines[0].get_ydata()) == [point.guarantee.ceiling[key]]
    drawn = [bars.lines[0].get_ydata()[0] for bars in axes.containers]
    worst = [point.view(from_file) or point.view(population) for population, from_file in FROM_FILE.items()]
    assert drawn == [max(leakage.tpr[key].value, float(key) / 4) for leakage in worst if leakage]
