import numpy as np
import pandas as pd
import pytest
import torch
from sklearn.ensemble import RandomForestRegressor
from sklearn.linear_model import Ridge
from sklearn.metrics import r2_score

import privguard
from privguard import InputError
from privguard.data import load_dataset
from privguard.tasks import Regression
from tests.builders import objections


def houses(rows, width=6, seed=0):
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(rows, width))
    return x, 2e5 + 5e4 * (x[:, 0] + np.abs(x[:, 1]) + 0.5 * rng.normal(size=rows))


def audit(model, x, y, members, **options):
    return privguard.audit(model, (x[:members], y[:members]), (x[members:], y[members:]), progress=False, **options)


def test_the_loss_has_the_gradient_of_torchs_on_standardised_labels():
    scores, labels = torch.randn(5, 1, requires_grad=True), torch.randn(5) * 3 + 10
    torch.nn.functional.mse_loss(scores[:, 0], (labels - 10) / 3, reduction="sum").backward()
    ours = Regression(10, 3, standardised=True).loss(None, "cpu").gradient(scores.detach(), labels, 1, 1)
    assert torch.allclose(ours, scores.grad)


def test_a_forest_fails_and_the_signed_residual_beats_its_size():
    x, y = houses(2400)
    forest = RandomForestRegressor(20, random_state=0).fit(x[:1200], y[:1200])
    report = audit(forest, x, y, 1200, models=8, attack=["loss", "lira"])
    point = report.point()
    assert report.utility(point).value == pytest.approx(r2_score(y[1200:], forest.predict(x[1200:])))
    assert point.typical.attacks["lira"].auc.low > point.typical.attacks["loss"].auc.high
    assert all(check.passed for check in report.checks)
    assert objections(privguard.gate(report, max_tpr="10%"))["TPR at 1% FPR, exposed records"] == "fail"


def test_ridge_passes_on_few_columns_and_joint_solves_it_on_many():
    x, y = houses(6000)
    assert privguard.gate(audit(Ridge().fit(x[:3000], y[:3000]), x, y, 3000, models=8), max_tpr="10%")
    x, y = houses(900, width=500)
    point = audit(Ridge(1000).fit(x[:450], y[:450]), x, y, 450, models=4, attack="joint").point()
    assert point.typical.attacks["joint"].auc.low > 0.95


def test_no_attack_finds_anything_in_a_model_of_other_records():
    x, y = houses(2000)
    point = audit(RandomForestRegressor(4, random_state=0).fit(*houses(1000, seed=1)), x, y, 1000, models=6).point()
    attacks = point.typical.attacks | point.file.attacks
    assert {"lira", "learned", "joint"} <= attacks.keys()
    for figures in attacks.values():
        assert figures.auc.value == pytest.approx(0.5, abs=0.045)


def test_compare_plants_outlying_labels_and_dp_hides_them(tmp_path):
    defenses = ["dp-sgd:epsilon=2", "output-noise:scale=1"]
    options = {"models": 8, "epochs": 60, "attack": "lira", "progress": False}
    report = privguard.compare(*houses(1200, 30), defense=defenses, out=tmp_path, **options)
    plain, private, noisy = report.points
    assert plain.canaries.kinds["mislabelled"].auc.low > 0.9 > 0.7 > private.canaries.auc.value
    assert all(check.passed for check in private.checks)
    # Uniform noise of half-width 1 adds a third of the label's variance.
    assert report.utility(plain).value - report.utility(noisy).value == pytest.approx(1 / 3, abs=0.05)
    assert "R²" in (tmp_path / "report.html").read_text()


@pytest.mark.parametrize("options", [{"defense": "dp-sgd:epsilon=8", "hidden": 32}, {"model": "boosting"}])
def test_a_bundle_predicts_numbers_on_the_labels_scale(options, tmp_path):
    x, y = houses(3000)
    privguard.train(x, y, out=tmp_path, progress=False, **options)
    bundle = privguard.load(tmp_path / "bundle")
    fresh, truth = houses(500, seed=1)
    assert r2_score(truth, bundle.predict(fresh)) > 0.6
    report = privguard.audit(tmp_path, models=4, attack="lira", progress=False)
    assert report.task == "regression"
    assert report.utility(report.point()).value > 0.6
    with pytest.raises(InputError, match="predicts numbers"):
        bundle.predict_proba(fresh)


def test_under_dp_one_huge_label_does_not_move_the_stored_scale():
    x, y = houses(3000)
    y[0] = 1e12
    scales = [
        privguard.train(x, y, defense="dp-sgd:epsilon=8", holdout=0.5, epochs=1, progress=False).manifest.label_scale
        for _ in range(2)
    ]
    assert all(1.5e5 < scale.center < 3.5e5 and scale.spread < 2e5 for scale in scales)
    assert scales[0].center != scales[1].center


def test_under_dp_a_few_labels_may_not_decide_the_task():
    x, _ = houses(2100)
    with pytest.raises(InputError, match="--task"):
        privguard.train(x, np.arange(2100) % 21 + 0.5, defense="dp-sgd:epsilon=8", progress=False)


def test_saved_predictions_give_the_models_own_figures(tmp_path):
    x, y = houses(600)
    coins = np.random.default_rng(0).random((3, 600)) < 0.5
    coins = np.vstack([coins[:1], coins[1:], ~coins[1:]])
    saved = [RandomForestRegressor(10, random_state=0).fit(x[coin], y[coin]).predict(x) for coin in coins]
    arrays = {"reference_member": coins[1:], "reference_predictions": saved[1:]}
    np.savez(tmp_path / "p.npz", labels=y, member=coins[0], predictions=saved[0], **arrays)
    columns = {"label": y, "member": coins[0], "prediction": saved[0]}
    for index in range(1, 5):
        columns |= {f"reference_{index}_member": coins[index], f"reference_{index}_prediction": saved[index]}
    pd.DataFrame(columns).to_csv(tmp_path / "p.csv", index=False)
    first, second = (
        privguard.audit(predictions=tmp_path / name, progress=False).point() for name in ("p.npz", "p.csv")
    )
    assert first.typical.auc == second.typical.auc
    assert first.typical.auc.low > 0.7
    assert first.utility["r2"].value == pytest.approx(r2_score(y[~coins[0]], saved[0][~coins[0]]))


@pytest.mark.parametrize("spell", ["{:.2f}".format, "${:,.2f}".format, lambda value: f"{value:.2f}".replace(".", ",")])
def test_labels_are_read_as_people_write_them(spell, tmp_path):
    _, y = houses(60)
    pd.DataFrame({"rooms": np.arange(60) % 7, "price": map(spell, y)}).to_csv(tmp_path / "t.csv", sep=";", index=False)
    assert np.allclose(load_dataset(tmp_path / "t.csv", label="price").labels, y, atol=0.01)


def test_one_label_cannot_change_how_the_others_are_read():
    table = pd.DataFrame({"rooms": np.arange(61) % 7, "price": [f"1.{234 + index}" for index in range(60)] + ["2,5"]})
    assert load_dataset(table[:60], label="price").labels.max() < 2
    with pytest.raises(InputError, match="--decimal"):
        load_dataset(table, label="price")
