import numpy as np
import pandas as pd
import pytest
import torch
from sklearn.compose import make_column_transformer
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder
from torch import nn

from privguard.attacks.membership.answers import softmax
from privguard.data import read_table
from privguard.errors import InputError
from privguard.models import resolve_model
from privguard.models.columns import as_fitted
from privguard.models.loading import load_weights, reinitialised
from privguard.training.modules import query


@pytest.mark.parametrize("name", ["logistic", "mlp", "cnn", "resnet"])
@pytest.mark.parametrize("shape", [(1, 8, 8), (3, 32, 32), (3, 45, 70)])
def test_built_in_networks_take_any_image_size(name, shape):
    assert query(resolve_model(name, shape, 7).make(), np.zeros((3, *shape), np.float32)).shape == (3, 7)


@pytest.mark.parametrize(
    "head",
    [
        [],
        [nn.Flatten(0)],
        [nn.Sigmoid()],
        [nn.Sigmoid(), nn.Flatten(0)],
        [nn.ConstantPad1d((1, 0), 0)],
        [nn.ConstantPad1d((1, 0), 0), nn.Softmax(1)],
        [nn.ConstantPad1d((1, 0), 0), nn.LogSoftmax(1)],
    ],
)
def test_every_binary_head_gives_the_same_answers(head):
    body, x = nn.Linear(1, 1), np.linspace(-3, 3, 9, dtype=np.float32)[:, None]
    expected = torch.sigmoid(body(torch.tensor(x))).detach().numpy()[:, 0]
    np.testing.assert_allclose(softmax(query(nn.Sequential(body, *head), x))[:, 1], expected, atol=1e-6)


def test_models_from_one_factory_share_no_weights():
    backbone = nn.Linear(2, 2)
    model = resolve_model(lambda: nn.Sequential(backbone), (2,), 2)
    first, second = model.make(), model.make()
    assert len({layer.weight.data_ptr() for layer in (first[0], second[0], backbone)}) == 3


def test_references_forget_all_that_the_target_learned():
    module = nn.Sequential(nn.Linear(3, 3).requires_grad_(False), nn.BatchNorm1d(3), nn.Linear(3, 2))
    module(torch.randn(9, 3))
    fresh = reinitialised(module)
    assert torch.equal(fresh[0].weight, module[0].weight)
    assert not fresh[1].running_mean.any()
    assert not torch.equal(fresh[2].weight, module[2].weight)
    module.extra = nn.Parameter(torch.ones(1))
    with pytest.raises(InputError, match="fresh weights"):
        reinitialised(module)


def test_checkpoints_are_unwrapped_and_partial_ones_refused():
    source = nn.Linear(2, 2)
    wrapped = {"state_dict": {f"_module.{key}": value for key, value in source.state_dict().items()}, "epoch": 3}
    assert torch.equal(load_weights(nn.Linear(2, 2), wrapped, "net").weight, source.weight)
    with pytest.raises(InputError, match="bias"):
        load_weights(nn.Linear(2, 2), {"weight": source.weight}, "net")


@pytest.mark.parametrize("reading", [{}, {"skipinitialspace": True, "na_values": "?"}])
def test_a_pipeline_gets_a_file_as_its_owner_read_it(reading, tmp_path):
    jobs = np.resize(["Clerk", "?", "None", "Cook", "Cook"], 60)
    (tmp_path / "t.csv").write_text("age,job\n" + "".join(f"{age}, {job}\n" for age, job in enumerate(jobs)))
    theirs = pd.read_csv(tmp_path / "t.csv", **reading)
    encoder = make_pipeline(SimpleImputer(strategy="most_frequent"), OneHotEncoder(handle_unknown="ignore"))
    pipeline = make_pipeline(make_column_transformer((encoder, ["job"]), remainder="passthrough"), LogisticRegression())
    pipeline.fit(theirs, jobs == "Cook")
    ours = read_table(tmp_path / "t.csv").rename(columns=str.upper).iloc[:, ::-1]
    np.testing.assert_allclose(
        pipeline.predict_proba(as_fitted(pipeline, ours, from_file=True)), pipeline.predict_proba(theirs)
    )
