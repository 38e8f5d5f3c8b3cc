"""Every attack must find a planted leak and nothing in noise."""

from dataclasses import replace

import numpy as np
import pytest
from scipy.special import softmax
from scipy.stats import norm
from sklearn.ensemble import RandomForestClassifier

from privguard.attacks.membership import ATTACKS, Answers, References
from privguard.attacks.membership.moments import Moments
from privguard.attacks.membership.rmia import offline_prior, share_beaten
from privguard.game.game import flip_coins
from privguard.inspection.queries import SumsReply
from privguard.queries import Boundary
from privguard.stats.roc import Roc
from privguard.tasks import Classification
from privguard.tasks.logits import log_odds, log_probabilities

RECORDS = 1500
# Those on a language model's tokens have the same two tests in tests/models/language.
every_attack = pytest.mark.parametrize("name", [name for name in ATTACKS if ATTACKS[name].task != "language-model"])


def observations(leak, models=8, classes=4, queries=0, transform=lambda logits: logits, splits=True):
    rng, population = np.random.default_rng(0), np.arange(RECORDS) < 300
    labels, member = (rng.integers(classes, size=RECORDS), flip_coins(np.arange(RECORDS), models, 0) & ~population)
    noise = np.random.default_rng(1)
    usual = rng.normal(size=(RECORDS, classes))

    def answers(inside):
        shape = 1 + queries, RECORDS, classes
        logits = transform(usual + rng.normal(0, 0.5, shape) + leak * inside[:, None] * np.eye(classes)[labels])
        boundary = log_odds(logits[0], labels) + rng.normal(0, 0.3, (4, RECORDS))
        task = Classification(tuple("abcd"[:classes]))
        solved = SumsReply(*[leak * inside + noise.normal(size=RECORDS)] * 3)
        distances = {Boundary(): boundary.mean(axis=0)}
        augmented = logits[1:] if queries else None
        return Answers(
            logits[0],
            labels,
            task,
            augmented,
            distances,
            solved=solved,
            split_points=solved.refined if splits else None,
        )

    return References([answers(inside) for inside in member], member, np.arange(models) // 2, population)


def roc(name, observations):
    scorer, scored = ATTACKS[name]().calibrate(observations.without_pair(0)), ~observations.population
    scores = np.stack([scorer(target) for target in observations.models[:2]])
    assert np.isfinite(scores).all()
    return Roc.of(scores[:, scored], observations.member[:2, scored])


@every_attack
@pytest.mark.parametrize("classes", [2, 4])
def test_finds_a_planted_leak(name, classes):
    found = roc(name, observations(leak=3, classes=classes))
    assert found.auc > 0.88
    assert found.tpr(0.01) > 0.15


@every_attack
@pytest.mark.parametrize("models", [8, 16])
def test_reads_chance_when_answers_ignore_membership(name, models):
    found = roc(name, observations(leak=0, models=models))
    assert found.auc == pytest.approx(0.5, abs=0.04)
    assert found.tpr(0.01) < 0.03


@every_attack
@pytest.mark.parametrize(
    "transform",
    [lambda z: 200 * z, lambda z: log_probabilities(softmax(z, axis=-1).round(1))],
    ids=["saturated", "exact zeros and ones"],
)
def test_extreme_answers_do_not_hide_a_leak(name, transform):
    assert roc(name, observations(leak=4, transform=transform)).auc > 0.8


@every_attack
def test_constant_answers_give_finite_scores(name):
    answers, ones = observations(leak=0), np.ones(RECORDS)
    flat = [
        replace(
            model,
            logits=0 * model.logits,
            distances={Boundary(): ones},
            solved=SumsReply(ones, ones, ones),
            split_points=ones,
        )
        for model in answers.models
    ]
    assert roc(name, References(flat, answers.member, answers.pair, answers.population)).auc == pytest.approx(
        0.5, abs=0.04
    )


@pytest.mark.parametrize("name", ["rmia", "rmia-offline", "lira", "lira-offline", "learned"])
def test_augmented_queries_help(name):
    augmented, single = (observations(leak=0.6, queries=queries, splits=False) for queries in (8, 0))
    assert roc(name, augmented).auc > roc(name, single).auc + 0.03


def test_learned_uses_what_split_points_find():
    hidden = {
        "leak": 3,
        "transform": lambda logits: np.random.default_rng(logits.view(np.uint8).sum()).normal(size=logits.shape),
    }
    assert (
        roc("learned", observations(**hidden)).auc
        > 0.9
        > 0.6
        > roc("learned", observations(**hidden, splits=False)).auc
    )


@pytest.mark.parametrize("name", ["rmia-offline", "lira-offline"])
def test_offline_attacks_ignore_in_references(name):
    references = observations(leak=2)
    attack = ATTACKS[name](**({"a": 0.3} if name == "rmia-offline" else {}))
    spoiled = [
        replace(model, logits=np.where(inside[:, None], 0, model.logits))
        for model, inside in zip(references.models, references.member, strict=True)
    ]
    spoiled = References(spoiled, references.member, references.pair, references.population)
    target = references.models[0]
    np.testing.assert_allclose(attack.calibrate(spoiled)(target), attack.calibrate(references)(target))


def test_learned_keeps_up_on_a_memorising_binary_forest():
    """With two classes, neighbours found from a model's own answers would give its membership away in training."""
    rng = np.random.default_rng(0)
    x = rng.normal(size=(RECORDS, 5))
    labels, member = ((x[:, 0] + rng.logistic(size=RECORDS) > 0).astype(int), flip_coins(np.arange(RECORDS), 6, 0))
    forests = [
        RandomForestClassifier(30, random_state=seed).fit(x[own], labels[own]) for seed, own in enumerate(member)
    ]
    answers = [
        Answers(log_probabilities(forest.predict_proba(x)), labels, Classification(("a", "b"))) for forest in forests
    ]
    forest_observations = References(answers, member, np.arange(6) // 2, np.zeros(RECORDS, bool))
    assert (
        roc("learned", forest_observations).auc
        > max(roc(name, forest_observations).auc for name in ("rmia", "lira")) - 0.005
    )


def test_rmia_offline_prior_has_the_papers_value():
    assert offline_prior(np.array([[0.5], [0.9]]), np.array([[False], [True]]), 0.3) == pytest.approx([0.675])


@pytest.mark.parametrize("queries", [1, 5])
def test_rmia_agrees_with_the_pairwise_matrix_and_breaks_ties(queries):
    ratios, population = np.exp(np.random.default_rng(0).normal(0, 2, (queries, 200))), np.arange(200) < 40
    beaten = ((ratios[:, :, None] / ratios[:, None, population] > 2).mean(axis=0) > 0.5).sum(axis=1)
    scores = share_beaten(np.log(ratios), population, gamma=2)
    np.testing.assert_array_equal(np.floor(scores * 41), beaten)
    assert len(np.unique(scores)) == 200


def test_lira_is_a_ratio_of_gaussians_and_survives_zero_variance():
    member = flip_coins(np.arange(50), 8, 0)
    moments = Moments.of(np.where(member, 5.0, np.random.default_rng(0).normal(size=member.shape)), member)
    value = np.linspace(-1, 5, 50)
    expected = norm.logpdf(value, moments.mean_in, moments.sd_in) - norm.logpdf(value, moments.mean_out, moments.sd_out)
    assert np.isfinite(expected).all()
    np.testing.assert_allclose(moments.log_likelihood_ratio(value), expected)
