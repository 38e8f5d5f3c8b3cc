from xml.etree import ElementTree

import pytest

from privguard.rendering.folder import render_files
from privguard.rendering.plots.style import panels, set_title, styled

ODD = r"cost_$_vs_\rev_$"


@pytest.mark.parametrize("kind", ["compare", "audit", "updates"])
def test_dollar_signs_stay_text_in_every_plot(kind, stored):
    report = stored(kind)
    names = {"model": ODD, "data": report.data.model_copy(update={"name": f"{ODD} {ODD}"})}
    points = [*report.points[:-1], report.points[-1].model_copy(update={"defense": f"{ODD}:scale={ODD}"})]
    files = render_files(report.model_copy(update=names | {"points": points, "recommended": None}))
    parser = ElementTree.XMLParser(target=ElementTree.TreeBuilder(insert_comments=True))
    texts = [part.text for part in ElementTree.fromstring(files["tradeoff.svg"], parser).iter(ElementTree.Comment)]
    assert any(ODD in text for text in texts)


def test_a_long_title_stays_within_its_figure():
    with styled():
        figure, _ = panels(1, 1, (7, 4))
        set_title(figure, "RandomForestClassifier on Readmissions_2024.csv: what each defense costs and buys " * 3)
        figure.draw_without_rendering()
        title = figure.texts[0].get_window_extent()
    assert 0 < title.x0 < title.x1 < figure.bbox.x1
