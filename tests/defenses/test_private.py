import numpy as np
import pytest
from scipy.stats import norm

import privguard
from privguard.defenses import parse_defenses
from privguard.errors import InputError
from privguard.training.dp.accountant import tpr_ceilings
from privguard.training.recipe import NetworkRecipe, TreesRecipe


def plan_of(spec, size, fpr=0.01):
    [stack] = parse_defenses([spec], fpr)
    return stack.change_recipe((TreesRecipe if "trees" in spec else NetworkRecipe)(size=size)).privacy


@pytest.mark.parametrize(("defense", "spare"), [("dp-trees", 1e-4), ("dp-sgd:epochs=2", 0.04)])
@pytest.mark.parametrize(("size", "tpr", "fpr"), [(300, 0.1, 0.01), (200_000, 0.005, 0.001), (3000, 0.6, 0.1)])
def test_the_ceiling_is_the_tpr_that_was_asked_for(defense, spare, size, tpr, fpr):
    [ceiling] = tpr_ceilings(plan_of(f"{defense}:tpr={tpr}", size, fpr), [fpr])
    assert (1 - spare) * tpr < ceiling <= tpr


def test_the_best_attack_on_sampled_steps_nearly_reaches_the_ceiling():
    """By the likelihood ratio of the worst record's noisy gradients, which no attack can beat."""
    plan, rng = plan_of("dp-sgd:tpr=10%:epochs=3:sample_rate=0.2", 1000), np.random.default_rng(0)
    absent = rng.normal(0, plan.noise_multiplier, (100_000, plan.steps))
    present = absent + (rng.random(absent.shape) < plan.sample_rate)

    def loss(sums):
        ratio = norm.pdf(sums, 1, plan.noise_multiplier) / norm.pdf(sums, 0, plan.noise_multiplier)
        return np.log(1 - plan.sample_rate + plan.sample_rate * ratio).sum(axis=1)

    assert 0.09 < (loss(present) > np.quantile(loss(absent), 0.99)).mean() < 0.103


@pytest.mark.parametrize("defense", ["dp-trees", "dp-sgd:epochs=2"])
@pytest.mark.parametrize("epsilon", [1, 20])
def test_with_two_limits_the_tighter_is_spent(defense, epsilon):
    plan = plan_of(f"{defense}:epsilon={epsilon}:tpr=10%", 1000)
    assert 0.97 < max(plan.epsilon / epsilon, tpr_ceilings(plan, [0.01])[0] / 0.1) <= 1


@pytest.mark.parametrize("headline", [0.01, 0.001, 0.07])
@pytest.mark.parametrize("spec", ["dp-trees:tpr=0.29", "dp-trees:tpr=29%:fpr=1%"])
def test_a_stored_spec_keeps_its_meaning(spec, headline):
    [stack] = parse_defenses([spec], headline)
    [stored] = parse_defenses([str(stack)])
    assert stored == stack
    assert dict(stored.defenses[0].ceiling) == {"tpr": 0.29, "fpr": 0.01 if "fpr" in spec else headline}


@pytest.mark.parametrize(
    ("spec", "cause"),
    [
        ("dp-trees", "give epsilon or tpr"),
        ("dp-trees:tpr=10", "ambiguous"),
        ("dp-trees:tpr=100%", "no noise"),
        ("dp-trees:tpr=1%", "guessing"),
        ("dp-trees:epsilon=1:fpr=1%", "give tpr too"),
        ("dp-sgd:tpr=10%:noise_multiplier=1", "either"),
    ],
)
def test_a_ceiling_that_means_nothing_is_refused(spec, cause):
    with pytest.raises(InputError, match=cause):
        plan_of(spec, 1000)


@pytest.mark.parametrize("spec", ["dp-trees:tpr=10%", "dp-sgd:tpr=10%:epochs=1:batch_size=20"])
def test_a_whole_bundle_passes_at_its_tpr_by_proof_and_at_no_less(spec, people, tmp_path):
    """Small batches have a large epsilon for their ceiling, and the encoder must not take its own from that."""
    table = people(2500).drop_duplicates()
    bundle = privguard.train(table, label="income", defense=spec, max_tpr="10%", out=tmp_path, progress=False)
    assert bundle.verdict.passed
    assert all(finding.is_proved for finding in bundle.verdict.findings if finding.figure)
    assert "at 1% FPR" in bundle.manifest.privacy.text
    assert not any(finding.is_proved for finding in privguard.gate(tmp_path / "audit", max_tpr="9.7%").findings)
