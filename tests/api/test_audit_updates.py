import json
import math
import subprocess
import sys
from copy import deepcopy
from functools import partial

import numpy as np
import pandas as pd
import pytest
import torch
from scipy.stats import norm
from sklearn.datasets import load_digits
from torch import nn
from torch.nn import functional

import privguard
from privguard import InputError, audit_updates, read_report
from privguard.cli import main
from privguard.models.learners.weights import reinitialised
from privguard.rendering.terminal import make_console, print_table
from privguard.rendering.updates.plots import sizes_figure, tradeoff_figure
from privguard.rendering.updates.prose import scope
from privguard.rendering.updates.tables import tables
from privguard.report.updates import ColumnRecovery, UpdateFigures
from privguard.settings.updates import UpdatesSettings
from privguard.training.dp.accountant import gaussian_mu
from privguard.training.modules import seeded
from privguard.updates.bases import Bases
from privguard.updates.checks import beyond_luck
from privguard.updates.experiment import _stronger
from privguard.updates.grading import Graded
from privguard.updates.planning import choose_attacks
from privguard.updates.simulation import Updater
from tests.builders import estimate

SMALL = {"probes": 20, "shadow_models": 2, "shadow_updates": 600, "target_updates": 200, "progress": False}
SMALL |= {"epochs": 15, "lr": 0.01, "hidden": 32, "weight_updates": 100}
QUICK = [*(f"{name}:steps=100" for name in ("label", "reconstruction", "label-distribution", "bm-gan")), "membership"]
ON_WEIGHTS = ["inversion", "label-weights", "label-distribution-weights", "membership-weights"]
ONE = {**SMALL, "update_size": 1, "attack": "label:steps=100", "defense": "none"}
# Most of an attack's time goes on choosing its input and probes, and on copying the target.
FIXED = ONE | {"input": "log", "probe_choice": "random"}
WEIGHTS = ONE | {"shadows": "independent", "shadow_updates": 300}


def failed(report, point):
    return {check.name for check in [*report.checks, *point.checks] if not check.passed}


def exit_code(*arguments):
    with pytest.raises(SystemExit) as stop:
        main([str(argument) for argument in arguments])
    return stop.value.code


@pytest.fixture(scope="module")
def updates_folder(tmp_path_factory):
    """Full-strength attacks on updates of one record, with and without DP-SGD."""
    folder = tmp_path_factory.mktemp("updates")
    base = {"epochs": 15, "lr": 0.01, "hidden": 32}
    attacker = {"probes": 50, "shadow_models": 4, "shadow_updates": 3000, "target_updates": 300, "weight_updates": 300}
    audit_updates(**base, **attacker, update_size=1, defense="dp-sgd:epsilon=1", out=folder, progress=False)
    return folder


def test_one_record_leaks_and_every_check_passes(updates_folder):
    report = read_report(updates_folder)
    plain = report.point("none")
    assert plain.attacks["label"].attack.low > 0.9
    assert [own.found for own in plain.attacks.values()] == [True] * 6
    assert plain.attacks["inversion"].recovered.low > 0.9 > plain.attacks["reconstruction"].recovered.high
    assert report.to_frame()["inversion_recovered"][0] == plain.attacks["inversion"].recovered.value
    assert plain.attacks["reconstruction"].strongest_baseline == "true class's mean"
    assert not any(failed(report, point) for point in report.points)
    assert report.to_frame()["label_gain"][0] == plain.attacks["label"].gain.value


def test_dp_sgd_stays_under_its_ceiling_and_composes_as_gaussians_do(updates_folder):
    point = read_report(updates_folder).point("dp-sgd:epsilon=1")
    for name in ("label", "label-weights"):
        assert point.attacks[name].attack.high < point.guarantee.label_ceiling < 0.45
    assert not point.attacks["inversion"].found
    assert 0.98 < point.epsilon <= 1
    assert point.accuracy_later.high < point.accuracy.low  # the noise adds up
    noise = point.recipe["update"]["privacy"]["noise_multiplier"]
    for count, epsilon in point.guarantee.composed.items():
        assert gaussian_mu(epsilon, 1e-5) == pytest.approx(math.sqrt(int(count)) / noise, rel=0.02)


def test_gate_and_plot_take_the_report(updates_folder, tmp_path):
    assert exit_code("gate", updates_folder, "--defense", "none", "--max-gain", "40%") == 1
    assert exit_code("gate", updates_folder, "--defense", "dp-sgd:epsilon=1", "--max-gain", "40%") == 0
    assert (privguard.plot(updates_folder, out=tmp_path) / "tradeoff.png").is_file()
    figure = tradeoff_figure([(name, read_report(updates_folder)) for name in ("old", "new")])
    assert {"dp-sgd (old)", "dp-sgd (new)"} <= {text.get_text() for text in figure.legends[0].texts}


def test_pictures_of_records_are_private(updates_folder):
    assert {file.name for file in updates_folder.glob("*.png")} == {"tradeoff.png", "stream.png"}
    assert (updates_folder / "private/reconstruction-size-1-none.png").stat().st_mode & 0o077 == 0


def test_tables_fit_the_terminal(updates_folder):
    report, console = read_report(updates_folder), make_console()
    with console.capture() as printed:
        for table in tables(report):
            print_table(console, table)
    assert max(map(len, printed.get().splitlines())) <= 100
    assert tables(report)[0].rows[1][4].text == "nothing"
    assert "dp-sgd:epsilon=1" in " ".join(scope(report)[0])


def test_shuffled_deltas_give_nothing_and_cannot_pass():
    report = audit_updates(**SMALL, update_size="1,4", attack=QUICK + ON_WEIGHTS, defense="none", shuffle_deltas=True)
    assert [len(point.attacks) for point in report.points] == [6, 6]
    figures = [own for point in report.points for own in point.attacks.values()]
    assert not any(beyond_luck(own.gain) or beyond_luck(own.recovered_gain) for own in figures)
    assert {"real deltas", "attacker finds the undefended leak"} <= failed(report, report.points[0])


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.cuda)])
def test_repeating_a_query_undoes_noise(device):
    defenses = ["output-noise:scale=0.02:queries=30", "output-noise:scale=0.02"]
    report = audit_updates(**FIXED | {"defense": defenses}, update_lr=0.1, device=device)
    plain, limited, unlimited = (point.attacks["label"] for point in report.points)
    once = report.points[1].other_queries["label"]
    assert (once.queries, limited.queries, unlimited.queries) == (1, 30, None)
    assert once.gain.value < limited.gain.value < unlimited.gain.value == plain.gain.value
    assert failed(report, report.points[0]) == {"every attack ran", "attacker at full strength"}
    assert set(report.skipped) == {"reconstruction", "membership", "inversion", "label-weights", "membership-weights"}


def test_weight_decay_in_the_update_does_not_hide_a_record():
    options = ONE | {"defense": "weight-decay:strength=1", "train_fn": partial(descend, steps=150, lr=0.5)}
    plain, adapted = (audit_updates(**options, input=name, shadows="independent").points[1] for name in ("log", "auto"))
    assert adapted.attacks["label"].attack.value > plain.attacks["label"].attack.value + 0.05


def test_probes_on_the_boundary_see_through_bare_labels():
    options = ONE | {"defense": "label-only", "probes": 60, "attack": ["label:steps=100", "membership"]}
    options |= {"shadow_models": 3, "shadow_updates": 1000}
    drawn, chosen = (audit_updates(**options, probe_choice=name).points[1] for name in ("random", "auto"))
    assert all(own.attack.low > drawn.attacks[name].attack.high for name, own in chosen.attacks.items())
    assert "boundary" in chosen.attacks["label"].choice


def test_no_defense_on_the_answers_hides_the_weights_and_only_noise_stops_inversion():
    defenses = ["hamp", "memguard", "quantize:bits=8", "sparsify:keep=0.5", "update-noise:scale=1"]
    report = audit_updates(**ONE | {"defense": defenses, "attack": ["label:steps=100", "inversion"]})
    *leaky, noised = (point.attacks["inversion"].recovered for point in report.points)
    assert min(recovered.value for recovered in leaky) > 0.6
    assert noised.high < 0.1
    assert all(report.point(name).attacks["label"].found for name in defenses[:-1])


def test_the_weights_show_members_through_dp_sgds_noise_as_far_as_its_epsilon_allows():
    point = audit_updates(**WEIGHTS | {"defense": "dp-sgd:epsilon=8", "attack": "membership-weights"}).points[1]
    most = norm.cdf(1 / point.recipe["update"]["privacy"]["noise_multiplier"])  # for a score that moves by 1.4 clips
    assert 0.55 < point.attacks["membership-weights"].attack.value < most


def test_a_second_run_comes_from_the_cache_and_another_update_does_not(monkeypatch, tmp_path):
    options = FIXED | {"attack": ["label:steps=20", "inversion"], "cache_dir": tmp_path}
    first = audit_updates(**options)
    monkeypatch.setattr(Updater, "answers", lambda *_: pytest.fail("simulated again"))
    assert audit_updates(**options) == first
    with pytest.raises(pytest.fail.Exception):
        audit_updates(**options, update_lr=0.02)


def test_a_cluster_gives_the_figures_of_this_machine():
    distributed = pytest.importorskip("distributed")
    options = FIXED | {"attack": ["label:steps=20", "inversion"], "no_cache": True}
    with distributed.LocalCluster(
        n_workers=1, processes=False, protocol="tcp", host="127.0.0.1", dashboard_address="127.0.0.1:0"
    ) as cluster:
        assert audit_updates(**options, scheduler=cluster.scheduler_address).points == audit_updates(**options).points


def test_two_settings_of_a_defense_look_different_in_the_sizes_chart(stored):
    report = stored("updates")
    points = [
        report.points[0].model_copy(update={"defense": f"quantize:bits={bits}", "update_size": size})
        for bits in (2, 8)
        for size in (1, 10)
    ]
    first, second = sizes_figure(report.model_copy(update={"points": points})).legends[0].legend_handles
    assert first.get_linestyle() != second.get_linestyle()
    assert first.get_markerfacecolor() != second.get_markerfacecolor()


def test_the_preset_gives_the_papers_sizes_unless_told_otherwise():
    settings = UpdatesSettings.gather(None, {"preset": "paper", "update_size": "1,100"}).with_preset()
    assert (settings.base_records, settings.shadow_updates, settings.sizes) == (10_000, 10_000, [1, 100])
    gan = choose_attacks(settings)[100][1]
    assert (settings.model, settings.update_lr, settings.update_momentum) == ("lenet-dropout", 0.001, 0.9)
    assert (gan.layers, gan.one_to_one) == (3, False)


def test_a_table_is_recovered_per_column_and_its_values_stay_private(tmp_path):
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"age": rng.normal(50, 9, 1500), "town": rng.choice(["Aalen", "Biel", "Celle"], 1500)})
    table["ill"] = table["age"] + rng.normal(0, 9, 1500) > 50
    options = ONE | {"update_size": [1, 2], "attack": ["reconstruction:steps=300", "bm-gan:steps=150"]}
    report = audit_updates(table, label="ill", **options, out=tmp_path)
    columns = {own.column: own for own in report.points[0].attacks["reconstruction"].columns}
    assert (columns["age"].metric, columns["town"].metric) == ("mse", "error rate")
    assert columns["town"].baseline.value > 0.55
    assert min(own.gain.low for own in columns.values()) > 0
    assert report.points[1].attacks["bm-gan"].found
    rebuilt = pd.read_csv(tmp_path / "private/reconstruction-size-1-none.csv")
    assert np.isclose(rebuilt["age"][0], table["age"], atol=1e-3).any()
    assert not any(b"Aalen" in file.read_bytes() for file in tmp_path.iterdir() if file.is_file())


def descend(model, x, y, steps=1, lr=0.01):
    for _ in range(steps):
        model.zero_grad()
        functional.cross_entropy(model(x), y).backward()
        for parameter in model.parameters():
            parameter.data -= lr * parameter.grad


def fit(model, x, y):
    descend(model, x, y, steps=60)


@pytest.fixture(scope="module")
def own():
    """A user's model, trained on unscaled pixels, with records that it has not seen."""
    x, y = load_digits(return_X_y=True)
    with seeded(0, torch.device("cpu")):
        base = nn.Sequential(nn.Linear(64, 24), nn.Tanh(), nn.Linear(24, 10))
    fit(base, torch.tensor(x[:350]).float(), torch.tensor(y[:350]))
    small = {"shadow_updates": 300, "target_updates": 60}
    return FIXED | small | {"data": x[350:], "y": y[350:], "base": base, "train_fn": fit}


def test_a_users_own_model_and_update(own):
    weights = deepcopy(own["base"].state_dict())
    report = audit_updates(**own, update_fn=descend)
    assert report.points[0].attacks["label"].attack.value > 0.8
    assert report.points[0].accuracy_before.value > 0.4  # so the records reached it unscaled
    assert report.command is None
    assert failed(report, report.points[0]) == {"every attack ran", "attacker at full strength"}
    assert all(torch.equal(value, weights[key]) for key, value in own["base"].state_dict().items())
    assert not any(map(torch.equal, reinitialised(own["base"]).parameters(), own["base"].parameters()))
    assert audit_updates(**own, update_fn=descend) == report


class Scaled(nn.Module):
    def __init__(self, *layers):
        super().__init__()
        self.layers = nn.Sequential(*layers)

    def forward(self, x):
        return self.layers((x - 5) / 6)


def only(place):
    """An update of one layer, in a model that marks all of them as trainable."""

    def update(model, x, y):
        functional.cross_entropy(model(x), y).backward()
        torch.optim.SGD(model.layers[place].parameters(), 0.05).step()

    return update


@pytest.mark.parametrize("place", [0, 2, -1], ids=["first", "no bias", "head"])
def test_the_weights_are_read_whichever_layer_is_updated(own, place):
    with seeded(0, torch.device("cpu")):
        hidden = [part for bias in (True, False, True, True) for part in (nn.Linear(64, 64, bias), nn.LeakyReLU(0.7))]
        base = Scaled(*hidden, nn.Linear(64, 10))
    few = {"shadow_updates": 100, "weight_updates": 40, "attack": ["inversion", "membership-weights"]}
    report = audit_updates(**own | few | {"base": base}, update_fn=only(place), shadows="independent")
    attacks = report.points[0].attacks
    assert attacks["inversion"].recovered.value > 0.6
    assert attacks["membership-weights"].attack.value > 0.95


class Bag(nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = nn.ModuleList([nn.Embedding(300, 4), nn.Linear(4, 2)])

    def forward(self, tokens):
        return self.layers[1](self.layers[0](tokens).mean(dim=1))


def on_tokens(model=Bag, **options):
    tokens = np.random.default_rng(0).integers(300, size=(1500, 6))
    usual = WEIGHTS | {"update_size": 8, "shadow_updates": 100, "target_updates": 50, "hidden": None}
    return audit_updates(tokens, tokens[:, 0] % 2, model=model, **usual | options)


def test_an_embedding_gives_away_an_updates_tokens_unless_noise_hides_them():
    report = on_tokens(attack=["membership-weights", "tokens"], defense=["none", "update-noise:scale=10"])
    plain, noisy = report.points
    assert plain.attacks["membership-weights"].attack.value > 0.98
    assert plain.attacks["tokens"].attack.value < 0.02 < 0.7 < plain.attacks["tokens"].baseline.value
    assert not noisy.attacks["tokens"].found
    assert plain.unread is None and "of its tokens" in report.summary


def test_tokens_are_not_found_in_another_updates_change():
    assert not on_tokens(attack="tokens", shuffle_deltas=True).points[0].attacks["tokens"].found


def frozen_bag():
    bag = Bag()
    bag.layers[0].requires_grad_(False)
    return bag


@pytest.mark.parametrize("model, why", [(Bag, "left tokens out"), (frozen_bag, "trains no embedding")])
def test_weights_whose_tokens_were_not_read_are_not_cleared(model, why):
    assert why in on_tokens(model, attack="membership-weights").points[0].unread


def test_statistics_that_no_attack_reads_are_named():
    options = WEIGHTS | {"update_size": 4, "shadow_updates": 100, "target_updates": 50, "attack": "membership-weights"}
    assert "running_mean" in audit_updates(model=batch_norm, **options | {"hidden": None}).points[0].unread


def test_whoever_holds_the_weights_has_the_true_answers_too():
    options = ONE | {"defense": "dp-sgd:epsilon=50+label-only", "attack": ["label:steps=100", "label-weights:steps=2"]}
    attacks = audit_updates(**options).points[1].attacks
    assert attacks["label-weights"].choice.startswith("the true answers")
    assert attacks["label-weights"].gain.low > attacks["label"].gain.value


def test_an_update_that_changes_nothing_fails_a_check(own):
    report = audit_updates(**own, update_fn=lambda model, x, y: None, shadows="independent")
    assert {"updates change the model", "attacker finds the undefended leak"} <= failed(report, report.points[0])


def test_shadows_unlike_the_target_fail_checks(own):
    base = deepcopy(own["base"])
    base[2].weight.data, base[2].bias.data = (30 * p.data for p in base[2].parameters())
    options = own | {"update_fn": descend, "shadows": "independent", "attack": "label:steps=20"}
    alike, unlike = audit_updates(**options), audit_updates(**options | {"base": base})
    assert "shadows resemble the target" in failed(unlike, unlike.points[0]) - failed(alike, alike.points[0])


@pytest.mark.usefixtures("no_plots")
def test_a_diverging_update_is_broken_not_private(run, tmp_path):
    report = audit_updates(**WEIGHTS, update_lr=1e30, out=tmp_path)
    assert "not finite" in report.points[0].broken
    code, printed = run("gate", tmp_path, "--max-gain", "50%")
    assert code == 3 and "broken, not private" in printed


def batch_norm():
    return nn.Sequential(nn.Flatten(), nn.Linear(64, 10), nn.BatchNorm1d(10))


@pytest.mark.parametrize(
    "options, words",
    [
        ({"records": 200}, "Too few records: 200.*at least 4"),
        ({"preset": "paper"}, "Too few records"),
        ({"update_size": 500}, "larger than the pool"),
        ({"update_size": "1,0"}, "greater than 0"),
        ({"update_size": 10, "attack": "label"}, "updates of one record"),
        ({"update_size": 1, "attack": "bm-gan"}, "several records"),
        ({"attack": "label"}, "No chosen attack fits updates of size 10"),
        ({"attack": "lable"}, "Did you mean 'label'"),
        ({"model": "forest"}, "cannot be updated"),
        ({"model": lambda: batch_norm().requires_grad_(False)}, "cannot be updated"),
        ({"model": batch_norm}, "cannot take an update of size 1"),
        ({"model": batch_norm, "update_size": 4, "defense": "dp-sgd:epsilon=1"}, "DP-SGD cannot train"),
        ({"model": batch_norm, "update_size": 4, "defense": "dropout"}, "has none"),
        ({"base": batch_norm().requires_grad_(False)}, "cannot be updated"),
        ({"base": nn.Linear(5, 10)}, "cannot take records"),
        ({"base": "weights.pt"}, "trained torch module"),
        ({"defense": "early-stopping"}, "cannot be applied to an update"),
        ({"defense": "memguard", "base": batch_norm(), "update_size": 4}, "training records"),
        ({"update_fn": descend, "defense": "dp-sgd:epsilon=1"}, "your update function decides"),
        ({"update_fn": descend, "update_lr": 0.1}, "no effect"),
        ({"update_fn": lambda model: None}, r"\(model, x, y\) failed"),
        ({"update_fn": lambda model, x, y: nn.Flatten()}, "scores 64 classes"),
        ({"shadow_updates": 10**7}, "past the limit"),
    ],
)
def test_bad_input_is_refused_before_any_training(options, words, monkeypatch):
    monkeypatch.setattr(Bases, "model", lambda *_: pytest.fail("training began"))
    with pytest.raises(InputError, match=words):
        audit_updates(**options, progress=False)


@pytest.mark.usefixtures("no_plots")
def test_the_command(tmp_path, capsys):
    flags = "--update-size 2 --attack membership --defense none --shadow-updates 100 --shadow-models 2 --epochs 9"
    assert exit_code("updates", *flags.split(), "--out", tmp_path) == 0
    assert "Failed check, every attack ran" in capsys.readouterr().out
    assert "--update-size 2" in json.loads((tmp_path / "report.json").read_text())["command"]
    assert exit_code("updates", "--update-size", "ten") == 2


def test_reading_and_drawing_a_report_needs_no_torch():
    code = (
        "import sys, privguard.report.updates; assert not {'numpy', 'scipy'} & set(sys.modules);"
        "from privguard.rendering.updates import plots, tables; assert 'torch' not in sys.modules"
    )
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0


def test_a_column_that_only_inversion_recovers_is_kept_where_the_answers_do_better_overall():
    def graded(on_shadow, *gains):
        exact = estimate(0.5)
        columns = [
            ColumnRecovery(column=name, metric="mse", attack=exact, baseline=exact, gain=estimate(gain))
            for name, gain in zip("ab", gains, strict=True)
        ]
        figures = UpdateFigures(metric="mse", attack=exact, baseline=exact, gain=estimate(on_shadow), columns=columns)
        return Graded(figures, {}, on_shadow)

    figures = _stronger(graded(0.1, 0.0, 0.9), graded(0.3, 0.5, 0.1)).figures
    assert [figures.gain.value, *(column.gain.value for column in figures.columns)] == [0.3, 0.5, 0.9]


def test_the_label_attack_on_weights_is_as_strong_without_inversion():
    images = np.random.default_rng(0).random((900, 1, 8, 8), np.float32)
    options = WEIGHTS | {"model": "cnn", "epochs": 8, "update_size": 2, "shadow_updates": 100, "target_updates": 50}
    name = "label-distribution-weights"
    alone, beside = (
        audit_updates(images, images[:, 0, 0, :3].argmax(axis=1), **options | {"attack": attacks})
        .points[0]
        .attacks[name]
        for attacks in ([name], [name, "inversion"])
    )
    assert alone == beside


def test_hidden_rows_of_an_embedding_do_not_clear_the_layers_after_it():
    def update(model, x, y):
        nn.functional.cross_entropy(model(x), y).backward()
        model.layers[0].weight.grad.normal_()
        torch.optim.SGD(model.parameters(), 0.01).step()

    report = on_tokens(attack=["tokens", "membership-weights"], update_size=1, update_fn=update)
    assert not report.points[0].attacks["tokens"].found
    assert any(one.about == "weights" for one in privguard.gate(report, max_gain={"tokens": 0.2}).findings)
