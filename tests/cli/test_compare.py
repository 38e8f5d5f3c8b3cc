import numpy as np
import pytest
import torch

import privguard
from privguard.training.run.runner import Runner


def test_init_then_compare_from_the_config(run):
    assert run("init")[0] == 0
    assert run("init")[0] == 2
    files = ["--config", "privguard.toml", "--policy", "policy.toml"]
    small = ["--records", 300, "--models", 4, "--epochs", 5, "--lr", 0.03, "--attack", "loss"]
    defense = "temperature+output-noise:scale=0.001:distribution=gaussian:queries=2"
    code, printed = run("compare", *files, *small, "--defense", defense, "--fpr", "2%")
    table = printed[printed.index("Accuracy and leakage") : printed.index("The full report")]
    assert code == 0
    assert max(map(len, table.splitlines())) <= 100
    assert "\x1b" not in printed and "\r" not in printed
    report = privguard.read_report("privguard-report")
    assert list(report.points[0].typical.tpr) == ["0.1", "0.02", "0.01", "0.001"]
    assert " ".join(printed.split()).endswith(report.summary)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["--defense", "dropuot"], "Did you mean 'dropout'"),
        (["--attack", "rima"], "Did you mean 'rmia'"),
        (["--defense", "dp-sgd:epsilon=0"], "epsilon"),
        (["--defense", "dp-sgd:epsilon=inf"], "finite"),
        (["--models", 7], "even number"),
        (["--models", 2], "at least 4"),
        (["--models", 4, "--attack", "learned"], "2 pairs"),
        (["--model", "forest", "--defense", "dp-sgd:epsilon=1"], "needs a torch model"),
        (["--model", "forest", "--defense", "hyperparameter:min_sample_leaf=5"], "Did you mean 'min_samples_leaf'"),
        (["--model", "forest", "--defense", "hyperparameter:max_depth=-3"], "max_depth"),
        (["--model", "forest", "--epochs", 3], "torch models"),
        (["--model", "net.py:make"], "Cannot find the file"),
        (["--model", "torch.nn:Identity"], "taken for an autoencoder"),
        (["--model", "mpl"], "Did you mean 'mlp'"),
        (["--fpr", 5], "5% or 0.05"),
        (["--epochs", 0], "epochs"),
        (["--records", 60], "Too few records"),
        (["--config", "missing.toml"], "missing.toml"),
        (["--out", "nan.npz/report"], "not a writable folder"),
        (["nan.npz"], "NaN"),
        (["one.npz"], "one class"),
        (["flat.npz", "--model", "cnn"], "takes images"),
        (["flat.npz", "--augment"], "images"),
        (["wide.npz", "--models", 1024], "past the limit"),
        pytest.param(
            ["--device", "cuda"],
            "no such CUDA GPU",
            marks=pytest.mark.skipif(torch.cuda.is_available(), reason="has one"),
        ),
    ],
)
def test_bad_input_is_one_message_before_any_training(arguments, cause, run, tmp_path, monkeypatch):
    monkeypatch.delattr(Runner, "replies")
    x, y = np.random.default_rng(0).random((300, 4)), np.arange(300) % 2
    np.savez("nan.npz", X=np.where(x > 0.99, np.nan, x), y=y)
    np.savez("one.npz", X=x, y=0 * y)
    np.savez("flat.npz", X=x, y=y)
    np.savez("wide.npz", X=np.arange(9000.0)[:, None], y=np.arange(9000) % 300)
    privguard.files.write_files(tmp_path / "privguard-report", {"report.json": b"earlier"})
    code, printed = run("compare", *arguments)
    assert code == 2
    assert ("\n" + printed).count("\nError:") == 1 and cause in printed.splitlines()[-1]
    assert (tmp_path / "privguard-report/report.json").read_bytes() == b"earlier"
