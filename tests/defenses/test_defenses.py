import numpy as np
import pytest
from scipy.special import softmax

from privguard.defenses import DEFENSES, DefenderAnswers, Masking, OutputDefense, parse_defenses
from privguard.defenses.memguard import membership_logit
from privguard.errors import InputError

SPECS = {name: name for name in DEFENSES} | {
    "dp-trees": "dp-trees:epsilon=3",
    "dp-sgd": "dp-sgd:noise_multiplier=2",
    "hyperparameter": "hyperparameter:C=1.0",
}
SURE, UNSURE = (softmax(np.random.default_rng(0).normal(0, spread, (400, 5)), axis=1) for spread in (5, 1.5))
INSIGHT = DefenderAnswers(SURE, UNSURE, UNSURE[::-1])


def served(spec, probabilities):
    (stack,) = parse_defenses([spec])
    return stack.answer(probabilities, np.random.default_rng(0), stack.fit(INSIGHT))


@pytest.mark.parametrize("name", DEFENSES)
def test_a_spec_reads_back(name):
    (stack,) = parse_defenses([SPECS[name]])
    assert parse_defenses([str(stack)]) == [stack]


@pytest.mark.parametrize("name", [name for name, kind in DEFENSES.items() if issubclass(kind, OutputDefense)])
def test_answers_stay_in_range_and_masking_keeps_the_label(name):
    given = np.r_[SURE, np.eye(5)][None].repeat(2, axis=0)
    before, answers = given.copy(), served(name, given)
    assert (given == before).all()
    assert not np.allclose(answers, given)
    assert ((answers >= 0) & (answers <= 1)).all()
    if issubclass(DEFENSES[name], Masking):
        assert "label-only" in DEFENSES[name].calls_for
        assert (np.take_along_axis(answers, given.argmax(axis=-1)[..., None], -1)[..., 0] == answers.max(axis=-1)).all()


@pytest.mark.parametrize(
    ("spec", "expected"),
    [
        ("top-k:k=2", [0.09, 0.9, 0]),
        ("rounding:decimals=1", [0.1, 0.9, 0]),
        ("label-only", [0, 1, 0]),
        ("temperature:t=2", np.sqrt([0.09, 0.9, 0.01]) / np.sqrt([0.09, 0.9, 0.01]).sum()),
        ("top-k:k=1+rounding:decimals=1", [0, 0.9, 0]),
    ],
)
def test_filters(spec, expected):
    np.testing.assert_allclose(served(spec, np.array([[0.09, 0.9, 0.01]])), [expected])


@pytest.mark.parametrize(("distribution", "deviation"), [("uniform", 1 / np.sqrt(3)), ("gaussian", 1)])
def test_noise_has_its_scale_and_is_never_nan(distribution, deviation):
    even = np.full((20_000, 2), 0.5)
    small, huge = (served(f"output-noise:scale={scale}:distribution={distribution}", even) for scale in (0.01, 1000))
    assert small[:, 0].std() == pytest.approx(0.01 * deviation / np.sqrt(2), rel=0.03)
    np.testing.assert_allclose(huge.sum(axis=1), 1)


def test_memguard_blinds_its_own_classifier():
    state = DEFENSES["memguard"]().fit(INSIGHT)
    before, after = (membership_logit(np.log(-np.sort(-p)), state)[0] for p in (SURE, served("memguard", SURE)))
    assert np.median(before) > 0.5
    assert np.mean(np.abs(after) < 0.05) > 0.9


def test_hamp_answers_with_a_random_inputs_values_in_the_true_order():
    answers = served("hamp", SURE)
    assert (answers.argsort() == SURE.argsort()).all()
    assert {row.tobytes() for row in np.sort(answers)} <= {row.tobytes() for row in np.sort(INSIGHT.random)}


def test_specs_expand_to_every_combination():
    stacks = parse_defenses(["none", " DP_SGD: epsilon = 1, 1e+1 + output-noise:scale=0.1,0.2", "NONE"])
    assert [str(stack) for stack in stacks] == ["none"] + [
        f"dp-sgd:epsilon={epsilon}+output-noise:scale={scale}" for epsilon in (1, 10) for scale in (0.1, 0.2)
    ]


@pytest.mark.parametrize(
    ("spec", "cause"),
    [
        ("dpsgd:epsilon=1", "Did you mean 'dp-sgd'"),
        ("dp-sgd:epsilom=1", "Did you mean 'epsilon'"),
        ("dp-sgd", "either epsilon or noise_multiplier"),
        ("dropout:0.5", "param=v1,v2"),
        ("dropout:rate=1", "less than 1"),
        ("dropout:rate=0.1:rate=0.2", "twice"),
        ("dropout+dropout", "on itself"),
    ],
)
def test_a_bad_spec_names_its_fault(spec, cause):
    with pytest.raises(InputError, match=cause):
        parse_defenses([spec])


@pytest.mark.parametrize("spec", ["top-k:k=4", "temperature", "temperature:t=3+top-k:k=4"])
def test_the_attacker_undoes_a_filter_that_hides_nothing(spec):
    np.testing.assert_allclose(parse_defenses([spec])[0].undo(served(spec, UNSURE)), UNSURE, rtol=0.01)


def test_the_attacker_sees_through_hamps_random_values():
    (stack,) = parse_defenses(["hamp"])
    first, second = (stack.answer(SURE, np.random.default_rng(seed), stack.fit(INSIGHT)) for seed in (0, 1))
    assert not np.allclose(first, second)
    np.testing.assert_array_equal(stack.undo(first), stack.undo(second))
    assert (stack.undo(first).argsort() == SURE.argsort()).all()
