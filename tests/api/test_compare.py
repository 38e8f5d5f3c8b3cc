import json

import numpy as np
import pytest
import torch
from sklearn.compose import make_column_selector, make_column_transformer
from sklearn.datasets import load_digits
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder
from sklearn.tree import DecisionTreeClassifier
from torch import nn

import privguard
from benchmarks.dp_bugs import BUGS, with_bug
from privguard.defenses import DEFENSES
from privguard.rendering.tables import main_table
from privguard.settings.policy import Policy
from privguard.verdict.tradeoff import best_within

QUICK = {"models": 4, "epochs": 5, "attack": "lira", "defense": "none", "progress": False}
ENOUGH = ["lira", "rmia"]  # the fewest attacks on which a network can pass


def tpr(leakage):
    return leakage.tpr["0.01"].value


@pytest.fixture(scope="module")
def digits_report():
    """One real sweep, with the default model, recipe and attacks."""
    return privguard.compare("digits", defense=["dp-sgd:epsilon=8", "output-noise:scale=0.3"], progress=False)


def test_digits_leaks_and_dp_sgd_stops_it(digits_report):
    plain, private = digits_report.point("none"), digits_report.point("dp-sgd:epsilon=8")
    assert tpr(plain.canaries) > 0.8
    assert tpr(private.canaries) < 0.15
    assert private.accuracy.value >= 0.9
    assert 7.9 < private.epsilon <= 8
    assert [check.passed for check in private.checks] == [True]
    assert digits_report.recommended == "dp-sgd:epsilon=8"
    assert "--defense dp-sgd:epsilon=8" in digits_report.train_command


def test_the_headline_is_the_strongest_attack_and_the_worst_canaries(digits_report):
    for point in digits_report.points:
        for _, leakage in point.views():
            assert tpr(leakage) == max(map(tpr, leakage.attacks.values()))
            assert leakage.auc.high == max(attack.auc.high for attack in leakage.attacks.values())
        assert tpr(point.canaries) == max(map(tpr, point.canaries.kinds.values()))


def test_repeating_queries_undoes_output_noise(digits_report):
    plain, noisy = digits_report.point("none"), digits_report.point("output-noise:scale=0.3")
    once, repeated, unlimited = (
        noisy.canaries.attacks[f"lira{way}"].auc.value for way in ("", "/100-queries", "/unlimited-queries")
    )
    assert once < repeated <= unlimited == plain.canaries.attacks["lira"].auc.value
    assert noisy.accuracy.value < plain.accuracy.value


@pytest.mark.usefixtures("digits_report")  # for its cached models
def test_masking_confidences_does_not_hide_memorised_canaries():
    masks = ["top-k:k=1", "rounding", "temperature", "label-only", "memguard"]
    for point in privguard.compare(defense=masks, attack=[*ENOUGH, "label-only"], progress=False).points[1:]:
        assert "label-only" in point.canaries.attacks
        assert tpr(point.canaries) > 0.5, point.defense


def test_a_defense_cannot_pass_without_the_attack_that_answers_it():
    report = privguard.compare(**QUICK | {"models": 6, "attack": "learned", "defense": "label-only"})
    assert privguard.gate(report, defense="none", max_auc=0.99, queries_only=True).passed
    masked = privguard.gate(report, defense="label-only", max_auc=0.99, queries_only=True)
    assert masked.outcome == "undecided" and "calls for label-only, which did not run" in str(masked)


class IgnoresOddLabels(DecisionTreeClassifier):
    """Drops the records that most of their neighbours contradict, and memorises the rest."""

    def fit(self, x, y):
        kept = KNeighborsClassifier(7).fit(x, y).predict(x) == y
        lonely = KNeighborsClassifier(2).fit(x, y).kneighbors(x)[0][:, 1]
        kept |= lonely > np.quantile(lonely, 0.93)  # no neighbour is near enough to contradict these
        return super().fit(x[kept], y[kept])


def test_ignoring_odd_labels_does_not_pass_for_private():
    canaries = (
        privguard.compare(model=IgnoresOddLabels(), defense="none", attack=["lira", "rmia"], progress=False)
        .point()
        .canaries
    )
    assert canaries.kinds["mislabelled"].auc.value < 0.6
    assert canaries.auc.value == canaries.kinds["out-of-distribution"].auc.value > 0.85


@pytest.mark.plots
def test_the_same_seed_gives_the_same_report(tmp_path):
    options = QUICK | {"models": 6, "attack": [], "defense": "dropout+output-noise:queries=3", "no_cache": True}
    options |= {"records": 300}
    for name in "ab":
        privguard.compare(**options, out=tmp_path / name)
    for name in ("report.json", "report.html", "tradeoff.png"):
        assert (tmp_path / "a" / name).read_bytes() == (tmp_path / "b" / name).read_bytes()
    assert privguard.compare(**QUICK, seed=1).points != privguard.compare(**QUICK).points


def test_arrays_and_torch_datasets_give_the_same_points():
    x, y = load_digits(return_X_y=True)
    pairs = torch.utils.data.TensorDataset(torch.tensor(x), torch.tensor(y))
    assert privguard.compare(x, y, **QUICK).points == privguard.compare(pairs, **QUICK).points


def test_a_table_with_people_and_a_pipeline_on_raw_columns(people):
    table = people(600).loc[np.arange(1800) // 3].assign(person=np.arange(1800) // 3, visit=np.arange(1800) % 7)
    encoder = make_column_transformer(
        (OneHotEncoder(handle_unknown="ignore"), ["job", "town"]), ("passthrough", make_column_selector("age|hours"))
    )
    model = make_pipeline(encoder, DecisionTreeClassifier())
    report = privguard.compare(
        table,
        label="income",
        group="person",
        model=model,
        models=6,
        attack=[*ENOUGH, "label-only"],
        defense=["hyperparameter:max_depth=2", "label-only"],
        progress=False,
    )
    plain, shallow, masked = report.points
    assert report.data.persons == 600
    assert plain.persons.auc.low > 0.65 > shallow.persons.auc.high
    assert masked.typical.attacks["label-only"].auc.low > 0.6


@pytest.mark.parametrize(
    ("model", "defense"), [("boosting", "hyperparameter:max_iter=3"), ("cnn", "dp-sgd:noise_multiplier=0.8")]
)
def test_other_built_in_models_learn(model, defense):
    recipe = {"epochs": 15, "augment": True} if model == "cnn" else {}
    report = privguard.compare(
        model=model, models=4, records=500, attack="rmia", defense=defense, progress=False, **recipe
    )
    plain, defended = report.points
    assert min(plain.accuracy.low, defended.accuracy.low) > 0.2
    assert plain.typical.auc is not None
    assert defended.train_accuracy != plain.train_accuracy


def test_the_default_sweep_leaves_out_aloud_what_a_model_cannot_take(capsys):
    def normed(in_features, num_classes):
        return nn.Sequential(nn.Flatten(), nn.BatchNorm1d(in_features), nn.Linear(in_features, num_classes))

    report = privguard.compare(model=normed, models=4, epochs=2, records=300, attack="loss")
    assert {point.defense.split(":")[0] for point in report.points} == {
        "none",
        "output-noise",
        "weight-decay",
        "label-smoothing",
        "early-stopping",
    }
    assert "Leaving dp-sgd" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("defense", "fault"),
    [("dp-sgd:noise_multiplier=1:lr=1e30", "not finite"), ("weight-decay:strength=1000", "one class")],
)
@pytest.mark.usefixtures("no_plots")
def test_a_broken_model_is_never_shown_as_private(defense, fault, tmp_path):
    limits = {"max_auc": 0.999, "queries_only": True}
    options = QUICK | {"defense": defense, "epochs": 15, "models": 6, "attack": ENOUGH}
    report = privguard.compare(**options, **limits, out=tmp_path)
    point = report.points[1]
    assert fault in point.broken
    assert point.typical.auc is None and point.canaries is None
    assert privguard.gate(tmp_path, defense="none", **limits)
    assert report.recommended == "none"
    verdict = privguard.gate(tmp_path, defense=point.defense, **limits)
    assert verdict.outcome == "undecided" and "broken, not private" in str(verdict)
    json.loads((tmp_path / "report.json").read_text(), parse_constant=pytest.fail)


def test_one_point_that_fails_does_not_lose_the_others(people):
    class Fussy(DecisionTreeClassifier):
        def fit(self, x, y):
            if self.max_depth == 2:
                raise ValueError("no SECRET")
            return super().fit(x, y)

    report = privguard.compare(
        people(400), label="income", model=Fussy(), models=4, defense="hyperparameter:max_depth=2,3", progress=False
    )
    assert [point.broken for point in report.points] == [None, "training failed", None]
    assert "SECRET" not in report.model_dump_json()
    assert "learned" in report.skipped


def test_limits_pick_the_most_accurate_point_that_meets_them(digits_report):
    options = {"defense": "dp-sgd:epsilon=8", "attack": [*ENOUGH, "joint"], "progress": False}
    assert privguard.compare(**options, max_tpr="30%").recommended == "dp-sgd:epsilon=8"

    assert best_within(digits_report, Policy(min_accuracy="50%"))[0] == "none"
    assert best_within(digits_report, Policy(max_tpr="30%", min_accuracy="99%"))[0] is None


@pytest.mark.parametrize("bug", BUGS)
def test_a_broken_dp_implementation_is_refuted(bug):
    rng = np.random.default_rng(0)
    y = rng.integers(10, size=1500)
    x = rng.random((1500, 300)) < rng.beta(1, 6, (10, 300))[y] / 2 + 0.1
    report = with_bug(bug, x, y, model="logistic", epochs=20, attack=["rmia", "lira", "joint"])
    point = report.points[1]
    assert privguard.gate(report, defense=point.defense, max_epsilon=1).outcome == ("pass" if bug == "none" else "fail")
    assert (point.empirical_epsilon > 1) == (bug != "none")


@pytest.mark.cuda
def test_the_whole_sweep_runs_on_cuda():
    specs = [name for name, kind in DEFENSES.items() if name != "dp-sgd" and kind.suits in ("networks", "all")]
    options = {"models": 4, "epochs": 10, "lr": 0.01, "records": 1000, "attack": ["lira", "joint", "label-only"]}
    report = privguard.compare(device="cuda", defense=["dp-sgd:epsilon=8", *specs], progress=False, **options)
    assert report.config["device"] == "cuda"
    assert all(point.accuracy.value > 0.6 for point in report.points)


def test_an_undefended_model_that_does_not_beat_guessing_is_called_out(digits_report):
    rng = np.random.default_rng(0)
    noise = privguard.compare(
        rng.normal(size=(600, 30)), rng.random(600) < 0.3, metric="accuracy", **QUICK | {"epochs": 100}
    )
    assert ["flatters" in str(main_table(report).notes) for report in (noise, digits_report)] == [True, False]
