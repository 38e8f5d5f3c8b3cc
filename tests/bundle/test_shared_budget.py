"""The encoder of dp-trees reads all the records, for a part of the plan's budget."""

import numpy as np
import pytest
from scipy.stats import norm

import privguard
from privguard.bundle.holdout import private_holdout
from privguard.defenses import parse_defenses
from privguard.defenses.dp_trees import DpTrees
from privguard.progress import Progress
from privguard.releasing.fitting import fit_bundle
from privguard.releasing.preparation import prepare
from privguard.settings.train import TrainSettings
from privguard.training.dp.encoder import Mechanism
from privguard.training.dp.trees import Releases
from privguard.training.recipe import TreesRecipe


def test_all_that_a_bundle_spends_on_a_member_has_the_stated_ceiling(people, monkeypatch):
    spent = []

    def record(kind, name, mu):
        method = getattr(kind, name)

        def recorded(own, *given):
            before = len(spent)
            answer = method(own, *given)
            spent[before:] = [mu(own, *given)]  # a record is in one of a histogram's noisy counts
            return answer

        monkeypatch.setattr(kind, name, recorded)

    for name in ("noisy", "histogram"):
        record(Mechanism, name, lambda own, _: 1 / own.sigma)
    for name, place in {"histogram": 1, "sums": 3, "choice": 2}.items():
        record(Releases, name, lambda own, *given, place=place: 1 / own.sigma(given[place]))
    settings = TrainSettings(data=people(8000), label="income", defense=["dp-trees:tpr=2%:trees=16"], fpr=[0.001])
    prepared = prepare(settings, None, Progress(False))
    bundle, roles = fit_bundle(prepared, Progress(False)), prepared.roles
    assert 0.0195 < norm.cdf(norm.ppf(0.001) + np.linalg.norm(spent)) <= 0.02
    assert bundle.manifest.defense == "dp-trees:tpr=2%:fpr=0.1%:trees=16"
    assert "above 2% at 0.1% FPR" in bundle.manifest.privacy.text
    assert bundle.manifest.recipe.size == pytest.approx((roles == "member").sum(), rel=0.03)


@pytest.mark.parametrize(
    ("spec", "options", "records", "share"),
    [
        ("dp-trees:tpr=10%", {}, 20_000, 0.05),
        ("dp-trees:tpr=10%", {"max_tpr": 0.1}, 20_000, 0.05),
        ("dp-trees:epsilon=8", {"max_epsilon": 8}, 10**6, 0.01),
        ("dp-trees:tpr=10%", {"fpr": [0.001]}, 36_000, 0.1),
        ("dp-trees:tpr=10%", {"holdout": 0.3}, 20_000, 0.3),
        ("dp-trees:tpr=10%", {}, 2000, 0.2),
        ("dp-trees:tpr=10%", {"max_tpr": 0.05}, 20_000, 0.2),
        ("dp-trees:tpr=10%", {"max_tpr": 0.1, "min_utility": 0.8}, 20_000, 0.2),
        ("dp-trees:tpr=10%", {"max_auc": 0.6}, 20_000, 0.2),
        ("dp-trees:epsilon=8", {}, 20_000, 0.2),
        ("dp-sgd:tpr=10%:epochs=1", {}, 20_000, 0.2),
    ],
)
def test_few_records_are_held_out_only_where_nothing_else_needs_them(spec, options, records, share):
    plan = parse_defenses([spec])[0].outline().privacy
    assert private_holdout(plan, records, TrainSettings(**options)) == pytest.approx(share)


def test_the_encoders_part_is_the_same_at_any_size():
    [stack] = parse_defenses(["dp-trees:epsilon=1"])
    assert len({stack.change_recipe(TreesRecipe(size=10**power)).privacy.encoder_mu for power in range(2, 9)}) == 1


def test_a_plan_that_does_not_pay_for_its_encoder_is_refused(people, monkeypatch):
    change_recipe = DpTrees.change_recipe

    def forgetful(self, recipe):
        recipe = change_recipe(self, recipe)
        return recipe if recipe.size == 100 else recipe.but(privacy=recipe.privacy.model_copy(update={"encoder_mu": 0}))

    monkeypatch.setattr(DpTrees, "change_recipe", forgetful)
    with pytest.raises(privguard.InputError, match="leaves for the encoder"):
        privguard.train(people(1500), label="income", defense="dp-trees:epsilon=8:trees=5", progress=False)
