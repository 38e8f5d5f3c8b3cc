import numpy as np
import pandas as pd
import pytest
from PIL import Image

import privguard
from privguard.bundle.plain_statistics import learn_plainly
from privguard.data import load_dataset
from privguard.data.encoding.preprocessor import Preprocessor
from privguard.progress import Progress
from privguard.settings.train import TrainSettings


def learned(table, label="income", **options):
    preprocessor = Preprocessor(load_dataset(table, label=label, **options), encoded=True)
    return learn_plainly(preprocessor, np.ones(len(table), bool), TrainSettings(), Progress(False))


def named_towns(table, **options):
    return next(column.values for column in learned(table, **options).encoder.columns if column.name == "town")


def test_a_category_is_named_only_if_five_persons_have_it(people):
    table = people(400).assign(who=np.arange(400) // 4)
    table.loc[:15, "town"] = "four persons"
    table.loc[16:35, "town"] = "five persons"
    assert {"four persons", "five persons"} & set(named_towns(table, group="who")) == {"five persons"}
    copies = pd.concat([table, *[table[:1].assign(town="one person")] * 15]).drop(columns="who")
    assert "one person" not in named_towns(copies)


def test_people_who_match_by_chance_count_apart(people):
    assert len(named_towns(people(400)[["town", "income"]])) == 8


@pytest.mark.parametrize("rows_each", [1, 6])
@pytest.mark.parametrize("secret", [73519.25, -3e12, 0.5, np.nan])
def test_what_two_persons_alone_have_is_not_stored(secret, rows_each, people):
    table = people(1200).assign(who=np.arange(1200) // rows_each, empty=np.nan, zero=0.0, constant=37.0)
    table["grade"] = np.arange(1200) % 7
    table = table.assign(yes=np.arange(1200) % 2.0, note=None, day=pd.Timestamp("2020-01-01"))
    changed, two = table.copy(), table["who"] < 2
    changed.loc[two, ["empty", "zero", "constant"]] = secret
    changed.loc[two, ["yes", "note", "day"]] = secret, "a rare word", pd.Timestamp("1931-05-06")
    changed["grade"] = table["grade"].astype(object).mask(two, "refused")
    assert learned(changed, group="who").encoder == learned(table, group="who").encoder


def test_scales_are_near_the_true_ones_and_are_no_exact_sums():
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"x": rng.normal(500, 30, 2000), "y": rng.normal(-7, 0.2, 2000)})
    changed = table.copy()
    changed.iloc[:2] = 1e9
    known, other = learned(table, "y"), learned(changed, "y")
    assert (known.encoder, known.label) == (other.encoder, other.label)
    for stored, values in [(known.encoder.columns[0], table["x"]), (known.label, table["y"])]:
        assert stored.scale == pytest.approx(values.std(), rel=0.1)
        assert stored.center == pytest.approx(values.mean(), abs=values.std() / 10)


def test_a_class_of_few_persons_is_named_only_if_it_is_public(people):
    table = people(600).assign(who=np.arange(600) // 3)
    options = {"label": "income", "model": "logistic", "epochs": 20, "lr": 0.01, "progress": False}
    table.loc[:5, "income"] = "rare"
    with pytest.raises(privguard.InputError, match=r"rare.*--public-classes"):
        privguard.train(table, group="who", **options)
    assert "rare" in privguard.train(table, group="who", public_classes=True, **options).classes
    assert "rare" in privguard.train(table.drop(columns="who"), **options).classes


@pytest.mark.parametrize(("in_colour", "channels"), [(2, 1), (5, 3)])
def test_two_images_do_not_decide_the_channels(in_colour, channels, tmp_path):
    for index in range(100):
        (tmp_path / str(index % 2)).mkdir(exist_ok=True)
        Image.new("RGB" if index < in_colour else "L", (4, 4), index).save(tmp_path / f"{index % 2}/{index}.png")
    assert load_dataset(tmp_path).features.shape[1] == channels
