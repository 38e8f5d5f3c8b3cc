import pytest

from privguard.rendering.tables import main_table
from privguard.report.text import percent, percents
from privguard.stats.estimate import Estimate


@pytest.mark.parametrize("coarse", [(), ("canaries",), ("typical",), ("typical", "canaries")])
def test_the_ceiling_after_a_tpr_is_at_its_fpr(coarse, stored):
    report = stored("compare")
    point = report.point("dp-sgd:epsilon=8")
    tprs = {"0.1": Estimate(value=0.3, low=0.2, high=0.4), "0.01": Estimate(value=0.03, low=0.02, high=0.04)}
    views = {
        view: getattr(point, view).model_copy(update={"tpr": tprs | {"0.01": None} if view in coarse else tprs})
        for view in ("typical", "canaries")
    }
    table = main_table(report.model_copy(update={"points": [point.model_copy(update=views)]}))
    (row,) = table.rows
    for view in views:
        key = "0.1" if view in coarse else "0.01"
        at = " at 10%" if view in coarse else ""
        column = table.header.index(f"TPR{at}, {view}")
        ceiling = next(index for index in range(column, len(row)) if table.header[index].startswith("DP ceiling"))
        assert str(row[column]) == percents(tprs[key])
        assert (table.header[ceiling], row[ceiling].text) == (f"DP ceiling{at}", percent(point.guarantee.ceiling[key]))
