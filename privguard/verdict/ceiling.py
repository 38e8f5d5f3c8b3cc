"""What a guarantee proves of the TPR in one cell of the grid."""

import math

from privguard.report.schema import PERSONS, POPULATION, Point, fpr_key


def ceiling(point: Point, view: str, fpr: float) -> float:
    """The most that any attack can find there. It is infinite where no guarantee speaks for the cell.

    A guarantee is for one record, so members with a twin may all be found on top of what it allows. One that a
    measurement contradicts proves nothing.
    """
    claim = point.guarantee
    if claim is None or (POPULATION[view] == PERSONS and claim.unit == "record"):
        return math.inf
    key = fpr_key(fpr)
    cells = [cell for cell in (point.view(view), point.view(POPULATION[view]), point.typical) if cell]
    most = claim.ceiling.get(key, math.inf) + max(cell.with_twins for cell in cells)
    measured = [figures.tpr.get(key) for cell in cells for figures in (cell, cell.references) if figures]
    return math.inf if any(tpr and tpr.low > most for tpr in measured) else most
