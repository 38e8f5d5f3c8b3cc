import numpy as np
import pandas as pd
import pytest

import privguard
from privguard.bundle.holdout import public_view
from privguard.data import Encoder, load_dataset, read_table, units
from privguard.errors import InputError
from privguard.game.game import deal
from privguard.queries import _blend
from privguard.tasks import task_of


def test_a_text_is_an_input_if_it_is_the_only_one_or_is_named(messages):
    table = messages(200).assign(id=range(200))
    assert load_dataset(table, label="topic").text == "message"
    assert load_dataset(list(table.message), table.topic).text == "text"
    mixed = table.assign(hour=np.arange(200) % 24)
    assert list(load_dataset(mixed, label="topic").visible) == ["hour"]
    assert list(load_dataset(mixed, label="topic", text="Message").visible) == ["message", "hour"]
    with pytest.raises(InputError, match=r"there are 2: message, reply\. Name it with --text"):
        load_dataset(table.assign(reply=messages(200, seed=1).message), label="topic")


def test_texts_that_differ_in_case_spacing_or_punctuation_are_twins(messages):
    table = messages(200)
    table.loc[:3, "message"] = ["Hello, is it you?", "hello ,  IS it you ?", " hello\tis it you!!!", "Hello, is it me?"]
    table.loc[:3, "topic"] = "bills"
    dataset = load_dataset(table, label="topic")
    for view in (dataset, public_view(dataset, with_ids=False)):
        assert units(view)[:5].tolist() == [0, 0, 0, 1, 2]


def test_a_text_encodes_by_itself_and_the_encoder_holds_no_word(messages):
    texts = messages(50)[["message"]]
    encoder = Encoder.fit(texts, np.arange(50), text="message")
    assert encoder == Encoder.fit(messages(9, seed=1)[["message"]], np.arange(9), text="message")
    np.testing.assert_array_equal(encoder.transform(texts)[7], encoder.transform(texts[7:8].map(str.upper))[0])
    assert not encoder.transform(pd.DataFrame({"message": [None]})).any()


def test_quotation_marks_in_a_plain_tsv_are_text(tmp_path):
    texts = ['"Gimme a few" was an hour ago', '"Unclosed, and fine', "plain words", 'closed here"', '"whole"'] * 8
    (tmp_path / "t.tsv").write_text("".join(f"{at % 2}\t{text}\n" for at, text in enumerate(texts)))
    assert read_table(tmp_path / "t.tsv", header=0)["2"].tolist() == [
        text.replace('"whole"', "whole") for text in texts
    ]
    pd.DataFrame({"a": range(40), "b": texts}).to_csv(tmp_path / "quoted.tsv", sep="\t", index=False)
    assert read_table(tmp_path / "quoted.tsv")["b"].tolist() == texts


def test_one_badly_quoted_record_does_not_change_how_the_others_are_read(tmp_path):
    lines = "".join(f'"{kind}"\t"say ""{at}"" now"\n' for at, kind in enumerate(["ham", "spam"] * 20))
    tables = []
    for added in ("", '"ham"\t"R writes \\"ok\\" so"\n'):
        (tmp_path / "t.tsv").write_text(lines + added)
        tables.append(read_table(tmp_path / "t.tsv", header=0))
    assert tables[1][:40].values.tolist() == tables[0].values.tolist()
    assert tables[1]["1"][40] == "ham"


def test_each_kind_of_canary_changes_what_it_says(messages):
    dataset = load_dataset(messages(2500), label="topic")
    game = deal(dataset, task_of(dataset), models=2, seed=0)
    before, after = (one.features.message.str.split() for one in (dataset, game.dataset))
    assert list(game.canaries) == ["mislabelled", "made-up-words", "shuffled-words"]
    shuffled, made_up = game.canaries["shuffled-words"], game.canaries["made-up-words"]
    assert (before[shuffled].map(sorted) == after[shuffled].map(sorted)).all()
    assert (before[shuffled] != after[shuffled]).mean() > 0.9
    added = [word for old, new in zip(before[made_up], after[made_up], strict=True) for word in set(new) - set(old)]
    assert len(set(added)) == 3 * made_up.sum()
    assert (before == after)[~shuffled & ~made_up].all()


def test_a_label_only_attack_trades_a_share_of_the_words():
    start, end = pd.Series(["a b c d", "e f g h"]), pd.Series(["w x y z", "s t u v"])
    assert _blend(start, end, np.array([0.25, 0.75]), np.zeros(1)).tolist() == ["a b c z", "e t u v"]


@pytest.mark.parametrize("defense", ["none", "dp-sgd:epsilon=8"])
def test_a_built_in_model_learns_from_texts_and_its_bundle_reads_them(defense, messages, tmp_path):
    options = {"label": "topic", "model": "logistic", "public_classes": True, "epochs": 8, "progress": False}
    privguard.train(messages(800), defense=defense, out=tmp_path, **options)
    fresh = messages(200, seed=1)
    assert (privguard.load(tmp_path).predict(list(fresh.message)) == fresh.topic).mean() > 0.7


def test_the_audit_of_a_bundle_tells_records_apart_by_its_text(messages, tmp_path):
    table = messages(700).assign(hour=np.arange(700) % 2)
    privguard.train(table, label="topic", text="message", epochs=20, hidden=16, out=tmp_path, progress=False)
    report = privguard.audit(tmp_path, models=4, attack="lira", progress=False)
    assert "No record is in both sets." in [check.detail for check in report.checks]
    assert report.point().typical.auc.low > 0.6
