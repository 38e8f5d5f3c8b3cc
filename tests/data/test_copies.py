import numpy as np
import pandas as pd
import pytest

from privguard.data import load_dataset
from privguard.data.copies import Twins


def survey(seed, columns, rows=3000):
    """Independent people. Their few-valued answers, and their labels, follow a hidden type."""
    rng = np.random.default_rng(seed)
    types = rng.integers(4, size=rows)
    answers = {}
    for column in range(columns):
        chances = rng.dirichlet(np.full(rng.integers(2, 8), 0.6), 4).cumsum(axis=1)
        answers[f"q{column}"] = (rng.random((rows, 1)) > chances[types]).sum(axis=1)
    return pd.DataFrame(answers).assign(y=(rng.random(rows) < 0.1 + types / 10).astype(int))


def copied(table):
    return Twins(load_dataset(table, label="y")).copied_class()


@pytest.mark.parametrize("columns", [3, 5, 8, 12, 20])
@pytest.mark.parametrize("seed", range(3))
def test_chance_is_not_taken_for_copying(seed, columns):
    table = survey(seed, columns)
    assert copied(table) is None
    assert copied(table.assign(again=table["q0"] * 2, total=table["q1"] + table["q2"])) is None
    assert copied(pd.get_dummies(table, columns=list(table)[:-1])) is None


def test_blank_records_are_not_copies():
    table = pd.DataFrame(np.random.default_rng(0).normal(size=(900, 8))).assign(y=np.arange(900) % 2)
    table.iloc[:300, :8] = 0
    assert copied(table) is None


@pytest.mark.parametrize("times", [2, 15])
@pytest.mark.parametrize("columns", [5, 20])
def test_repeating_a_class_is_found_even_among_chance_repeats(columns, times):
    table = survey(0, columns)
    assert copied(pd.concat([table, *[table[table["y"] == 1]] * (times - 1)])) == 1


@pytest.mark.parametrize("shape", [(2,), (300,), (1, 12, 12)])
@pytest.mark.parametrize("extra", [20, 2000])
def test_random_oversampling_of_a_rare_class_is_found(shape, extra):
    rng = np.random.default_rng(0)
    rows = np.r_[:2000, rng.integers(60, size=extra)]
    assert Twins(load_dataset(rng.random((2000, *shape))[rows], rows < 60)).copied_class() == 1
