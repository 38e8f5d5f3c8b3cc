import numpy as np
import pytest
import torch
from opacus.data_loader import DPDataLoader
from torch.utils import data

from privguard import InputError
from privguard.data import load_dataset

X, Y = torch.arange(100.0).reshape(50, 2), torch.arange(50) % 2
PAIRS = data.TensorDataset(X, Y)
DICTS = [{"features": x, "outcome": y, "index": 0} for x, y in PAIRS]


@pytest.mark.parametrize(
    "loader",
    [
        data.DataLoader(PAIRS, 16, shuffle=True, drop_last=True),
        data.DataLoader(PAIRS, 16, sampler=data.WeightedRandomSampler(torch.ones(50), 20)),
        data.DataLoader(list(zip(X.split(10), Y.split(10), strict=True)), batch_size=None),
        DPDataLoader(PAIRS, sample_rate=0.1),
    ],
)
def test_a_loader_gives_every_record_once(loader):
    dataset = load_dataset(loader)
    assert np.array_equal(dataset.features, X)
    assert np.array_equal(dataset.labels, Y)


@pytest.mark.parametrize("sampler", [data.SubsetRandomSampler([7, 2, 30, 11]), [30, 2, 7, 11]])
def test_a_loader_of_some_records_gives_only_those(sampler):
    assert np.array_equal(load_dataset(data.DataLoader(PAIRS, 3, sampler=sampler)).features, X[[2, 7, 11, 30]])


@pytest.mark.parametrize("source", [DICTS, data.DataLoader(DICTS, 8)])
def test_dicts_name_their_input_and_their_label(source):
    dataset = load_dataset(source, label="outcome")
    assert np.array_equal(dataset.features, X)
    assert np.array_equal(dataset.labels, Y)
    with pytest.raises(InputError, match="label="):
        load_dataset(source)
