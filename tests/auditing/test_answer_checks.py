"""References that differ much among themselves leave the target as much room, but not on the side that hides a leak."""

import numpy as np
import pytest

from privguard.attacks.membership import Answers, References
from privguard.auditing.answer_checks import _alike_references, _Sample
from privguard.auditing.recipe_checks import Likeness, same_recipe
from privguard.game.game import flip_coins
from privguard.tasks import Classification

RECORDS = 2000


def is_alike(target_skill, reference_skills):
    """A model's skill is how much of the true margin its training happened to find."""
    rng = np.random.default_rng(0)
    margins, labels = rng.normal(1.5, 1, RECORDS), np.ones(RECORDS, int)
    member = np.vstack([rng.random(RECORDS) < 0.5, flip_coins(np.arange(RECORDS), len(reference_skills), 0)])
    target, *models = (
        Answers(np.outer(skill * margins + rng.normal(size=RECORDS), [0, 1]), labels, Classification(("a", "b")))
        for skill in (target_skill, *reference_skills)
    )
    references = References(models, member[1:], np.arange(len(models)) // 2, np.zeros(RECORDS, bool))
    return _alike_references(_Sample(target, references, member[0], np.arange(RECORDS))).passed


@pytest.mark.parametrize("skill", [0.1, 0.5, 2])
def test_a_target_within_the_references_own_spread_is_like_them(skill):
    assert is_alike(skill, np.linspace(0.1, 2, 8))


def test_an_unlucky_target_is_unlike_references_that_agree():
    assert not is_alike(0.1, np.ones(8))


def test_noisy_references_are_no_excuse_for_a_target_that_is_surer_than_all():
    assert not is_alike(4, np.linspace(0.1, 2, 8))


@pytest.mark.parametrize(("real", "stand_in", "passed"), [(1.9, 0.6, True), (0.6, 1.9, True), (4, 0.6, False)])
def test_a_stand_in_may_be_luckier_or_less_lucky_than_its_model(real, stand_in, passed):
    rng = np.random.default_rng(0)
    levels = np.array([real, stand_in, *np.linspace(0.5, 2, 8)])
    phi = levels[:, None] + rng.normal(size=RECORDS) + rng.normal(0, 0.3, (10, RECORDS))
    member = np.vstack([rng.random(RECORDS) < 0.8, flip_coins(np.arange(RECORDS), 8, 0)])
    assert same_recipe(Likeness(phi[0], phi[1], phi[2:], member)).passed == passed
