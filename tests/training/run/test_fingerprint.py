"""Whatever changes a user's model must change its fingerprint, and nothing else should."""

import os
import sys
from importlib import import_module
from os import getenv as setting
from pathlib import Path

import pandas as pd
import pytest
from sklearn.compose import make_column_transformer
from sklearn.ensemble import RandomForestClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder
from torch import nn

from privguard.training.run.fingerprint import fingerprint
from tests.training.run.user_code import NUMBERS, forget_modules, load_factory

PLACES = ["file", "module", "notebook"]


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)  # Python would miss an edit within the same second
    yield tmp_path
    forget_modules()


@pytest.mark.parametrize("place", PLACES)
def test_every_edit_that_changes_the_result_changes_the_fingerprint(place, folder):
    def result_and_key(edited=None):
        make = load_factory(folder, place, edited)
        return repr(make()), fingerprint(make)

    result, key = result_and_key()
    assert result_and_key() == (result, key)
    for number in NUMBERS:
        new_result, new_key = result_and_key(number)
        assert new_result != result, number
        assert new_key not in (key, None), number


def keys(folder):
    factories = [load_factory(folder, place) for place in PLACES]
    for make in factories:
        make()
    forest = make_pipeline(make_column_transformer((OneHotEncoder(), ["job"])), RandomForestClassifier())
    network = nn.Sequential(nn.BatchNorm1d(3), nn.ReLU())
    return [fingerprint(model) for model in (*factories, forest, network)]


def test_another_process_gets_the_same_fingerprints(folder, forks):
    with forks.Pool(1) as pool:
        there = pool.apply(keys, [folder])
    assert None not in there
    assert keys(folder) == there


def test_the_order_and_the_sharing_of_layers_count():
    first, second, twin = nn.ReLU(), nn.Tanh(), nn.ReLU()
    layers = [(first, second, first), (first, second, twin), (second, first, first)]
    assert len({fingerprint(nn.Sequential(*chosen)) for chosen in layers} - {None}) == 3


def imports_later():
    import not_imported_yet

    return not_imported_yet.RATE


@pytest.mark.parametrize(
    "model",
    [
        lambda: os.environ["RATE"],
        lambda: setting("RATE"),
        lambda: pd.read_parquet("weights.parquet"),
        lambda: globals()["RATE"],
        lambda: eval("RATE"),
        lambda: import_module("settings").RATE,
        imports_later,
        Path("weights.npy"),
        (rate for rate in range(3)),
    ],
)
def test_what_can_change_unseen_has_no_fingerprint(model):
    assert fingerprint(model) is None
