"""ROC AUC and the mean predicted risk of private models from `train`, on records that it was not given."""

import numpy as np
from sklearn.metrics import roc_auc_score

import privguard
from benchmarks.common import arguments, print_header, print_row, source
from privguard.data import load_dataset

DEFENSES = [f"{name}:epsilon={epsilon}" for name in ("dp-trees", "dp-sgd") for epsilon in (1, 8)]
RUNS = 3


def main() -> None:
    options = arguments(__doc__).parse_args()
    print_header("Data", "Defense", f"ROC AUC, {RUNS} runs", "Mean predicted risk over the rate")
    for name in ("adult", "bank"):
        keywords = source(name, options.data)
        dataset = load_dataset(keywords.pop("data"), **keywords)
        is_rare = dataset.labels == np.bincount(dataset.labels).argmin()
        tested = np.random.default_rng(options.seed).random(len(dataset)) < 0.2
        table, labels = dataset.features[~tested], is_rare[~tested].astype(int)
        for defense in DEFENSES:
            bundles = [privguard.train(table, labels, defense=defense, progress=False) for _ in range(RUNS)]
            risks = [bundle.predict_proba(dataset.features[tested])[:, 1] for bundle in bundles]
            aucs = ", ".join(f"{roc_auc_score(is_rare[tested], risk):.3f}" for risk in risks)
            ratios = ", ".join(f"{risk.mean() / is_rare[tested].mean():.2f}" for risk in risks)
            print_row(name, f"`{defense}`", aucs, ratios)


if __name__ == "__main__":
    main()
