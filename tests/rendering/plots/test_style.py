from privguard.rendering.plots.style import panels, set_title, styled


def test_a_long_title_stays_within_its_figure():
    with styled():
        figure, _ = panels(1, 1, (7, 4))
        set_title(figure, "RandomForestClassifier on Readmissions_2024.csv: what each defense costs and buys " * 3)
        figure.draw_without_rendering()
        title = figure.texts[0].get_window_extent()
    assert 0 < title.x0 < title.x1 < figure.bbox.x1
