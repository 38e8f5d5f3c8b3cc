"""A saved model of several labels is audited with each label on the output that was trained for it."""

import numpy as np
import pandas as pd
import pytest
import skl2onnx
import torch
from sklearn.base import clone
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score
from sklearn.multiclass import OneVsRestClassifier
from sklearn.multioutput import MultiOutputClassifier

import privguard
from privguard import InputError
from tests.models.pretrained.conftest import bert, make_bert  # noqa: F401

NAMES = ["flu", "gout", "acne"]
QUICK = {"models": 4, "attack": "lira", "progress": False}


def failed(report):
    return [check.name for check in report.checks if not check.passed]


@pytest.mark.parametrize(
    ("design", "export"),
    [
        (OneVsRestClassifier(LogisticRegression()), None),
        (MultiOutputClassifier(LogisticRegression()), None),
        (RandomForestClassifier(8, min_samples_leaf=3, random_state=0), {"zipmap": False}),
    ],
    ids=["a map for each record", "a table for each label", "an array by label"],
)
def test_an_onnx_file_has_the_figures_of_the_model_that_it_came_from(design, export, tmp_path):
    rng = np.random.default_rng(0)
    x = pd.DataFrame(rng.normal(size=(800, 5)).astype(np.float32), columns=list("abcde"))
    y = pd.DataFrame(2 * x.to_numpy()[:, :3] + rng.logistic(size=(800, 3)) > [0, 1, 2], columns=NAMES).astype(int)
    model = clone(design).fit(x[:400], y[:400])
    file = tmp_path / "model.onnx"
    file.write_bytes(skl2onnx.to_onnx(model, x.to_numpy()[:1], options=export).SerializeToString())
    sides = x.join(y)[:400], x.join(y)[400:]

    report = privguard.audit(file, *sides, label=NAMES, model=design, **QUICK)
    ours, live = report.point(), privguard.audit(model, *sides, label=NAMES, **QUICK).point()
    assert (report.task, failed(report)) == ("multilabel", [])
    assert ours.accuracy.value == pytest.approx(model.score(x[400:], y[400:]))
    assert ours.utility["roc_auc"].value == pytest.approx(live.utility["roc_auc"].value, abs=0.002)
    assert ours.typical.auc.value == pytest.approx(live.typical.auc.value, abs=0.002)

    reordered = privguard.audit(file, *sides, label=NAMES[::-1], model=design, **QUICK)
    assert failed(reordered) == ["outputs"]
    assert "in this order: flu, gout, acne" in reordered.point().broken
    with pytest.raises(InputError, match="several labels"):
        privguard.audit(file, *sides, label="flu", drop=NAMES[1:], model=LogisticRegression(), **QUICK)


def test_a_fine_tuned_folders_labels_are_matched_to_the_columns_by_name(bert, one_core, tmp_path):  # noqa: F811
    import transformers

    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.random((400, 3)) < [0.5, 0.4, 0.3], columns=NAMES).astype(int)
    words = np.column_stack([table + np.array([0, 2, 4]), rng.integers(6, 200, (400, 3))])
    table["note"] = [" ".join(f"w{word}" for word in text) for text in words]
    outputs = ["acne", "flu", "gout"]

    torch.manual_seed(0)
    head = {"problem_type": "multi_label_classification", "id2label": dict(enumerate(outputs))}
    model = transformers.AutoModelForSequenceClassification.from_pretrained(bert, **head)
    tokens = transformers.AutoTokenizer.from_pretrained(bert)(list(table.note), return_tensors="pt").input_ids
    optimizer = torch.optim.AdamW(model.parameters(), 0.005)
    for _ in range(20):
        optimizer.zero_grad()
        model(tokens[:200], labels=torch.tensor(table[outputs][:200].to_numpy(np.float32))).loss.backward()
        optimizer.step()
    model.eval().save_pretrained(tmp_path)
    logits, truth = model(tokens[200:]).logits.detach().numpy(), table[outputs][200:]

    options = {"model": f"hf:{bert}", "epochs": 20, "batch_size": 200, "lr": 0.005, "schedule": "constant", **QUICK}
    report = privguard.audit(tmp_path, table[:200], table[200:], label=NAMES, **options)
    assert (report.task, failed(report)) == ("multilabel", [])
    assert report.point().utility["roc_auc"].value == pytest.approx(roc_auc_score(truth, logits), abs=1e-4)
    assert report.point().accuracy.value == pytest.approx(((logits > 0) == truth).all(axis=1).mean())
    assert report.point().accuracy.low > 0.5
    with pytest.raises(InputError, match="multilabel, and there is one label"):
        privguard.audit(tmp_path, table[:200], table[200:], label="flu", drop=NAMES[1:], **options)
