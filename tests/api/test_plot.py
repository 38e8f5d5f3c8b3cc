import shutil


def test_plot_redraws_from_report_json_alone(digits_folder, run, tmp_path):
    for name in "ab":
        (tmp_path / name).mkdir()
        shutil.copy(digits_folder / "report.json", tmp_path / name)
    assert run("plot", "a")[0] == 0
    assert all((tmp_path / "a" / file.name).read_bytes() == file.read_bytes() for file in digits_folder.glob("[!.]*"))
    assert run("plot", "a", "b/report.json", "--out", "both")[0] == 0
    assert (tmp_path / "both/tradeoff.png").read_bytes() != (digits_folder / "tradeoff.png").read_bytes()
    assert run("plot", "a", "b", "--out", "a")[0] == 2
