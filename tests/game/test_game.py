import numpy as np
import pytest

from privguard.data import load_dataset, row_hashes
from privguard.game.game import deal
from privguard.tasks import task_of


@pytest.fixture(scope="module")
def dataset(people):
    table = people(3000).assign(person=np.arange(3000) // 2)
    table.iloc[2900:, :-1] = table.iloc[100:200, :-1].to_numpy()
    return load_dataset(table, label="income", group="person")


def test_pairs_split_the_pool_by_independent_fair_coins(dataset):
    game = deal(dataset, task_of(dataset), 16, 0)
    assert ((game.member[::2] ^ game.member[1::2]) == ~game.aside).all()
    assert not game.member[:, game.aside].any()
    assert game.member[:, ~game.aside].mean(axis=1) == pytest.approx(0.5, abs=0.06)
    assert len(set(game.member.sum(axis=1))) > 4  # exact halves would not match add-or-remove privacy
    assert np.abs(np.corrcoef(game.member[::2, ~game.aside]) - np.eye(8)).max() < 0.12
    assert game.validation.any() and not (game.validation & ~game.aside).any()


def test_twins_and_rows_of_one_person_share_every_coin(dataset):
    game = deal(dataset, task_of(dataset), 16, 0)
    for mask in (*game.member, game.aside):
        assert (mask[2900:] == mask[100:200]).all()
        assert (mask[::2] == mask[1::2]).all()


def test_more_models_leave_the_first_ones_as_they_were(dataset):
    few, many = deal(dataset, task_of(dataset), 4, 0), deal(dataset, task_of(dataset), 24, 0)
    assert (many.member[:4] == few.member).all()
    assert many.dataset.features.equals(few.dataset.features)
    assert (many.dataset.labels == few.dataset.labels).all()


@pytest.mark.parametrize("source", ["table", "digits"])
def test_each_kind_of_canary_changes_what_it_should_and_nothing_else(source, dataset):
    dataset = dataset if source == "table" else load_dataset("digits")
    game = deal(dataset, task_of(dataset), 16, 0)
    wrong = game.canaries["mislabelled"]
    moved = row_hashes(game.dataset.inputs) != row_hashes(dataset.inputs)
    assert len(game.canaries) == (3 if source == "table" else 2)
    assert ((game.dataset.labels != dataset.labels) == wrong).all()
    assert (moved == (game.canary & ~wrong)).all()
    assert not (game.canary & game.aside).any()
    assert all((~game.member[:, own]).sum() >= 300 for own in game.canaries.values())
