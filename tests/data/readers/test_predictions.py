"""However scores were saved, they are read as a clean file is, or refused with the cause."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit, log_expit, log_softmax, softmax

from privguard.data.readers.predictions import read_predictions
from privguard.errors import InputError
from privguard.models.saved import SavedPredictor
from privguard.tasks import Classification

RECORDS = 400
FORMS = {
    "logits": lambda logits: logits,
    "softmax": lambda logits: softmax(logits, axis=-1),
    "log-softmax": lambda logits: log_softmax(logits, axis=-1),
    "percent": lambda logits: 100 * softmax(logits, axis=-1),
}
SINGLE = {
    "margin": lambda logits: np.diff(logits),
    "sigmoid": lambda logits: expit(np.diff(logits)),
    "percent of one": lambda logits: 100 * expit(np.diff(logits)),
}


def clean(classes, sureness=3):
    """The labels, and the logits of a target and two references."""
    rng = np.random.default_rng(0)
    labels = rng.integers(classes, size=RECORDS)
    return labels, rng.normal(0, 2, (3, RECORDS, classes)) + sureness * np.eye(classes)[labels]


def read(folder, labels, models, name="logits", suffix="npz"):
    """Each model's log-odds of the true class, as the attacks get them."""
    member = np.arange(RECORDS) % 2
    path = folder / f"p.{suffix}"
    if suffix == "npz":
        scores = {name: models[0], f"reference_{name}": models[1:]}
        np.savez(path, labels=labels, member=member, reference_member=[member, 1 - member], **scores)
    else:
        columns = {"label": labels} if labels.ndim == 1 else {f"label_{at}": one for at, one in enumerate(labels.T)}
        for prefix, values in zip(["", "reference_1_", "reference_2_"], models, strict=True):
            word, first = "logit" if name == "logits" else "probability", int(values.shape[1] == 1)
            columns |= {f"{prefix}{word}_{at}": one for at, one in enumerate(values.T, first)}
            columns[f"{prefix}member"] = member
        pd.DataFrame(columns).to_csv(path, index=False)
    found = read_predictions(path)
    task = Classification(found.classes)
    each = [one for side in (found.target, found.references) for one in SavedPredictor.each_of(side, task)]
    return np.stack([task.signal(one.scores(slice(None)), found.labels) for one in each])


def log_odds(labels, logits):
    true = softmax(logits, axis=-1)[:, np.arange(RECORDS), labels]
    return np.log(true / (1 - true))


@pytest.mark.parametrize("suffix", ["npz", "csv"])
@pytest.mark.parametrize(("classes", "forms"), [(4, FORMS), (2, SINGLE)])
def test_each_model_is_read_in_the_form_that_it_has(classes, forms, suffix, tmp_path):
    labels, logits = clean(classes)
    for first in range(len(forms)):
        models = [form(one) for form, one in zip(np.roll(list(forms.values()), first), logits, strict=False)]
        found = read(tmp_path, labels, models, suffix=suffix)
        np.testing.assert_allclose(found, log_odds(labels, logits), atol=1e-6)


@pytest.mark.parametrize("suffix", ["npz", "csv"])
def test_labels_may_be_one_hot_and_probabilities_percentages(suffix, tmp_path):
    labels, logits = clean(3)
    found = read(tmp_path, np.eye(3)[labels], FORMS["percent"](logits), "probabilities", suffix)
    np.testing.assert_allclose(found, log_odds(labels, logits), atol=1e-6)
    with pytest.raises(InputError, match=r"one-hot|exactly one"):
        read(tmp_path, np.ones((RECORDS, 3)), logits, suffix=suffix)


@pytest.mark.parametrize("sign", [1, -1])
def test_true_logits_of_one_sign_stay_logits(sign, tmp_path):
    rng = np.random.default_rng(0)
    margins = sign * rng.uniform(0.5, 6, RECORDS)
    labels = (rng.random(RECORDS) < expit(margins)).astype(int)
    np.testing.assert_allclose(read(tmp_path, labels, [margins] * 3)[0], np.where(labels, margins, -margins))


@pytest.mark.parametrize("trees", [7, 100, 1000])
def test_a_forests_votes_are_not_taken_for_rounding(trees, tmp_path):
    labels, logits = clean(3, sureness=8)
    votes = np.random.default_rng(0).multinomial(trees, softmax(logits, axis=-1)) / trees
    found = read(tmp_path, labels, votes.astype(np.float32), "probabilities")
    assert ((found > 0) == (votes[:, np.arange(RECORDS), labels] > 0.5)).mean() > 0.99


@pytest.mark.parametrize(
    ("classes", "form", "cause"),
    [
        (4, expit, "between 0 and 1"),
        (2, lambda logits: log_expit(np.diff(logits)), "logarithm of one class"),
        (4, lambda logits: softmax(softmax(logits, axis=-1), axis=-1), "twice"),
        (2, lambda logits: expit(expit(np.diff(logits))), "twice"),
        (4, lambda logits: softmax(logits, axis=-1).round(2), "are rounded"),
        (2, lambda logits: expit(np.diff(logits)).round(4), "are rounded"),
        (2, lambda logits: [softmax(logits[0], axis=-1).round(2), *logits[1:]], "Only the target's"),
        (2, lambda logits: [logits[0], *softmax(logits[1:], axis=-1).round(2)], "Only the references'"),
    ],
)
def test_scores_that_lost_something_are_refused(classes, form, cause, tmp_path):
    labels, logits = clean(classes, sureness=8)
    with pytest.raises(InputError, match=cause):
        read(tmp_path, labels, form(logits))


def test_rounded_answers_can_be_audited_as_their_logarithms(tmp_path):
    labels, logits = clean(4, sureness=8)
    served = softmax(logits, axis=-1).round(2)
    with np.errstate(divide="ignore"):
        found = read(tmp_path, labels, np.log(served))
    assert (found[served[:, np.arange(RECORDS), labels] > 0.6] > 0).all()
