import pytest

from privguard.rendering.plots.leakage import leakage_figure
from tests.builders import audit_report, cell, check, guarantee, point


def marks(axes):
    return sorted(line.get_xdata()[0] for line in axes.lines if len(line.get_xdata()) == 1)


def test_each_cell_is_drawn_with_its_interval_against_guessing_its_limit_and_the_ceiling():
    cells = {"typical": cell(0.02), "exposed": cell(0.04), "file": cell(0.15), "file_exposed": cell(0.18)}
    limits = {"max_tpr": 0.1, "max_exposed_tpr": 0.2}
    figure = leakage_figure(audit_report(point(**cells, guarantee=guarantee(0.23)), config=limits))
    for axes, tprs in zip(figure.axes, [(0.02, 0.04), (0.15, 0.18)], strict=True):
        assert [bar.get_width() for bar in axes.patches if bar.get_width() < 1] == pytest.approx(tprs)
        intervals = [list(line.get_xdata()) for line in axes.lines if len(line.get_xdata()) == 2]
        assert intervals == [pytest.approx([tpr - 0.005, tpr + 0.005]) for tpr in tprs]
        assert marks(axes) == [0.01, 0.01, 0.1, 0.2, 0.23, 0.23]


def test_no_ceiling_is_drawn_on_faulty_evidence():
    report = audit_report(point(guarantee=guarantee(0.23)), checks=[check(passed=False)])
    assert marks(leakage_figure(report).axes[0]) == [0.01, 0.01]
