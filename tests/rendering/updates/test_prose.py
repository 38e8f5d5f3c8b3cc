from privguard.rendering.page import render_page
from privguard.rendering.updates.prose import answer, summarise


def test_the_page_tells_the_answer_from_the_figures_alone(stored):
    report = stored("updates")
    assert summarise(report.points) == report.summary
    page = render_page(report.model_copy(update={"summary": ""}), {}).replace("&#39;", "'")
    opening, tradeoff = answer(report.points)
    assert f"<p>{opening}</p><p>{tradeoff}</p>" in page
