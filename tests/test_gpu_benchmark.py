from benchmarks import gpu


def test_the_results_are_written_though_parts_fail_or_hang(monkeypatch, tmp_path):
    hangs = "print('begun'); import time; time.sleep(600)"
    parts = {"a": (["-c", "1 / 0"], 60), "b": (["-c", hangs], 3), "c": (["-c", "print(6 * 7)"], 60)}
    monkeypatch.setattr(gpu, "PARTS", parts)
    assert gpu.main(tmp_path / "results.md") == 1
    written = (tmp_path / "results.md").read_text()
    assert all(part in written for part in ("a: failed", "ZeroDivisionError", "b: ran out of time", "c: passed", "42"))


def test_the_limits_add_up_to_under_eight_minutes():
    assert sum(seconds for _, seconds in gpu.PARTS.values()) < 8 * 60
