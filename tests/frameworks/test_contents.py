from collections import defaultdict
from functools import partial
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
import torch
from pydantic import BaseModel
from sklearn.compose import make_column_transformer
from sklearn.neighbors import KDTree
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OrdinalEncoder
from torch import nn

from privguard.errors import InputError
from privguard.frameworks.contents import contents


class Keeper:
    def __init__(self, kept):
        self.kept = kept


class Slotted:
    __slots__ = ("kept",)
    __init__ = Keeper.__init__


class Fields(BaseModel):
    kept: tuple


def closure(kept):
    return lambda: kept


def buffered(kept):
    module = nn.Identity()
    module.register_buffer("rows", torch.tensor([kept]), persistent=False)
    return nn.Sequential(module)


def cells(model):
    return {cell for _, value in contents(model) for cell in value.ravel().tolist()}


WRAPPERS = [
    Keeper,
    Slotted,
    closure,
    lambda kept: Fields(kept=(kept,)),
    lambda kept: partial(max, kept),
    lambda kept: {kept: None},
    lambda kept: defaultdict(list, key=[{kept}]),
    lambda kept: np.array([[kept, None], ["text", 1]], object),
    lambda kept: np.rec.fromrecords([(kept, 1)]),
    lambda kept: pd.DataFrame({"a": [kept], "b": [[1]]}),
    lambda kept: pd.DataFrame({kept: [1]}),
    lambda kept: pd.Series([1], index=[kept]),
    lambda kept: pd.Series(pd.Categorical([], categories=[kept])),
]


@pytest.mark.parametrize("secret", ["Alice", 123456789])
@pytest.mark.parametrize("wrap", WRAPPERS)
def test_a_value_is_found_and_is_in_no_place(wrap, secret):
    model = Keeper(wrap(secret))
    assert secret in cells(model)
    assert not any(str(secret) in place for place, _ in contents(model))


@pytest.mark.parametrize("wrap", [buffered, lambda kept: KDTree([[kept]])])
def test_buffers_and_extension_types(wrap):
    assert 0.375 in cells(wrap(0.375))


@pytest.mark.parametrize("kind", [dict, SimpleNamespace, lambda **parts: nn.ParameterDict(parts)])
def test_keys_are_values_and_not_places(kind):
    model = Keeper(kind(Alice=torch.ones(2)))
    assert "Alice" in cells(model)
    assert {place for place, _ in contents(model)} == {"kept"}


def test_places_name_the_steps():
    model = make_pipeline(make_column_transformer((OrdinalEncoder(), ["name"]))).fit(pd.DataFrame({"name": ["Alice"]}))
    places = [place for place, value in contents(model) if "Alice" in value.tolist()]
    assert places == ["columntransformer.ordinalencoder.categories_"]


def test_a_cycle_ends_and_endless_state_is_refused():
    class Endless:
        def __getstate__(self):
            return Endless()

    model = Keeper([7])
    model.kept.append(model)
    assert cells(model) == {7}
    with pytest.raises(InputError, match="deep"):
        cells(Endless())
