import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch

from privguard.training.run import cores


def test_items_are_worked_on_side_by_side_with_one_thread_each_and_come_back_in_order(monkeypatch):
    monkeypatch.setattr(cores, "cpu_count", lambda: 2)
    both = threading.Barrier(2, timeout=30)

    def meet(item):
        both.wait()
        return item, torch.get_num_threads()

    assert cores.in_threads(meet, range(4)) == [(0, 1), (1, 1), (2, 1), (3, 1)]


def test_work_that_is_confined_to_one_core_starts_no_thread():
    with cores.on_one_core():
        assert set(cores.in_threads(lambda _: threading.get_ident(), range(4))) == {threading.get_ident()}


def test_a_turn_is_held_until_its_work_ends_even_by_an_error(monkeypatch):
    monkeypatch.setattr(cores, "_turns", threading.Semaphore(1))

    def later():
        with cores.taking_turns():
            return "done"

    with ThreadPoolExecutor(1) as pool:
        with pytest.raises(ZeroDivisionError), cores.taking_turns():
            waiting = pool.submit(later)
            with pytest.raises(TimeoutError):
                waiting.result(timeout=0.2)
            _ = 1 / 0
        assert waiting.result(timeout=30) == "done"
