import numpy as np
import pandas as pd
import pytest
from sklearn.ensemble import ExtraTreesClassifier

import privguard
from privguard.attacks.membership import Answers, References
from privguard.attacks.membership.lira import Lira
from privguard.data import load_dataset
from privguard.game.exposure import exposed_trials
from privguard.game.game import deal
from privguard.tasks import task_of
from tests.builders import objections


def test_a_minority_that_is_memorised_fails_the_gate_and_is_named(tmp_path, monkeypatch):
    monkeypatch.setattr("privguard.rendering.folder._figures", lambda _: {})  # drawing is slow
    rng = np.random.default_rng(0)
    x, rare = rng.normal(size=(4000, 6)), rng.random(4000) < 0.03
    y = (x[:, 0] > 0).astype(int)
    x[:, 0] += 2 * y - 1
    x = (2 * x.clip(-2, 2)).round()  # with few values, the thresholds hardly name the others
    y[rare] = rng.integers(2, size=rare.sum())
    table = pd.DataFrame(np.c_[x, rng.normal(size=x.shape) * rare[:, None], rare], columns=[*"abcdefghijkl", "rare"])
    model = ExtraTreesClassifier(20, max_features=0.5, random_state=0).fit(table[:2000], y[:2000])
    sides = table.assign(y=y)[:2000], table.assign(y=y)[2000:]
    options = {"label": "y", "by": "rare", "models": 12, "attack": ["lira", "rmia", "split-points"], "progress": False}
    report = privguard.audit(model, *sides, out=tmp_path, **options)
    assert report.point().typical.tpr["0.01"].high < 0.1
    verdict = privguard.gate(report, max_tpr="10%", queries_only=True)
    assert objections(verdict) == {"TPR at 1% FPR, exposed records": "fail"}
    assert privguard.gate(report, max_tpr="10%", max_exposed_tpr="100%", queries_only=True).passed
    minority = min(report.point().breakdowns[1].subgroups, key=lambda subgroup: subgroup.records)
    assert minority.most_exposed > 90
    risks = pd.read_csv(tmp_path / "private/risk.csv")
    assert rare[risks["record"][risks["most_exposed"]] - 1].mean() > 0.9


def test_a_models_own_pair_has_no_say_in_its_exposed_records():
    rng = np.random.default_rng(0)
    dataset = load_dataset(rng.normal(size=(3000, 4)), rng.integers(2, size=3000))
    game = deal(dataset, task_of(dataset), 8, 0)
    logits = rng.normal(size=(8, 3000, 2))

    def trials():
        models = [Answers(scores, game.dataset.labels, game.task) for scores in logits]
        return exposed_trials(game, Lira(), References(models, game.member, game.pair, game.aside), np.arange(8))

    before = trials()
    assert (before.sum(axis=1) == 100).all() and game.typical[before.any(axis=0)].all()
    logits[:2] += 5 * rng.normal(size=(2, 3000, 2))
    after = trials()
    assert (after[:2] == before[:2]).all() and (after[2:] != before[2:]).any()
    assert game.member[before].mean() == pytest.approx(0.5)
